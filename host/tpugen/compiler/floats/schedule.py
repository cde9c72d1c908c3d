"""Turns kernels into instructions. What is in the window passes through two slots of scratch."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from tpugen.compiler.floats import loops
from tpugen.compiler.floats.bundles import compile_value
from tpugen.compiler.floats.kernels import Kernel, Lazy, Map, Product, Storage, View
from tpugen.compiler.floats.loops import Axis
from tpugen.compiler.floats.tiles import Tile
from tpugen.compiler.floats.values import Value
from tpugen.compiler.layers import pieces
from tpugen.compiler.tokens import Step
from tpugen.compiler.weights import WeightMemory
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.formats import TYPES

_LARGEST_MAP_TILE = 1 << 13  # bytes; the first load and the last store overlap with nothing
_TILE_CYCLES = 1000  # of a product at least, so that a tile's instructions hide behind it


class _Slots:
    """Two halves of some scratch, used in turn."""

    def __init__(self, scratch: range) -> None:
        self.size = len(scratch) // 2
        self._starts = itertools.cycle([scratch.start, scratch.start + self.size])
        self._last: tuple[Tile, Tile] | None = None

    def take(self) -> int:
        return next(self._starts)

    def fetch(self, tile: Tile, steps: list[Step]) -> Tile:
        """Where it is in the buffer, after what this adds to `steps`."""
        if not tile.on_host:
            return tile
        if not self._last or self._last[0] != tile:
            steps += tile.transfers(isa.ReadHost, address := self.take())
            self._last = tile, tile.copy_at(address)
        return self._last[1]


class Scheduler:
    def __init__(self, config: Config, weights: WeightMemory) -> None:
        self._config, self._weights = config, weights
        self._held: dict[tuple[type, int], isa.Queued] = {}  # the vector unit's bundles and streams

    def steps(self, kernel: Kernel, scratch: range) -> Iterator[Step]:
        if isinstance(kernel, Map):
            return self._map(kernel, _Slots(scratch))
        return self._product(kernel, scratch)

    def _set(self, op: isa.SetBundle | isa.SetStream) -> Iterator[Step]:
        if self._held.get((type(op), op.index)) != op:
            self._held[type(op), op.index] = op
            yield Step(op)

    def _map(self, kernel: Map, slots: _Slots) -> Iterator[Step]:
        if not self._config.vector:
            raise InputError(f"{kernel.name!r} needs the vector unit; set vector=1")
        target, reduces = kernel.target, bool(kernel.reduction)
        routine = compile_value(kernel.source.value, target.array.dtype.name, kernel.reduction)
        views = [*routine.views, target.through(lambda x: x[..., None]) if reduces else target]
        strides = zip(*(view.strides for view in views), strict=True)
        axes = list(map(Axis, kernel.source.shape, strides))
        reduced = axes.pop() if reduces else None
        task = loops.Task(
            axes=loops.merged(axes),
            reduced=reduced,
            itemsizes=tuple(view.array.itemsize for view in views),
            on_host=tuple(view.storage.on_host for view in views),
            bundles=len(routine.loop),
            lanes=self._config.vector_lanes,
            room=min(slots.size, _LARGEST_MAP_TILE * max(self._config.vector_lanes // 2, 1)),
        )
        for bundle in routine.bundles:
            yield from self._set(bundle)
        program = {"loop_first": routine.loop[0], "loop_last": routine.loop[-1]}
        program["last"] = len(routine.bundles) - 1
        starts = [view.storage.address + view.offset for view in views]
        for tiles in loops.choose(task).tiles(task, starts):
            free, local, stores = slots.take(), [], list[Step]()
            for index, (tile, view) in enumerate(zip(tiles, views, strict=True)):
                local.append(here := tile.copy_at(free) if tile.on_host else tile)
                if tile.on_host and index < len(routine.views):
                    yield from tile.transfers(isa.ReadHost, free)
                elif tile.on_host:
                    stores += tile.transfers(isa.WriteHost, free)
                free += tile.nbytes * tile.on_host
                stream = isa.SetStream(
                    index=index,
                    format=TYPES[view.array.dtype.name],
                    broadcast=int(here.strides[2] == 0),
                    address=here.start,
                    row_stride=here.strides[1],
                    step_stride=here.strides[0],
                )
                yield from self._set(stream)
            steps, rows, width = tiles[0].shape
            op = isa.Vector(rows=rows, width=width, steps=steps, **program)
            yield Step(op, tuple(tile.span for tile in local[:-1]), (local[-1].span,))
            yield from stores

    def _product(self, kernel: Product, scratch: range) -> Iterator[Step]:
        x, weights, target, epilogue = kernel.x, kernel.weights, kernel.target, kernel.epilogue
        pushed = not weights.storage.constant
        staged = bool(epilogue) or target.storage.on_host
        shares = [10 * x.storage.on_host, 4 * (pushed and weights.storage.on_host), staged]
        ends = np.cumsum([0, *shares, bool(epilogue)]) * len(scratch)
        ends //= max(ends[-1] // len(scratch), 1)
        x_slots, weight_slots, sum_slots, map_slots = (
            _Slots(scratch[start:stop]) for start, stop in itertools.pairwise(ends.tolist())
        )
        *batch, height, width = target.array.shape
        sizes = self._tile_sizes(kernel, x_slots.size, weight_slots.size, sum_slots.size)
        cuts = map(pieces, map(range, (height, width, x.array.shape[-1])), sizes)
        downs, acrosses, depths = ([slice(part.start, part.stop) for part in cut] for cut in cuts)
        for index, down, across in itertools.product(np.ndindex(*batch), downs, acrosses):
            steps: list[Step] = []
            place = (*index, down, across)
            shape = self._chunks(target[place])
            for depth in depths:
                rows = x_slots.fetch(Tile.of(x[*index, down, depth]), steps)
                part = weights[*index, depth, across]
                if pushed:
                    steps.append(self._push(weight_slots.fetch(Tile.of(part), steps)))
                else:
                    steps.append(Step(self._weights.read_matrix(part.array)))
                flags = {"accumulate": int(depth != depths[0]), "keep": int(depth != depths[-1])}
                steps.append(self._matmul(kernel, rows, **shape, **flags))
            yield from steps

            sums = target[place]
            if staged:
                values = np.empty(sums.array.shape, np.float32)
                sums = View(Storage(values, on_host=False, address=sum_slots.take()), values)
            tile = Tile.of(sums)
            drain = isa.Activate(
                mode=isa.Mode.RAW, address=tile.start, inner_stride=tile.strides[0], **shape
            )
            yield Step(drain, writes=(tile.span,))
            if epilogue:
                yield from self._map(_part_of(epilogue, place, target.storage, sums), map_slots)
            elif staged:
                yield from Tile.of(target[place]).transfers(isa.WriteHost, tile.start)

    def _tile_sizes(
        self, kernel: Product, x_room: int, weight_room: int, sum_room: int
    ) -> tuple[int, int, int]:
        """M, N and K. An operand that is not staged has no room, and needs none."""
        config, (height, depth) = self._config, kernel.x.array.shape[-2:]
        x_room = x_room // kernel.x.array.itemsize or np.inf
        weight_rows = weight_room // (kernel.weights.array.itemsize * config.cols) or np.inf
        sum_rows = sum_room // (4 * config.cols) or np.inf
        # Fewer rows than this would leave the array waiting for its next tile.
        enough = min(height, 4 * config.rows, config.chunk_rows)
        most = min(isa.MAX_PASSES * config.rows, isa.MAX_TRANSFER_COUNT)
        k = int(max(min(x_room / enough, weight_rows, most), 1))
        k = depth if k >= depth else k - k % config.rows or k
        m = int(max(min(height, config.chunk_rows, x_room / k, sum_rows / 2), 1))
        m = -(-height // -(-height // m))
        wanted = max(-(-_TILE_CYCLES * config.rows // (max(m, config.rows) * k)), 2)
        groups = min(weight_rows / k, sum_rows / m, wanted) if k == depth else 1
        return m, max(int(groups), 1) * config.cols, k

    def _chunks(self, sums: View) -> dict[str, int]:
        (height, width), cols = sums.array.shape, self._config.cols
        return {"groups": -(-width // cols), "last_cols": (width - 1) % cols + 1, "inner": height}

    def _push(self, weights: Tile) -> Step:
        (depth, width), cols = weights.shape, self._config.cols
        op = isa.PushWeights(
            address=weights.start,
            groups=-(-width // cols),
            group_stride=cols * weights.itemsize,
            rows=depth,
            row_stride=weights.strides[0],
        )
        return Step(op, reads=(weights.span,))

    def _matmul(self, kernel: Product, x: Tile, **fields: int) -> Step:
        depth, rows = x.shape[1], self._config.rows
        op = isa.Matmul(
            address=x.start,
            row_bytes=x.span.length,
            passes=-(-depth // rows),
            pass_stride=rows * x.itemsize,
            tile_rows=rows,
            last_rows=(depth - 1) % rows + 1,
            inner_stride=x.strides[0],
            format=TYPES[kernel.x.array.dtype.name],
            weight_format=TYPES[kernel.weights.array.dtype.name],
            **fields,
        )
        return Step(op, reads=(x.span,))


def _part_of(epilogue: Map, place: tuple, product: Storage, sums: View) -> Map:
    value = epilogue.source.value.with_loads(
        lambda view: Value("load", sums if view.storage is product else view[place])
    )
    source = Lazy(sums.array.shape, value)
    return dataclasses.replace(epilogue, source=source, target=epilogue.target[place])
