"""Turns a map into the vector unit's instructions, and the transfers around them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tpugen.compiler.emit.epilogues import load_table
from tpugen.compiler.emit.steps import Step, repeated, span
from tpugen.compiler.emit.transfers import Slots, local_copy, transfers
from tpugen.compiler.kernels import Axis, Map, View
from tpugen.compiler.kernels.routines import Routine, compile_map
from tpugen.compiler.kernels.views import merged
from tpugen.compiler.plan import nests
from tpugen.compiler.plan.nests import Task
from tpugen.spec import isa, vector
from tpugen.spec.formats import TYPES

_TILE_BYTES = 4096  # for each lane, at most; the first load and the last store overlap with nothing


@dataclass(frozen=True)
class _Plan:
    routine: Routine
    task: Task
    views: list[View]  # that start where each stream does
    saturates: list[bool]  # for each stream


class VectorProgram:
    """Emits maps for the vector unit.

    It remembers the unit's bundles, streams and table, and sets only those that change.
    """

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._held: dict[tuple[type, int], isa.Queued] = {}
        self.table: View | None = None

    def tiles(
        self, kernel: Map, slots: Slots, sketch: bool = False, longest: float = math.inf
    ) -> Iterator[list[Step]]:
        """Yields the steps of each of a map's tiles.

        Another map's tiles may run between them, if each tile is taken just as it is to run.
        """
        plans = self._plans(kernel, min(slots.size, _TILE_BYTES * self._lanes), longest)
        plan = min(plans, key=lambda plan: nests.cycles(plan.task, nests.choose(plan.task)))
        nest = nests.choose(plan.task)
        for tiles, times in nest.tiles(plan.views, nests.cycles(plan.task, nest), sketch):
            settings = [step for bundle in plan.routine.bundles for step in self._set(bundle)]
            if kernel.table and kernel.table != self.table:
                self.table, start = kernel.table, slots.take()
                settings += load_table(kernel.table, range(start, start + slots.size))
            yield [*settings, *repeated(self._tile(plan, tiles, slots.take()), times)]

    def _plans(self, kernel: Map, room: int, longest: float) -> Iterator[_Plan]:
        """Yields a plan with one copy of the routine, and if possible a plan with two.

        Each of the two copies takes a half of one axis.
        """
        routine, reduces = compile_map(kernel), bool(kernel.reduction)
        assert routine.fits()
        targets = [v.through(lambda x: x[..., None]) if reduces else v for v in kernel.writes]
        views, loads = [*routine.views, *targets], len(routine.views)
        saturates = [False] * loads + [each.saturates for each in kernel.results]
        strides = zip(*(view.strides for view in views), strict=True)
        axes = list(map(Axis, kernel.source.shape, strides))
        reduced = axes.pop() if reduces else None
        axes = merged(axes)

        def plan(routine: Routine, axes: list[Axis], views: list[View], flags: list[bool]) -> _Plan:
            itemsizes = tuple(view.itemsize for view in views)
            on_host = tuple(view.on_host for view in views)
            bundles = len(routine.loop)
            task = Task(
                tuple(axes), reduced, itemsizes, on_host, bundles, self._lanes, room, longest
            )
            return _Plan(routine, task, views, flags)

        def both(first: Sequence, second: Sequence) -> list:
            """Merges two copies' lists, with an item for each stream, in their routine's order."""
            return [*first[:loads], *second[:loads], *first[loads:], *second[loads:]]

        yield plan(routine, axes, views, saturates)
        halved = next((n for n, axis in enumerate(axes) if axis.size % 2 == 0), None)
        if reduces or halved is None or 2 * routine.streams > vector.STREAMS:
            return
        if (twins := compile_map(kernel, copies=2)).fits():
            half, leaps = axes[halved].size // 2, zip(views, axes[halved].strides, strict=True)
            later = [view.restrided((), (), half * leap) for view, leap in leaps]
            axes = [
                Axis(half if n == halved else size, tuple(both(strides, strides)))
                for n, (size, strides) in enumerate(axes)
            ]
            yield plan(twins, merged(axes), both(views, later), both(saturates, saturates))

    def _tile(self, plan: _Plan, tiles: list[View], free: int) -> Iterator[Step]:
        routine, spans, stores = plan.routine, [], list[Step]()
        for index, tile in enumerate(tiles):
            is_result = index >= len(tiles) - routine.targets
            if tile.on_host:
                distinct, tile = _compacted(tile, free)
                if is_result:
                    stores += transfers(isa.WriteHost, distinct, free)
                else:
                    yield from transfers(isa.ReadHost, distinct, free)
                free += distinct.nbytes
            spans.append(span(tile))
            stream = isa.SetStream(
                index=index,
                format=TYPES[tile.dtype],
                broadcast=int(tile.strides[2] == 0),
                saturate=int(plan.saturates[index]),
                address=tile.start,
                row_stride=tile.strides[1],
                step_stride=tile.strides[0],
            )
            yield from self._set(stream)
        steps, rows, width = tiles[0].shape
        op = isa.Vector(
            rows=rows,
            width=width,
            steps=steps,
            loop_first=routine.loop[0],
            loop_last=routine.loop[-1],
            last=len(routine.bundles) - 1,
        )
        yield Step(op, tuple(spans[: -routine.targets]), tuple(spans[-routine.targets :]))
        yield from stores

    def _set(self, op: isa.SetBundle | isa.SetStream) -> Iterator[Step]:
        if self._held.get((type(op), op.index)) != op:
            self._held[type(op), op.index] = op
            yield Step(op)


def _compacted(tile: View, address: int) -> tuple[View, View]:
    """Returns a view of a tile's distinct elements, and the tile within their copy at `address`.

    The first view has each element once, in the order of their addresses.
    """
    axes = [axis for axis in tile.order if tile.strides[axis]]
    distinct = tile.restrided(
        [tile.shape[axis] for axis in axes],
        [abs(tile.strides[axis]) for axis in axes],
        span(tile).start - tile.start,
    )
    copy, strides, skip = local_copy(distinct, address), [0] * len(tile.shape), 0
    for axis, stride in zip(axes, copy.strides, strict=True):
        backwards = tile.strides[axis] < 0
        strides[axis] = -stride if backwards else stride
        skip += backwards * stride * (tile.shape[axis] - 1)
    return distinct, copy.restrided(tile.shape, strides, skip)
