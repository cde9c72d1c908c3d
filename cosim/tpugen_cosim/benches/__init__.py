"""Holds the cocotb benches. Each module has tests; a block's also has a `design` function."""

from tpugen.spec.config import Config
from tpugen.spec.isa import WORD_BYTES

_PCIE = {"pcie": "pcie", "ultrascale": "pcie:ultrascale", "litepcie": "pcie:litepcie"}
HOSTS = _PCIE | {"axi": "axi", "wishbone": "wishbone", "core": "none"}  # the benches of a whole TPU
NATIVE, POD = "native", "pod"  # these do without cocotb: `native_bench` and `pod_bench`

NAMES = (
    *HOSTS,
    NATIVE,
    *("sequencer", "registers", "load_dma", "store_dma", "lane"),
    *("accumulators", "mxu", "pe", "setup", "buffer", "weight_fifo", "weight_rows"),
    *("float_pe", "logic", "special", POD),
    "simt",
)
ELSEWHERE = {"simt": "tpugen_simt.benches.core"}  # the others are modules of this package


def names_for(config: Config) -> list[str]:
    """Returns the names of the benches whose block this configuration has.

    The PCIe shells exist only for the narrow host port.
    """
    has = dict.fromkeys(_PCIE, config.host_port_bytes == WORD_BYTES)
    has |= {"logic": bool(config.vector), "special": bool(config.vector and config.bf16)}
    has |= {"float_pe": bool(config.bf16), POD: config.links > 1}
    return [name for name in NAMES if has.get(name, True)]
