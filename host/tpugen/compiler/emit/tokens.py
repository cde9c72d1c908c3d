"""Orders the units with as few tokens as their reads and writes need."""

import bisect
import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tpugen.compiler.emit.steps import Region, Step
from tpugen.spec import isa
from tpugen.spec.isa import Unit

# Of the host's, in a sketch. The layers of larger tensors are too long to feel a wait between them.
_SKETCHED_BYTES = 1 << 25
Stamps = NDArray[np.unsignedinteger]


class _History:
    """Records, for each byte, the last step of each unit to read it and to write it.

    Steps count from 1. Of the host's window, only the areas that are both read and written are
    kept, end to end.
    """

    def __init__(self, steps: list[Step], buffer_bytes: int, most_host_bytes: float) -> None:
        self._areas = _shared_areas(steps, most_host_bytes)
        self._starts = [area.start for area in self._areas]
        self._places = [0, *itertools.accumulate(map(len, self._areas))]
        self._sizes = {False: buffer_bytes, True: self._places[-1]}
        self._type = np.min_scalar_type(len(steps))
        self._last: dict[tuple[bool, Unit, bool], Stamps] = {}

    def meet(self, step: Step, own: Unit, number: int) -> list[tuple[int, Unit]]:
        """Records the step, and returns the other units' earlier ones that conflict with it."""
        conflicts = []
        # The lanes overtake each other, so what opens an exchange waits for its own unit too.
        in_order = not (isinstance(step.instruction, isa.Receive) and not step.instruction.count)
        for writes, regions in ((False, step.reads), (True, step.writes)):
            for region, start in self._placed(regions):
                for (on_host, unit, wrote), last in self._last.items():
                    if (
                        on_host == region.on_host
                        and (unit != own or not in_order)
                        and (writes or wrote)
                    ):
                        conflicts.append((int(_select(last, region, start).max()), unit))
                key = (region.on_host, own, writes)
                if key not in self._last:
                    self._last[key] = np.zeros(self._sizes[region.on_host], self._type)
                _select(self._last[key], region, start)[...] = number
        return conflicts

    def _placed(self, regions: tuple[Region, ...]) -> Iterator[tuple[Region, int]]:
        for region in regions:
            if not region.on_host:
                yield region, region.start
            elif (n := bisect.bisect(self._starts, region.start)) and region.start in self._areas[
                n - 1
            ]:
                yield region, self._places[n - 1] + region.start - self._starts[n - 1]


def _shared_areas(steps: list[Step], most_bytes: float) -> list[range]:
    """Returns the areas of the host's window that are both read and written, in order.

    Each region on the host lies wholly within one area, or in none.
    """
    uses = sorted(
        (region.start, region.stop, writes)
        for step in steps
        for writes, regions in ((False, step.reads), (True, step.writes))
        for region in regions
        if region.on_host
    )
    areas: list[tuple[range, set[bool]]] = []
    for start, stop, writes in uses:
        area, kinds = (
            areas.pop() if areas and start in areas[-1][0] else (range(start, stop), set())
        )
        areas.append((range(area.start, max(area.stop, stop)), kinds | {writes}))
    shared = sorted((area for area, kinds in areas if len(kinds) > 1), key=len)
    count = bisect.bisect(list(itertools.accumulate(map(len, shared))), most_bytes)
    return sorted(shared[:count], key=lambda area: area.start)


def _select(array: Stamps, region: Region, start: int) -> Stamps:
    shape, size = (region.planes, region.rows, region.length), array.itemsize
    strides = (region.plane_stride * size, region.row_stride * size, size)
    return np.ndarray(shape, array.dtype, array, start * size, strides)


def place_tokens(
    steps: list[Step], buffer_bytes: int, *, sketch: bool = False
) -> list[isa.Instruction]:
    waits, signals = [0] * (len(steps) + 1), [0] * (len(steps) + 1)
    for (giver, taker), edges in waits_between_units(steps, buffer_bytes, sketch).items():
        for earlier, later in _thinned(edges):
            signals[earlier] |= 1 << taker
            waits[later] |= 1 << giver
    instructions = [
        dataclasses.replace(op, wait=waits[number], signal=signals[number])
        if isinstance(op := step.instruction, isa.Queued) and waits[number] | signals[number]
        else op
        for number, step in enumerate(steps, 1)
    ]
    return instructions


def waits_between_units(
    steps: list[Step], buffer_bytes: int, sketch: bool
) -> dict[tuple[Unit, Unit], list[tuple[int, int]]]:
    """Returns, for each pair of units, the steps that must finish before others start.

    Steps count from 1. Each unit keeps a vector clock of what it knows to be finished, so an order
    that follows from others costs no token, and the edges of one pair never cross.
    """
    history = _History(steps, buffer_bytes, _SKETCHED_BYTES if sketch else math.inf)
    edges = defaultdict(list)
    knows = {unit: np.zeros(len(Unit), int) for unit in Unit}
    implies = [np.zeros(len(Unit), int)]  # what the end of each step proves
    last_matmul = 0
    for number, step in enumerate(steps, 1):
        if not isinstance(step.instruction, isa.Queued):
            if isinstance(step.instruction, isa.Barrier):
                knows = {unit: np.full(len(Unit), number) for unit in Unit}
            implies.append(implies[0])
            continue
        unit = step.instruction.unit
        clock = knows[unit]
        if isinstance(step.instruction, isa.Activate):
            # It touches nothing until its MATMUL, which may still be running, has filled a chunk.
            np.maximum(clock, implies[last_matmul], out=clock)
            clock[Unit.MATRIX] = last_matmul - 1
        for earlier, other in sorted(history.meet(step, unit, number), reverse=True):
            if earlier > clock[other]:
                edges[other, unit].append((earlier, number))
                np.maximum(clock, implies[earlier], out=clock)
        implies.append(clock.copy())
        implies[number][unit] = number
        if unit == Unit.MATRIX:
            last_matmul = number
    return edges


def _thinned(edges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merges edges where too many tokens would be under way, so one wait covers several steps."""
    kept: list[tuple[int, int]] = []
    for earlier, later in edges:
        if len(kept) >= isa.MAX_TOKENS and kept[-isa.MAX_TOKENS][1] > earlier:
            kept[-1] = (earlier, kept[-1][1])
        else:
            kept.append((earlier, later))
    return kept
