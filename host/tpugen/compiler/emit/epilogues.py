"""Emits what becomes of a contraction's sums: the activation unit's work, and then a map's."""

import dataclasses
from collections.abc import Iterator

from tpugen.compiler.emit.steps import Step, regions, span
from tpugen.compiler.emit.transfers import local_copy, transfers
from tpugen.compiler.kernels import Buffer, Contraction, Map, View
from tpugen.spec import isa
from tpugen.spec.ranges import pieces


def load_table(table: View, scratch: range) -> Iterator[Step]:
    for entries in pieces(range(table.size), len(scratch) // table.itemsize):
        # At the far end of the scratch space, it is least in the way of the first tile.
        part = table[entries,]
        local = local_copy(part, scratch.stop - part.nbytes)
        yield from transfers(isa.ReadHost, part, local.start)
        load = isa.LoadTable(address=local.start, first=entries.start, entries=len(entries))
        yield Step(load, reads=(span(local),))


def activate(
    kernel: Contraction, target: View, residual: View | None, vertical: bool, groups: dict[str, int]
) -> Step:
    """Returns the ACTIVATE for one tile, whose `target` and `residual` are in the buffer."""
    outer, inner = (1, 0) if vertical else (0, 1)
    target, residual = _stacked(target), residual and _stacked(residual)
    op = isa.Activate(
        **groups,
        **vars(kernel.clamp),
        mode=kernel.mode,
        address=target.start,
        outer=target.shape[outer],
        outer_stride=target.strides[outer],
        inner=target.shape[inner],
        inner_stride=target.strides[inner],
    )
    if not residual or not (adding := kernel.residual):
        return Step(op, writes=tuple(regions(target)))
    op = dataclasses.replace(
        op,
        **{f"add_{name}": value for name, value in vars(adding.clamp).items()},
        add_multiplier=adding.multiplier,
        add_shift=adding.shift,
        residual=residual.start,
        residual_outer_stride=residual.strides[outer],
        residual_inner_stride=residual.strides[inner],
    )
    return Step(op, tuple(regions(residual)), tuple(regions(target)))


def _stacked(images: View) -> View:
    return images.reshaped(-1, *images.shape[-2:]) if len(images.shape) > 3 else images


def part_of(epilogue: Map, place: tuple[int | range, ...], product: Buffer, sums: View) -> Map:
    """Returns the epilogue of one tile, which is at `place` in `product` and has these `sums`."""
    return epilogue.with_views(lambda view: sums if view.buffer is product else view[place])
