"""Turns the changes of the core's `probe` port into spans of work."""

import numpy as np
from numpy.typing import NDArray

from tpugen.spec.activity import Activity, Span
from tpugen.spec.isa import Unit
from tpugen_hdl.engine import PROBE


def read_probe(cycles: NDArray[np.int64], values: NDArray[np.int64]) -> Activity:
    def spans(field: str, bit: int = 0) -> list[Span]:
        level = values >> PROBE[field].offset + bit & 1
        edges = cycles[np.diff(level, prepend=0) != 0].tolist()
        return list(zip(edges[::2], edges[1::2], strict=False))  # a fault may leave one open

    def pulses(field: str, unit: Unit) -> list[int]:
        return [cycle for span in spans(field, unit) for cycle in range(*span)]

    units = {u: list(zip(pulses("started", u), pulses("finished", u), strict=False)) for u in Unit}
    return Activity(units, spans("array"), spans("lanes"))
