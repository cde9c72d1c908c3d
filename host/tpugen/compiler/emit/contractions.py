"""Writes a contraction's instructions, tile by tile."""

import itertools
import math
from collections import Counter
from collections.abc import Generator, Iterator
from fractions import Fraction

import numpy as np

from tpugen.compiler.emit.epilogues import activate, load_table, part_of
from tpugen.compiler.emit.geometry import geometry
from tpugen.compiler.emit.maps import VectorProgram
from tpugen.compiler.emit.steps import Region, Step, regions, repeated, span
from tpugen.compiler.emit.transfers import Slots, local_copy, store
from tpugen.compiler.emit.weights import WeightMemory
from tpugen.compiler.graph.ir import Array
from tpugen.compiler.kernels import Box, Contraction, View
from tpugen.compiler.kernels.contractions import Addend
from tpugen.compiler.plan.ranking import tile_pace
from tpugen.compiler.plan.sampling import EVERY_LAP, SLOWLY_SETTLED, SOON_SETTLED
from tpugen.compiler.plan.tiling import Tile, Tiling, staged_shapes, tile_walk, tiles
from tpugen.compiler.plan.walks import Walk, walk_of
from tpugen.spec import depths, isa
from tpugen.spec.config import Config
from tpugen.spec.formats import TYPES, Format
from tpugen.spec.ranges import overlap

Index = tuple[int | range, ...]  # in the batch; a range has the images of one chunk


class TiledContraction:
    """Makes the steps of a contraction in one tiling.

    Whatever lives on the host passes through slots of its own. `used_to` says where each kind of
    slot last ended, and is brought up to date. `cached` is the share of the weights that CMEM has.
    """

    def __init__(
        self,
        kernel: Contraction,
        tiling: Tiling,
        scratch: range,
        memories: tuple[WeightMemory, VectorProgram],
        used_to: Counter[str],
        config: Config,
        sketch: bool,
        cached: Fraction,
    ) -> None:
        self._kernel, self._tiling, self._scratch, self._config = kernel, tiling, scratch, config
        (self._weights, self._vector), self._sketch, self._cached = memories, sketch, cached
        # All of a chunk's MATMULs must fill its rows in the same order.
        self._vertical = tile_walk(kernel, tiling, config).vertical
        sizes = {role: math.prod(shape) for role, shape in staged_shapes(kernel, tiling).items()}
        self._slots, self._used_to = _slots(scratch, Counter(sizes), used_to), used_to

    def steps(self) -> Iterator[Step]:
        kernel = self._kernel
        if kernel.table:
            self._vector.table = kernel.table
            yield from load_table(kernel.table, self._scratch)
        for tile in tiles(kernel, self._tiling, self._config.cols, *self._pace()):
            yield from repeated(self._tile(tile), tile.times)
        for role, slots in self._slots.items():
            self._used_to[role] = slots.used_to

    def _pace(self) -> tuple[float, float]:
        """Returns the cycles of a tile, and the cycles after which a sample of tiles is typical."""
        if not self._sketch:
            return 1, EVERY_LAP
        pace = tile_pace(self._kernel, self._tiling, self._config)
        if pace.moving + 2 * self._config.host_latency < pace.cycles / 2:
            return pace.cycles, max(SOON_SETTLED, 2 * pace.ends)
        widest = max(self._slots.values(), key=lambda slots: slots.size)
        ahead = min(widest.count, depths.WAITING_INSTRUCTIONS) * pace.cycles / pace.slices
        return pace.cycles, max(SLOWLY_SETTLED, 2 * ahead)

    def _tile(self, tile: Tile) -> Iterator[Step]:
        kernel, slots, index, outputs = self._kernel, self._slots, tile.index, tile.outputs
        place: tuple[int | range, ...] = (*index, *outputs)
        residual = None
        if kernel.residual:
            residual = yield from slots["residual"].fetch(kernel.residual.image[place])
        parts = [
            (taps, addend, times)
            for taps, times in tile.taps
            for addend in kernel.addends(kernel.weights_of(index)[*taps, outputs.cs], outputs.cs)
        ]
        for number, (taps, addend, times) in enumerate(parts, 1):
            ends = {"accumulate": int(number > 1), "keep": int(number < len(parts))}
            yield from repeated(self._multiply(index, outputs, taps, addend, ends), times)

        home = kernel.target[place]
        if kernel.epilogue:
            sums = local_copy(home, slots["target"].take())
        else:
            sums = slots["target"].stage(home)
        yield activate(kernel, sums, residual, self._vertical, self._groups(outputs))
        if kernel.epilogue:
            after = part_of(kernel.epilogue, place, home.buffer, sums)
            yield from itertools.chain.from_iterable(self._vector.tiles(after, slots["epilogue"]))
        else:
            yield from store(home, sums)

    def _multiply(
        self, index: Index, outputs: Box, taps: Box, addend: Addend, ends: dict[str, int]
    ) -> Iterator[Step]:
        kernel = self._kernel
        walk = walk_of(kernel, outputs.shape, taps.shape, self._config, self._vertical)
        reach, image = kernel.reach(outputs, taps), Box.of(kernel.source.shape)
        inside = Box(overlap(reach.ys, image.ys), overlap(reach.xs, image.xs), reach.cs)
        where, reads = {}, tuple[Region, ...]()
        if inside.size and addend.level is None:  # otherwise the image is empty, and all is padding
            view = yield from self._slots["source"].fetch(kernel.source[*index, *inside])
            where, reads = geometry(kernel, walk, view, inside, reach), tuple(regions(view))
        parameters = np.zeros((0, len(outputs.cs)), np.int8)
        if not (ends["keep"] or kernel.is_float):  # the MATMUL that closes a chunk takes them first
            parameters = kernel.parameters(index, outputs.cs)
        same_scale = self._has_one_scale(parameters)
        if self._is_part_of_matrix(taps, outputs):
            yield Step(self._weights.part_of(kernel, taps.cs, outputs.cs))
        else:
            yield from self._feed(parameters, addend.weights, walk, same_scale)
        matmul = isa.Matmul(
            **self._groups(outputs),
            **where,
            **ends,
            pad=kernel.pad if addend.level is None else addend.level,
            lines=walk.across.count,
            passes=walk.along.count,
            tile_rows=walk.along.size,
            last_rows=walk.along.last,
            tile_lines=walk.across.size,
            last_lines=walk.across.last,
            images=math.prod(len(part) for part in index if isinstance(part, range)),
            outer=walk.outer,
            inner=walk.inner,
            fold=walk.fold,
            same_scale=int(same_scale),
            depthwise=int(kernel.depthwise),
            vertical=int(walk.vertical),
            maximum=int(kernel.maximum),
            packed=int(walk.packed),
            format=TYPES[kernel.source.dtype],
            weight_format=TYPES[kernel.weights.dtype] if kernel.is_float else Format.INT8,
        )
        yield Step(matmul, reads)

    def _is_part_of_matrix(self, taps: Box, outputs: Box) -> bool:
        kernel, config = self._kernel, self._config
        is_matrix = kernel.weights.shape[:-2] == (1, 1) and not (kernel.is_pushed or self._cached)
        is_aligned = not (taps.cs.start % config.rows or outputs.cs.start % config.cols)
        return kernel.is_float and is_matrix and is_aligned

    def _has_one_scale(self, parameters: Array) -> bool:
        """Returns whether there are several groups, and all have the scales of the first."""
        scales, cols = parameters[isa.BIAS_ROWS :], self._config.cols
        return scales[:, cols:].size > 0 and np.array_equal(scales[:, cols:], scales[:, :-cols])

    def _feed(
        self, parameters: Array, weights: View | Array, walk: Walk, same_scale: bool
    ) -> Iterator[Step]:
        """Fills the weight FIFO."""
        if isinstance(weights, View):
            push = yield from self._push(weights, walk)
            if len(parameters):
                yield from map(Step, self._weights.stream(parameters, self._cached))
            yield push
            return
        yield from map(
            Step, self._weights.stream(parameters, self._cached, (walk, weights), same_scale)
        )

    def _push(self, weights: View, walk: Walk) -> Generator[Step, None, Step]:
        """Fetches computed weights, and returns the step that pushes them into the weight FIFO.

        That step's outer loop takes the window's lines, or if there is only one line, the groups.
        """
        view = yield from self._slots["weights"].fetch(weights)
        lines = view.through(lambda w: w.swapaxes(0, 1)) if walk.vertical else view
        lines, cols = lines.reshaped(walk.across.count, walk.along.taps, -1), self._config.cols
        groups = -(-lines.shape[2] // cols)
        push = isa.PushWeights(
            address=lines.start,
            groups=walk.across.count * groups,
            group_stride=lines.strides[0] if groups == 1 else cols * lines.itemsize,
            rows=walk.along.taps,
            row_stride=lines.strides[1],
        )
        return Step(push, reads=(span(view),))

    def _groups(self, outputs: Box) -> dict[str, int]:
        more, last = divmod(len(outputs.cs) - 1, self._config.cols)
        return {"groups": more + 1, "last_cols": last + 1}


def _slots(scratch: range, sizes: Counter[str], used_to: Counter[str]) -> dict[str, Slots]:
    """Shares the scratch space out as slots for each role.

    Loads take the low half and stores the high, so that neither waits for another kernel's.
    """
    slots, half, spare = {}, len(scratch) // 2, len(scratch) - 2 * sizes.total()
    for role in ("source", "residual", "weights", "epilogue", "target"):
        room = 2 * sizes[role]
        if room and role in ("source", "target"):
            more = min(max(half - room, 0), spare)
            room, spare = room + more, spare - more
        own = scratch[len(scratch) - room :] if role == "target" else scratch[:room]
        slots[role], scratch = Slots(own, sizes[role], used_to[role]), scratch[room:]
    return slots
