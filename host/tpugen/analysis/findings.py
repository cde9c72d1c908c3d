"""Compares a sweep's points, to find the Pareto fronts, the changes of plan and the best points."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tpugen.analysis.points import Point, Row
from tpugen.jobs.job import Figures
from tpugen.spec.config import CORE_PARAMETERS, PARAMETERS

T = TypeVar("T")
Measure = Callable[[Row], float]
_UNITS = {
    "bytes": "bytes",
    "rows": "rows",
    "words": "beats",
    "bits": "bits",
    "latency": "cycles",
    "bandwidth": "MB/s",
    "mhz": "MHz",
    "flight": "bursts",
}


def groups(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return found


def by_workload(rows: Iterable[Row]) -> Iterable[list[Row]]:
    return groups(rows, lambda row: (row["model"], row["pod"])).values()


def varying(rows: Sequence[Row]) -> list[str]:
    """Returns the parameters that differ between the rows, other than the array's size.

    They may have been varied, or may scale with the array.
    """
    names = (name for name in ("pod", *PARAMETERS) if name not in ("rows", "cols"))
    return [name for name in names if len({row[name] for row in rows} - {None}) > 1]


def with_unit(parameter: str) -> str:
    unit = _UNITS.get(parameter.rpartition("_")[2])
    return f"{parameter}, {unit}" if unit else parameter


def pareto_front(rows: Iterable[Row], cost: Measure, time: str = "latency_us") -> list[Row]:
    """Returns, for each workload and pod, the points that no other beats in both cost and time."""
    front = []
    for group in by_workload(rows):
        best = math.inf
        for row in sorted(group, key=lambda row: (cost(row), row[time])):
            if row[time] < best:
                front.append(row)
                best = row[time]
    return front


def fastest_that_fit(rows: Iterable[Row]) -> list[Row]:
    """Returns the fastest point that fits the board, for each workload and pod that has one.

    Of points that are equally fast, it takes the smallest.
    """
    fitting = (row for row in rows if row["cycles"] and row["fits_board"])
    return [
        min(own, key=lambda r: (r["latency_us"], r["area_mm2"])) for own in by_workload(fitting)
    ]


@dataclass(frozen=True)
class Change:
    """Holds the first points at which one core runs a workload by two different plans."""

    before: Row
    after: Row
    layers: list[str]

    @property
    def settings(self) -> list[str]:
        return [f"{name}={self.after[name]}" for name in varying([self.before, self.after])]

    def gain(self, column: str) -> float:
        return self.after[column] / self.before[column] - 1 if self.before[column] else 0


def number_plans(points: Iterable[Point]) -> None:
    """Numbers the plans of each workload on each core, in the points' `plan` column.

    Two points share a plan if their layers do the same work.
    """
    for own in _by_core(points):
        for number, alike in enumerate(groups(own, _plan).values(), 1):
            for point in alike:
                point.row["plan"] = number


def changes_of_plan(points: Iterable[Point]) -> Iterator[Change]:
    for own in _by_core(points):
        first, *others = (alike[0] for alike in groups(own, _plan).values())
        before = set(_plan(first))
        for other in others:
            changed = [layer["name"] for layer in other.layers if _work(layer) not in before]
            yield Change(first.row, other.row, changed)


def _by_core(points: Iterable[Point]) -> Iterable[list[Point]]:
    names = ("model", "pod", *CORE_PARAMETERS)
    modelled = (point for point in points if point.layers)
    return groups(modelled, lambda point: tuple(point.row[name] for name in names)).values()


def _plan(point: Point) -> tuple[Hashable, ...]:
    return tuple(map(_work, point.layers))


def _work(layer: Figures) -> Hashable:
    counters = layer["counters"]
    return layer["name"], layer["tiles"], counters["weight_bytes"], counters["array_active"]
