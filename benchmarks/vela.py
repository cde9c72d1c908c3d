"""Cycles of Arm's Ethos-U NPUs, as Arm's own compiler estimates them."""

import csv
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tpugen

# All in SRAM, at the NPU's clock and with our memories' latency. The rest is as in Arm's examples.
_SYSTEM = """\
[System_Config.Sram]
core_clock=500e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
Sram_ports_used={ports}
Sram_burst_length={burst}
Sram_read_latency=32
Sram_write_latency=32
Sram_max_reads={in_flight}
Sram_max_writes={in_flight}

[Memory_Mode.Sram]
const_mem_area=Axi0
arena_mem_area=Axi0
cache_mem_area=Axi0
"""
_FAMILIES = {"U55": (8, 32, 4), "U85": (16, 64, 8)}  # bytes of a port and of a burst; bursts


@dataclass(frozen=True)
class Ethos:
    family: str
    macs: int
    port_bytes: int  # of all its ports to the SRAM

    def __str__(self) -> str:
        return (
            f"Arm Ethos-{self.family}, {self.macs:,} MACs, {self.port_bytes} bytes a cycle (Vela)"
        )

    def cycles(self, model: Path) -> int:
        cycles, on_cpu = self.share(model)
        if on_cpu:
            raise tpugen.ToolError(f"Vela left {on_cpu} of the operators of {model} to the CPU")
        return cycles

    def share(self, model: Path) -> tuple[int, int]:
        """The cycles of the operators that it takes, and how many it leaves to the CPU."""
        width, burst, in_flight = _FAMILIES[self.family]
        system = _SYSTEM.format(ports=self.port_bytes // width, burst=burst, in_flight=in_flight)
        with tempfile.TemporaryDirectory() as folder:
            (settings := Path(folder) / "system.ini").write_text(system)
            command = [sys.executable, "-m", "ethosu.vela", str(model), "--output-dir", folder]
            command += ["--accelerator-config", f"ethos-{self.family.lower()}-{self.macs}"]
            command += [
                "--config",
                str(settings),
                "--system-config",
                "Sram",
                "--memory-mode",
                "Sram",
            ]
            done = subprocess.run(
                [*command, "--optimise", "Performance"], capture_output=True, text=True
            )
            left = re.search(r"CPU operators = (\d+)", done.stdout)
            if done.returncode or not left:
                raise tpugen.ToolError(f"Vela failed on {model}:\n{done.stdout}{done.stderr}")
            (summary,) = Path(folder).glob("*_summary_*.csv")
            (row,) = csv.DictReader(summary.read_text().splitlines())
        return int(float(row["cycles_total"])), int(left[1])
