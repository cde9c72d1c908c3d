"""Defines the points of a sweep, one for each workload and configuration, and their figures."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tpugen.analysis import measures
from tpugen.analysis.estimate import Work
from tpugen.analysis.measures import job
from tpugen.analysis.serving import TokenFigures
from tpugen.analysis.workloads import Workload
from tpugen.jobs.job import Figures, Job
from tpugen.physical.area import area_of
from tpugen.physical.energy import energy_of
from tpugen.spec.config import (
    PARAMETERS,
    Config,
    array_size,
    check_names,
    from_settings,
    unknown_name,
)
from tpugen.spec.errors import InputError, explained
from tpugen.spec.registers import Counters
from tpugen.timing import Cost

FORMAT_VERSION = 1
MAX_POINTS = 10_000
CELLS = ("luts", "ffs", "dsps", "brams")
_COUNTERS = tuple(name for name in vars(Counters()) if name not in ("cycles", "macs"))
COLUMNS = (
    *("model", "rows", "cols", "cycles", "cycles_from", "model_cycles", "error", "batch", "macs"),
    *("utilization", "latency_us", "tops", "intensity", "limiter", "energy_uj", "simt_energy_uj"),
    *("pod", "link_utilization"),
    *_COUNTERS,
    *CELLS,
    *("board", "fmax_mhz", "meets_clock", *(f"board_{name}" for name in CELLS)),
    *(name for name in PARAMETERS if name not in ("rows", "cols")),
    *("area_mm2", *(f"model_{name}" for name in CELLS), "fits_board"),
    *("cell_area", "delay_ns", "macro_bits", "plan", "host_ops", "notes"),
    *(field.name for field in dataclasses.fields(TokenFigures)),
    "format_version",
)

Row = dict[str, Any]


def grid(
    base: Mapping[str, Any], arrays: Iterable[str], vary: Mapping[str, Sequence[int]], repeats: int
) -> list[dict[str, Any]]:
    """Returns the settings of every configuration in a sweep.

    Each will be run `repeats` times, which counts towards the limit on points.
    """
    sizes = [array_size(array) for array in arrays]
    check_names(base)
    if unknown := vary.keys() - set(PARAMETERS):
        raise unknown_name("parameter", min(unknown), PARAMETERS)
    if sizes and vary.keys() & {"rows", "cols"}:
        raise InputError("give the arrays, or vary rows and cols, but not both")
    axes = [sizes or [{}], *([{name: value} for value in vary[name]] for name in vary)]
    if not 0 < (count := repeats * math.prod(map(len, axes))) <= MAX_POINTS:
        raise InputError(f"a sweep must have from 1 to {MAX_POINTS:,} points, not {count:,}")
    chosen = (
        tuple(item for p in parts for item in p.items()) for parts in itertools.product(*axes)
    )
    return [{**base, **dict(items)} for items in dict.fromkeys(chosen)]


@dataclass(frozen=True)
class Measures:
    """Says which measurements a sweep is to make, beyond the modelled figures."""

    rtl: bool = False
    area: bool = False
    liberty: bytes | None = None
    board: str | None = None


@dataclass
class Point:
    """Holds one workload on one configuration, and the jobs that measure it.

    `row` gains figures as the jobs end. `layers` are always modelled, whatever else is measured.
    """

    row: Row
    config: Config | None = None
    jobs: dict[str, Job] = dataclasses.field(default_factory=dict)
    layers: list[Figures] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, workload: Workload, settings: dict[str, Any], wanted: Measures) -> "Point":
        row = dict.fromkeys(COLUMNS) | {"model": workload.name, "batch": workload.batch}
        row |= {
            "pod": workload.pod and str(workload.pod),
            "board": wanted.board,
            "notes": "; ".join(workload.notes) or None,
            "format_version": FORMAT_VERSION,
        }
        try:
            config = from_settings(settings)
        except InputError as error:
            asked = {name: value for name, value in settings.items() if name in PARAMETERS}
            return cls(row | asked | {"error": str(error)})
        core = Config(**config.core)  # points that differ only in settings share their synthesis
        jobs = {"model": job(measures.modelled, workload, config)}
        jobs |= {"rtl": job(measures.simulated, workload, config)} if wanted.rtl else {}
        jobs |= {"area": job(measures.mapped, core)} if wanted.area else {}
        if wanted.liberty:
            jobs["cells"] = job(measures.in_standard_cells, core, wanted.liberty)
        jobs |= {"board": job(measures.routed, core, wanted.board)} if wanted.board else {}
        area = area_of(core)
        row |= {"area_mm2": area.mm2} | {f"model_{name}": getattr(area, name) for name in CELLS}
        return cls(row | dataclasses.asdict(config), config, jobs)

    def fill(
        self, outcomes: Mapping[Job, Figures | BaseException], table: dict[str, float]
    ) -> None:
        """Fills the point's row with the outcomes of its jobs.

        A job that failed leaves its columns empty, and its reason in `error`.
        """
        if self.config is None:
            return
        found, reasons = {}, []
        for kind, each in self.jobs.items():
            if isinstance(outcome := outcomes[each], BaseException):
                reasons.append(explained(outcome))
            else:
                found[kind] = outcome
        self.row |= found.get("area", {}) | found.get("cells", {}) | found.get("board", {})
        self.row["error"] = "; ".join(dict.fromkeys(reasons)) or None
        if model := found.get("model"):
            counters = Counters(**(found.get("rtl") or model["counters"]))
            work = Work(self.row["model"], self.config, model["macs"], counters, model["limiter"])
            energy = energy_of(counters.cycles, Cost(**model["cost"]), self.config, table)
            figures = vars(counters) | work.as_json()
            self.layers = model["layers"]
            self.row |= model.get("language", {})
            self.row |= {name: figures[name] for name in COLUMNS if name in figures} | {
                "cycles_from": "rtl" if "rtl" in found else "model",
                "model_cycles": model["counters"]["cycles"],
                "energy_uj": energy.total,
                "host_ops": ", ".join(model["host_ops"]) or None,
                "simt_energy_uj": sum(energy.simt.values()),
            }
