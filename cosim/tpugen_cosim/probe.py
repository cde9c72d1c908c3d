"""Turns the changes of the core's `probe` port into spans of work."""

import numpy as np
from numpy.typing import NDArray

from tpugen.spec.activity import Activity, Span
from tpugen.spec.config import Config
from tpugen.spec.isa import Unit, units
from tpugen_hdl.engine import probe_layout


def read_probe(config: Config, cycles: NDArray[np.int64], values: NDArray[np.int64]) -> Activity:
    layout, flips = probe_layout(config), values ^ np.r_[0, values][:-1]

    def spans(field: str, bit: int = 0) -> list[Span]:
        edges = cycles[flips & 1 << layout[field].offset + bit != 0].tolist()
        return list(zip(edges[::2], edges[1::2], strict=False))  # a fault may leave one open

    def pulses(field: str, unit: Unit) -> list[int]:
        return [cycle for span in spans(field, unit) for cycle in range(*span)]

    activity = Activity(array=spans("array"), lanes=spans("lanes"))
    for unit in units(config):
        activity.units[unit] += zip(pulses("started", unit), pulses("finished", unit), strict=False)
    return activity
