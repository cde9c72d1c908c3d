"""cocotb benches. Each module has tests; that of a block also has its `design` function."""

HOSTS = {"pcie": "pcie", "axi": "axi", "core": "none"}  # the benches of a whole TPU

NAMES = (
    *HOSTS,
    *("sequencer", "registers", "load_dma", "store_dma", "lane"),
    *("accumulators", "mxu", "pe", "setup", "buffer", "weight_fifo", "weight_rows"),
)
