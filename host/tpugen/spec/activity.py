"""Records when the core's parts worked during one run, as the RTL or the cycle model tells it."""

from dataclasses import dataclass, field

from tpugen.spec.isa import Unit

Span = tuple[int, int]  # the first cycle, counted from START, and the one after the last


@dataclass
class Activity:
    """Holds the spans of cycles in which each part of the core worked.

    `units` has a span for each of a unit's instructions, in order. `array` and `lanes` have the
    spans in which those took data.
    """

    units: dict[Unit, list[Span]] = field(default_factory=lambda: {unit: [] for unit in Unit})
    array: list[Span] = field(default_factory=list)
    lanes: list[Span] = field(default_factory=list)
