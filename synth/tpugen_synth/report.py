"""What synthesis and routing came to."""

import dataclasses
import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpugen.spec.config import Config
from tpugen_synth.resources import Resources, total

# What Yosys and nextpnr append to a signal's name as they name the cells around it.
_CELL_SUFFIX = re.compile(r"(\$|_(TRELLIS|LUT4|CCU2C|PFUMX|L6MUX|MULT18|DP16KD)).*")


@dataclass(frozen=True)
class Hop:
    """A cell on the critical path, and the time at which the signal reaches it."""

    ns: float
    near: str  # the signal after which the cell is named


@dataclass(frozen=True)
class Report:
    """`bitstream` is None if the design missed its clock."""

    board: str
    config: Config
    bitstream: str | None
    clock_mhz: float
    fmax_mhz: float
    seed: int
    baud: int
    available: Resources
    blocks: dict[str, Resources]
    critical_path: list[Hop]

    @property
    def used(self) -> Resources:
        return total(self.blocks)

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | dataclasses.asdict(self.used)

    def __str__(self) -> str:
        rows = self.blocks | {"total": self.used, "available": self.available}
        verdict = "meets" if self.bitstream else "MISSES"
        return "\n".join(
            [
                f"{'':<22}{'LUTs':>8}{'FFs':>8}{'DSPs':>8}{'BRAMs':>8}",
                *(
                    f"{n:<22}" + "".join(f"{v:>8,}" for v in vars(r).values())
                    for n, r in rows.items()
                ),
                "\nCritical path:",
                *(f"{hop.ns:6.2f} ns  {hop.near}" for hop in self.critical_path),
                f"\n{self.board}, {self.config}: Fmax {self.fmax_mhz:.1f} MHz {verdict} "
                f"{self.clock_mhz:g} MHz",
            ]
        )


def read_timing(report: Path) -> tuple[float, list[Hop]]:
    """The Fmax of the design's one clock, and its critical path, from nextpnr's report."""
    content = json.loads(report.read_text())
    ((clock, fmax),) = content["fmax"].items()
    (path,) = (p for p in content["critical_paths"] if p["from"] == p["to"] == f"posedge {clock}")
    hops, elapsed = [], 0.0
    for step in path["path"]:
        elapsed += step["delay"]
        near = _CELL_SUFFIX.sub("", step["to"]["cell"]).removeprefix("board.shell.").rstrip(".")
        hops.append(Hop(round(elapsed, 2), near))
    distinct = [a for a, b in itertools.pairwise(hops) if a.near and a.near != b.near]
    return fmax["achieved"], [*distinct, hops[-1]]
