"""Finds where the passes or the groups of a MATMUL have become alike, so that most can be skipped.

The model's time stands still over skipped laps, and their cycles are added at the end.
"""

import math
from typing import NamedTuple

from tpugen.spec import depths
from tpugen.timing.weights import WeightUnit

_FEWEST_LAPS = 2  # in a window, as the two banks take turns
_TOLERANCE = 256  # a fractional pace makes two windows differ by a cycle in this many, at most
_MOST_STATES = 1024
_FIFO_DELAY = 16  # from a row's pop to the request for another, and from its answer to its pop


class Mark(NamedTuple):
    """Records the model's state as a lap begins."""

    now: int
    cycles: int  # with those that were skipped
    array_active: int
    weight_stall: int
    weight_shift: int
    backlog: int  # how long the latest read of weights waited behind earlier ones
    watched_from: int  # laps before it have no marks


class Sample(NamedTuple):
    """The `laps` since `start` stand for any multiple of `period`."""

    start: Mark
    laps: int
    period: int = 1


class Steady:
    """Watches one loop, each lap of which takes so many `rows` from the weight FIFO."""

    def __init__(self, rows: int, itemsize: int, weights: WeightUnit) -> None:
        self._rows, self._itemsize, self._weights = rows, itemsize, weights
        self._start()

    def _start(self) -> None:
        rows, config = self._rows, self._weights.source
        self._marks: list[Mark] = []
        self._seen = dict[tuple[int, ...], int]()
        burst = depths.burst_rows(config)
        self._whole_bursts = math.lcm(burst // math.gcd(rows, burst), _FEWEST_LAPS)
        fifo_laps = config.weight_fifo_rows / rows
        self._long = self._whole_bursts * math.ceil(fifo_laps / self._whole_bursts)
        ahead = config.weight_fifo_rows // config.operand_bytes - burst
        covering = rows * (config.weight_latency + _FIFO_DELAY) / max(ahead, 1)
        # Laps that outrun the port are living on a full FIFO, and cannot go on so.
        self._least_cycles = max(covering, rows * self._itemsize * float(config.weight_pace))
        self._flows_evenly = depths.row_cycles(config) == float(config.weight_pace)
        self._source = config

    def sample(self, mark: Mark) -> Sample | None:
        """Returns two windows of laps that end at `mark`, if they agree and later ones will."""
        if self._source is not self._weights.source:
            self._start()
        if self._marks and self._marks[-1].watched_from != mark.watched_from:
            self._marks, self._seen = [], {}
        self._marks.append(mark)
        return self._with_rows_to_spare() or self._at_the_ports_pace() or self._recurring()

    def _agreeing(self, laps: int, period: int = 1) -> Sample | None:
        if len(self._marks) <= 2 * laps:
            return None
        first, middle, last = (self._marks[-1 - n * laps] for n in (2, 1, 0))
        cycles = last.cycles - middle.cycles
        changes = middle.cycles - first.cycles - cycles, last.backlog - first.backlog
        agree = max(map(abs, changes)) <= cycles // _TOLERANCE
        return Sample(first, 2 * laps, period) if agree else None

    def _with_rows_to_spare(self) -> Sample | None:
        last = self._marks[-1]
        if last.backlog or not (sample := self._agreeing(_FEWEST_LAPS)):
            return None
        covers_latency = last.cycles - sample.start.cycles >= sample.laps * self._least_cycles
        return sample if covers_latency and last.weight_stall == sample.start.weight_stall else None

    def _at_the_ports_pace(self) -> Sample | None:
        """Returns a sample of laps whose pace the weight port sets, if there is one.

        The windows are long enough to show whether the FIFO is running dry.
        """
        if not (self._flows_evenly and (sample := self._agreeing(self._long))):
            return None
        return sample if all(mark.backlog for mark in self._marks[-1 - sample.laps :]) else None

    def _recurring(self) -> Sample | None:
        """Returns a sample of laps after which the weight FIFO's state recurs, if there is one.

        Where latency is the limit, rows come in clumps, and the period may have any length.
        """
        lap, last = len(self._marks), self._marks[-1]
        if lap % self._whole_bursts or last.weight_stall == self._marks[0].weight_stall:
            return None
        state = tuple(map((-last.now).__add__, self._weights.rows))
        period, self._seen[state] = lap - self._seen.get(state, lap), lap
        if len(self._seen) > _MOST_STATES:
            self._seen.clear()
        return self._agreeing(period, period) if period else None
