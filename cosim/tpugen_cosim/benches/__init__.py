"""cocotb benches. Each module has tests, and a `design` function for the block that they drive."""

NAMES = (
    *("core", "sequencer", "registers", "load_dma", "store_dma", "lane"),
    *("accumulators", "mxu", "pe", "setup", "buffer", "weight_fifo"),
)
