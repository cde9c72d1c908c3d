"""cocotb benches. Each module has tests; that of a block also has its `design` function."""

HOSTS = {"pcie": "pcie", "axi": "axi", "core": "none"}  # the benches of a whole TPU
NATIVE = "native"  # the one that does without cocotb: `tpugen_cosim.native_bench`

NAMES = (
    *HOSTS,
    NATIVE,
    *("sequencer", "registers", "load_dma", "store_dma", "lane"),
    *("accumulators", "mxu", "pe", "setup", "buffer", "weight_fifo", "weight_rows"),
)
WHOLE_CORE = (NATIVE, "core")  # those that take a variant of the bare core
