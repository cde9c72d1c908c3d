"""Turns a transposition into TRANSPOSE instructions, and the transfers around them."""

import math
from collections.abc import Iterator

from tpugen.compiler.emit.steps import Step, repeated, span
from tpugen.compiler.emit.transfers import Slots, store
from tpugen.compiler.kernels import Axis, Transposition, View
from tpugen.compiler.kernels.views import merged, shared_axes
from tpugen.compiler.plan.nests import Nest
from tpugen.spec import isa
from tpugen.spec.ranges import pieces
from tpugen.spec.vector import MAX_COUNT

_TILE_BYTES = 8192  # at most; the first load and the last store overlap with nothing


def transposition_tiles(
    kernel: Transposition, scratch: range, sketch: bool
) -> Iterator[list[Step]]:
    views = [kernel.source, kernel.target]
    staged = sum(view.on_host for view in views)
    shares = list(pieces(scratch, len(scratch) // 2)) if staged > 1 else [scratch] * 2
    loads, stores = map(Slots, shares[:2])
    nest = _nest(views, min(loads.size, _TILE_BYTES) if staged else _TILE_BYTES)
    for (source, target), times in nest.tiles(views, kernel.source.size / 4, sketch):
        yield list(repeated(_tile(source, target, loads, stores), times))


def _nest(views: list[View], room: int) -> Nest:
    """Returns the loops of a transposition, in tiles of at most `room` bytes.

    They take the planes, then the axis along which the target runs, then that of the source.
    """
    axes, size = merged(shared_axes(views)), views[0].itemsize
    rows = axes.pop()
    width = axes.pop(next(n for n, axis in enumerate(axes) if axis.strides[0] == size))
    *outer, planes = sorted(axes) or [Axis(1, (0, 0))]
    tile = [min(axis.size, MAX_COUNT) for axis in (planes, rows, width)]
    while math.prod(tile) * size > room:
        loop = 0 if tile[0] > 1 else 1 if tile[1] >= tile[2] else 2
        tile[loop] = 1 << (tile[loop] - 1).bit_length() - 1
    return Nest(tuple(outer), (planes, rows, width), tuple(tile))


def _tile(source: View, target: View, loads: Slots, stores: Slots) -> Iterator[Step]:
    source, home = (yield from loads.fetch(source)), target.through(lambda x: x.swapaxes(1, 2))
    target = stores.stage(home)
    planes, rows, width = source.shape
    op = isa.Transpose(
        words=int(source.itemsize == 4),
        planes=planes,
        rows=rows,
        width=width,
        source=source.start,
        source_plane=source.strides[0],
        source_stride=source.strides[1],
        target=target.start,
        target_plane=target.strides[0],
        target_stride=target.strides[1],
    )
    yield Step(op, (span(source),), (span(target),))
    yield from store(home, target)
