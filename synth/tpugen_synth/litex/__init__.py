"""Makes a board's DRAM controller and Ethernet port from LiteDRAM and LiteEth.

A separate program writes their Verilog, as LiteX takes over the logging of any process that imports
it.
"""

import sys
import tempfile
from pathlib import Path

from tpugen.spec.signals import run_command

DRAM, ETHERNET = "tpugen_dram", "tpugen_ethernet"
PACKAGES = ("litex", "litedram", "liteeth", "migen")


def litex_verilog(part: str, address: str | None, oscillator_mhz: float | None) -> dict[str, str]:
    """Returns each module's Verilog by name. With no oscillator, models stand in for the chips."""
    command = [sys.executable, "-P", "-m", f"{__package__}.write", part, address or ""]
    with tempfile.TemporaryDirectory() as scratch:
        run_command("LiteX", [*command, str(oscillator_mhz or 0)], Path(scratch))
        return {file.stem: file.read_text() for file in sorted(Path(scratch).glob("*.v"))}
