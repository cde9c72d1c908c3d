"""Reports the results of synthesis and routing."""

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
_CELL_SUFFIX = re.compile(r"(\$|_(TRELLIS|LUT\d|CCU2C|MULT\d|DP16KD|ALU|DFF|DPB|SDP|SPX9)).*")


@dataclass(frozen=True)
class Hop:
    """Names a cell on the critical path, and the time at which the signal reaches it."""

    ns: float
    near: str  # the signal after which the cell is named


@dataclass(frozen=True)
class Clock:
    name: str
    mhz: float
    fmax_mhz: float

    def __str__(self) -> str:
        verdict = "meets" if self.fmax_mhz >= self.mhz else "MISSES"
        return f"Fmax {self.fmax_mhz:.1f} MHz {verdict} {self.mhz:g} MHz"


@dataclass(frozen=True)
class Timing:
    core: Clock
    critical_path: list[Hop]  # of the core
    others: list[Clock]  # of the DRAM and the Ethernet port

    @property
    def is_met(self) -> bool:
        return all(clock.fmax_mhz >= clock.mhz for clock in (self.core, *self.others))


@dataclass(frozen=True)
class Report:
    """Holds the results of a build: its resources, its timing and its files.

    `bitstream` is None if the design missed a clock, or is left to Vivado's `script`.
    """

    board: str
    config: Config
    bitstream: str | None
    clock_mhz: float
    fmax_mhz: float | None
    seed: int
    baud: int
    available: Resources
    blocks: dict[str, Resources]
    critical_path: list[Hop]
    other_clocks: list[Clock] = dataclasses.field(default_factory=list)
    address: str | None = None  # of its Ethernet port
    script: str | None = None

    @property
    def used(self) -> Resources:
        """Returns the resources that all the blocks take together."""
        return total(self.blocks)

    def as_json(self) -> dict[str, Any]:
        """Returns the report's fields and the totals of `used`, as report.json holds them."""
        return dataclasses.asdict(self) | dataclasses.asdict(self.used)

    def __str__(self) -> str:
        rows = self.blocks | {"total": self.used, "available": self.available}
        lines = [f"{'':<22}{'LUTs':>8}{'FFs':>8}{'DSPs':>8}{'BRAMs':>8}"]
        for name, used in rows.items():
            lines.append(f"{name:<22}" + "".join(f"{n:>8,}" for n in vars(used).values()))
        verdict = f"mapped by Yosys, and not routed, for {self.clock_mhz:g} MHz"
        if self.fmax_mhz is not None:
            verdict = str(Clock("core", self.clock_mhz, self.fmax_mhz))
            lines += [
                "\nCritical path:",
                *(f"{h.ns:6.2f} ns  {h.near}" for h in self.critical_path),
            ]
        lines += ["", *(f"{clock.name}: {clock}" for clock in self.other_clocks)]
        return "\n".join([*lines, f"{self.board}, {self.config}: {verdict}"])


def read_timing(report: Path, core_mhz: float, aim: float) -> Timing:
    """Reads the report of a router that was told of clocks `aim` times as fast as they are.

    The core's clock is known by its rate. If another clock has that rate too, the one with the
    lower Fmax is taken for the core's.
    """
    content = json.loads(report.read_text())
    clocks = [
        Clock(name, round(each["constraint"] / aim), each["achieved"])
        for name, each in content["fmax"].items()
    ]
    found = min(clocks, key=lambda clock: (abs(clock.mhz - core_mhz), clock.fmax_mhz))
    edge = f"posedge {found.name}"
    (path,) = (p for p in content["critical_paths"] if p["from"] == p["to"] == edge)
    hops, elapsed = [], 0.0
    for step in path["path"]:
        elapsed += step["delay"]
        near = _CELL_SUFFIX.sub("", step["to"]["cell"]).removeprefix("board.shell.").rstrip(".")
        hops.append(Hop(round(elapsed, 2), near))
    distinct = [a for a, b in itertools.pairwise(hops) if a.near and a.near != b.near]
    others = [clock for clock in clocks if clock is not found]
    others += _between_halves(others, content["critical_paths"])
    named = [dataclasses.replace(c, name=c.name.replace("$glbnet$", "")) for c in others]
    return Timing(Clock("core", core_mhz, found.fmax_mhz), [*distinct, hops[-1]], named)


def _between_halves(clocks: list[Clock], paths: list[dict[str, Any]]) -> list[Clock]:
    """Returns a `Clock` for each path between two clocks of which one is twice the other.

    An SDRAM's PHY has twice its controller's clock, in step. The router holds no path between two
    clocks to any limit, so these paths are held to the faster clock here.
    """
    edges = {f"posedge {clock.name}": clock for clock in clocks}
    crossings = []
    for path in paths:
        start, end = edges.get(path["from"]), edges.get(path["to"])
        if start and end and (start.mhz == 2 * end.mhz or end.mhz == 2 * start.mhz):
            fmax = 1000 / sum(step["delay"] for step in path["path"])
            crossings.append(Clock(f"{start.name} to {end.name}", max(start.mhz, end.mhz), fmax))
    return crossings
