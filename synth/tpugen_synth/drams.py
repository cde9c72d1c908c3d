"""Describes the DRAM chips that a board may have."""

from dataclasses import dataclass

from tpugen.spec.config import MIB


@dataclass(frozen=True)
class Dram:
    """Describes a DRAM chip and its controller.

    The controller moves a word of `port_bytes` in a cycle, of which `used_bytes` hold data.
    """

    resource: str  # in amaranth-boards
    size: int  # in bytes, as the core sees it
    mhz: int  # of the controller; the chip's clock is twice that
    port_bytes: int
    used_bytes: int
    row_words: int
    # As the cycle model takes them, fitted to the RTL on LiteDRAM's model of the chip.
    bandwidth: int  # in MB/s
    latency_ns: int


# By their names in LiteDRAM.
DRAMS = {
    "MT48LC16M16": Dram("sdram", 32 * MIB, 50, 4, 4, 256, bandwidth=186, latency_ns=400),
    "MT41K256M16": Dram("ddr3", 256 * MIB, 50, 16, 8, 128, bandwidth=337, latency_ns=500),
}
