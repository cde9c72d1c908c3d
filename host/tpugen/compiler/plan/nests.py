"""Chooses which axes of a map the vector unit's three loops take, and in tiles of what size."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tpugen.compiler.kernels import Axis, View
from tpugen.compiler.plan.sampling import EVERY_LAP, SLOWLY_SETTLED, Times, laps
from tpugen.spec.vector import MAX_COUNT, SUBLANES

_INSTRUCTION_CYCLES = 8  # to set a bundle or a stream


@dataclass(frozen=True)
class Task:
    """Describes a map, for the choice of its loops.

    The target is the last stream. `room` is the bytes that a tile on the host may take.
    """

    axes: tuple[Axis, ...]
    reduced: Axis | None
    itemsizes: tuple[int, ...]
    on_host: tuple[bool, ...]
    bundles: int
    lanes: int
    room: int
    longest: float = math.inf  # cycles that a tile should take


@dataclass(frozen=True)
class Nest:
    """Gives a map's axes to loops, and says how large a tile is.

    `inner` has the steps, the rows and the columns, and `tile` their counts in a VECTOR.
    """

    outer: tuple[Axis, ...]
    inner: tuple[Axis, ...]
    tile: tuple[int, ...]

    def tiles(
        self, views: Sequence[View], cycles: float, sketch: bool
    ) -> Iterator[tuple[list[View], Times]]:
        """Yields the tile of each stream for each VECTOR, and the times that it stands for.

        Only where each of `views` starts matters. A `sketch` has a sample of the tiles, chosen by
        the `cycles` that all take.
        """
        axes, counts = (*self.outer, *self.inner), (*[1] * len(self.outer), *self.tile)
        strides = np.array([axis.strides for axis in axes])
        sizes, inner = [axis.size for axis in axes], strides[-3:].T.tolist()
        loops = [-(-size // count) for size, count in zip(sizes, counts, strict=True)]
        each = cycles / math.prod(loops)
        settling = max(SLOWLY_SETTLED, 4 * each) if sketch else EVERY_LAP
        for place, times in laps(loops, each, settling):
            corner = np.multiply(place, counts)
            shape = np.minimum(np.subtract(sizes, corner), counts)[-3:].tolist()
            streams = zip(views, inner, (corner @ strides).tolist(), strict=True)
            yield [view.restrided(shape, own, skip) for view, own, skip in streams], times


@functools.lru_cache(maxsize=1024)
def choose(task: Task) -> Nest:
    return min((_fitted(task, nest) for nest in _nests(task)), key=functools.partial(cycles, task))


def _nests(task: Task) -> Iterator[Nest]:
    """Yields the ways to give the task's axes to the loops.

    Columns must lie side by side. A long run of them can be folded to make rows.
    """
    nothing, axes = Axis(1, (0,) * len(task.itemsizes)), list(task.axes)
    runs = axes and all(s in (0, n) for s, n in zip(axes[-1].strides, task.itemsizes, strict=True))
    columns = axes.pop() if runs else nothing
    for width in (n for n in range(1, MAX_COUNT + 1) if columns.size % n == 0 or n == MAX_COUNT):
        width = columns.size if columns.size % width else width
        folded = Axis(columns.size // width, tuple(width * stride for stride in columns.strides))
        others = [*axes, folded]
        for rows in range(len(others)):
            outer = sorted(others[:rows] + others[rows + 1 :])
            steps = task.reduced or (outer.pop() if outer else nothing)
            inner = (steps, others[rows], Axis(width, columns.strides))
            yield Nest(tuple(outer), inner, tuple(min(axis.size, MAX_COUNT) for axis in inner))


def _fitted(task: Task, nest: Nest) -> Nest:
    """Halves whichever loop costs least, until a tile has room."""
    while (is_large := _bytes(task, nest) > task.room) or _work(task, nest) > task.longest:
        smaller = []
        for loop, unit in enumerate((1, SUBLANES, task.lanes)):
            count = nest.tile[loop]
            if count > (1 if is_large else unit) and not (loop == 0 and task.reduced):
                half = -(-count // (2 * unit)) * unit if count > unit else count // 2
                tile = (*nest.tile[:loop], half, *nest.tile[loop + 1 :])
                smaller.append(Nest(nest.outer, nest.inner, tile))
        if not (smaller or is_large):
            break
        nest = min(smaller, key=functools.partial(cycles, task))
    return nest


def _bytes(task: Task, nest: Nest) -> int:
    return sum(runs * length for runs, length in _staged(task, nest))


def _work(task: Task, nest: Nest) -> int:
    steps, rows, width = nest.tile
    return steps * -(-rows // SUBLANES) * -(-width // task.lanes) * SUBLANES * task.bundles


def _staged(task: Task, nest: Nest) -> Iterator[tuple[int, int]]:
    """Yields, for each stream on the host, the runs of bytes in a tile and the length of each."""
    for n in (n for n, on_host in enumerate(task.on_host) if on_host):
        runs, length = 1, task.itemsizes[n]
        strides = (abs(axis.strides[n]) for axis in nest.inner)
        for stride, count in sorted(zip(strides, nest.tile, strict=True)):
            if stride == length and runs == 1:
                length *= count
            elif stride:
                runs *= count
        yield runs, length


def cycles(task: Task, nest: Nest) -> float:
    """Returns the task's rough cycles. All transfers but one tile's overlap with the work."""
    work = _work(task, nest)
    moving = sum(runs * max(length / 8, 4) + 10 for runs, length in _staged(task, nest))
    tiles = math.prod(-(-a.size // n) for a, n in zip(nest.inner, nest.tile, strict=True))
    tiles *= math.prod(axis.size for axis in nest.outer)
    each = max(work, moving) + (len(task.itemsizes) + 3) * _INSTRUCTION_CYCLES
    return tiles * each + min(work, moving) + task.bundles * _INSTRUCTION_CYCLES
