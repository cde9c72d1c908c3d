"""Turns the changes of the core's `probe` port into spans of work."""

import numpy as np
from numpy.typing import NDArray

from tpugen.spec.activity import Activity, Span
from tpugen.spec.config import Config
from tpugen.spec.isa import Unit, units
from tpugen_hdl.engine import probe_layout


def read_probe(config: Config, cycles: NDArray[np.int64], values: NDArray[np.int64]) -> Activity:
    def spans(field: str, bit: int = 0) -> list[Span]:
        level = values >> probe_layout(config)[field].offset + bit & 1
        edges = cycles[np.diff(level, prepend=0) != 0].tolist()
        return list(zip(edges[::2], edges[1::2], strict=False))  # a fault may leave one open

    def pulses(field: str, unit: Unit) -> list[int]:
        return [cycle for span in spans(field, unit) for cycle in range(*span)]

    activity = Activity(array=spans("array"), lanes=spans("lanes"))
    for unit in units(config):
        activity.units[unit] += zip(pulses("started", unit), pulses("finished", unit), strict=False)
    return activity
