"""Chooses which axes of a map the vector unit's three loops take, and in tiles of what size."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tpugen.compiler.floats.tiles import Tile
from tpugen.spec.vector import MAX_COUNT, SUBLANES

_INSTRUCTION_CYCLES = 8  # to set a bundle or a stream


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # for each stream, the target last


@dataclass(frozen=True)
class Task:
    """`room` is the bytes that the streams on the host can take, for one tile."""

    axes: tuple[Axis, ...]
    reduced: Axis | None
    itemsizes: tuple[int, ...]
    on_host: tuple[bool, ...]
    bundles: int
    lanes: int
    room: int


@dataclass(frozen=True)
class Nest:
    """`inner` has the steps, the rows and the columns, and `tile` their counts in a VECTOR."""

    outer: tuple[Axis, ...]
    inner: tuple[Axis, ...]
    tile: tuple[int, ...]

    def tiles(self, task: Task, starts: Sequence[int]) -> Iterator[list[Tile]]:
        """Those of each stream, for each VECTOR."""
        axes, counts = (*self.outer, *self.inner), (*[1] * len(self.outer), *self.tile)
        strides = np.array([axis.strides for axis in axes])
        sizes = [axis.size for axis in axes]
        for corner in itertools.product(*map(range, [0] * len(axes), sizes, counts)):
            shape = np.minimum(np.subtract(sizes, corner), counts)[-3:]
            firsts, inner = (starts + corner @ strides).tolist(), strides[-3:].T * (shape > 1)
            streams = zip(task.on_host, firsts, task.itemsizes, inner.tolist(), strict=True)
            yield [
                Tile(on_host, first, itemsize, tuple(shape.tolist()), tuple(own))
                for on_host, first, itemsize, own in streams
            ]


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """In the target's order, and as few as can be."""
    result: list[Axis] = []
    for axis in sorted((a for a in axes if a.size > 1), key=lambda axis: -axis.strides[-1]):
        if result and result[-1].strides == tuple(axis.size * stride for stride in axis.strides):
            axis = Axis(result.pop().size * axis.size, axis.strides)
        result.append(axis)
    return result


@functools.lru_cache(maxsize=1024)
def choose(task: Task) -> Nest:
    return min((_fitted(task, nest) for nest in _nests(task)), key=functools.partial(cycles, task))


def _nests(task: Task) -> Iterator[Nest]:
    """Columns must lie side by side. A long run of them can be folded to make rows."""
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
    while sum(tile.nbytes for tile in _staged(task, nest)) > task.room:
        smaller = []
        for loop, unit in enumerate((1, SUBLANES, task.lanes)):
            count = nest.tile[loop]
            if count > 1 and not (loop == 0 and task.reduced):
                half = -(-count // (2 * unit)) * unit if count > unit else count // 2
                tile = (*nest.tile[:loop], half, *nest.tile[loop + 1 :])
                smaller.append(Nest(nest.outer, nest.inner, tile))
        nest = min(smaller, key=functools.partial(cycles, task))
    return nest


def _staged(task: Task, nest: Nest) -> list[Tile]:
    return [
        Tile(True, 0, itemsize, nest.tile, tuple(axis.strides[n] for axis in nest.inner))
        for n, itemsize in enumerate(task.itemsizes)
        if task.on_host[n]
    ]


def cycles(task: Task, nest: Nest) -> float:
    """Roughly. Transfers overlap with the work, but for one tile's."""
    steps, rows, width = nest.tile
    work = steps * -(-rows // SUBLANES) * -(-width // task.lanes) * SUBLANES * task.bundles
    regions = (region for tile in _staged(task, nest) for region in tile.regions())
    moving = sum(r.planes * r.rows * max(r.length / 8, 4) + 10 for r in regions)
    tiles = math.prod(-(-a.size // n) for a, n in zip(nest.inner, nest.tile, strict=True))
    tiles *= math.prod(axis.size for axis in nest.outer)
    each = max(work, moving) + (len(task.itemsizes) + 3) * _INSTRUCTION_CYCLES
    return tiles * each + min(work, moving) + task.bundles * _INSTRUCTION_CYCLES
