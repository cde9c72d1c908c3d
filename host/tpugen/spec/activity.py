"""When the parts of the core worked during one run, as the RTL or the cycle model tells it."""

from dataclasses import dataclass, field

from tpugen.spec.isa import Unit

Span = tuple[int, int]  # the first cycle, counted from START, and the one after the last


@dataclass
class Activity:
    """`units` has each unit's instructions in order; `array` and `lanes`, when they took data."""

    units: dict[Unit, list[Span]] = field(default_factory=lambda: {unit: [] for unit in Unit})
    array: list[Span] = field(default_factory=list)
    lanes: list[Span] = field(default_factory=list)
