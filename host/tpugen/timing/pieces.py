"""Shares a run's cycles out among the stretches of its program, and repeats those of samples."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from tqdm import tqdm

from tpugen.spec.registers import Counters
from tpugen.timing.costs import Cost
from tpugen.timing.runs import Run


@dataclass
class Piece:
    """Holds the instructions of one run that lie in one stretch, and each stand for `times`."""

    stretch: int
    instructions: int
    times: int | Fraction
    cost: Cost
    cycles: int = 0


class Listing:
    """Knows where a program's stretches start, and how many each of its instructions stands for."""

    def __init__(self, starts: Iterable[int], times: Sequence[tuple[int, int | Fraction]]) -> None:
        self.starts, self._times = sorted({0, *starts}), {0: 1} | dict(times)
        self._changes = sorted(self._times)
        self._cuts = sorted({*self.starts, *self._times})

    def pieces(self, run: Run) -> list[Piece]:
        stop, cuts, found = run.first + len(run.instructions), self._cuts, []
        inner = cuts[bisect.bisect(cuts, run.first) : bisect.bisect_left(cuts, stop)]
        for start, end in itertools.pairwise([run.first, *inner, stop]):
            times = self._times[self._changes[bisect.bisect(self._changes, start) - 1]]
            stretch = bisect.bisect(self.starts, start) - 1
            found.append(Piece(stretch, end - start, run.times * times, Cost()))
        return found


def costs_of(pieces: list[Piece], progress: tqdm) -> Iterator[Cost]:
    """Yields, for each instruction, the cost of the piece that it lies in."""
    for piece in pieces:
        yield from itertools.repeat(piece.cost, piece.instructions)
        progress.update()


def stretches_of(cycles: int, pieces: list[Piece], count: int) -> list[tuple[Counters, Cost]]:
    _share_out(cycles, pieces)
    totals, spans = [Cost() for _ in range(count)], [0.0] * count
    for is_sample, run in itertools.groupby(pieces, lambda piece: piece.times > 1):
        for piece in (own := list(run)):
            totals[piece.stretch].add(piece.cost, piece.times)
            spans[piece.stretch] += (piece.cycles + piece.cost.skipped) * piece.times
        spans[piece.stretch] += _behind(own) if is_sample else 0
    rounded = [total.rounded() for total in totals]
    return [
        (total.counters(round(span)), total) for total, span in zip(rounded, spans, strict=True)
    ]


def _share_out(cycles: int, pieces: list[Piece]) -> None:
    costs = [piece.cost for piece in pieces]
    done = (max(cost.array_done, cost.vector_done, cost.jumped) for cost in costs[:-1])
    ends = [0, *itertools.accumulate(done, max), cycles]
    for n in reversed(range(1, len(costs))):  # the array may start under the bundles before it
        busy = costs[n].array_active + costs[n].weight_stall + costs[n].weight_shift
        ends[n] = min(ends[n], ends[n + 1] - busy + costs[n].skipped)
    for piece, (start, end) in zip(pieces, itertools.pairwise(ends), strict=True):
        piece.cycles = end - start


def _behind(sample: list[Piece]) -> float:
    """Returns the cycles by which a DMA falls behind over the repeats of a sample.

    A DMA may be slower than the array, and yet have slots enough to hide that in the sample itself.
    """
    loads = stores = 0.0
    for piece in sample:
        cycles, others = piece.cycles + piece.cost.skipped, piece.times - 1
        loads += (piece.cost.load_held - cycles) * others
        stores += (piece.cost.store_held - cycles) * others
    return max(loads, stores, 0)
