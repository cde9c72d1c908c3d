"""Moves tiles between the host's window and slots of scratch."""

import bisect
import dataclasses
import itertools
from collections.abc import Generator, Iterator

from tpugen.compiler.emit.steps import Region, Step, regions
from tpugen.compiler.kernels import Space, View
from tpugen.spec import isa
from tpugen.spec.far import FAR
from tpugen.spec.ranges import pieces


def transfer(kind: type[isa.Transfer], host: Region, address: int) -> Iterator[Step]:
    most = isa.MAX_TRANSFER_COUNT
    cuts = pieces(range(host.planes), most if host.rows <= most else 1)
    for planes, rows in itertools.product(cuts, pieces(range(host.rows), most)):
        start = host.start + planes.start * host.plane_stride + rows.start * host.row_stride
        part = dataclasses.replace(host, start=start, rows=len(rows), planes=len(planes))
        instruction = kind(
            host=start,
            address=address,
            length=part.length,
            rows=part.rows,
            row_stride=part.row_stride,
            planes=part.planes,
            plane_stride=part.plane_stride,
        )
        local = Region(False, address, part.nbytes)
        source, target = (part, local) if kind is isa.ReadHost else (local, part)
        yield Step(instruction, (source,), (target,))
        address += part.nbytes


def transfers(kind: type[isa.Transfer], view: View, address: int) -> Iterator[Step]:
    """Yields the steps that move a view, whose elements follow each other from `address`.

    That address is in the unified buffer.
    """
    for region in regions(view):
        yield from transfer(kind, region, address)
        address += region.nbytes


def local_copy(view: View, address: int) -> View:
    """Returns the view of the copy that `transfers` makes at `address` in the buffer."""
    copy = View.fresh(view.buffer.name, view.dtype, view.shape)
    copy.buffer.space, copy.buffer.address = Space.UNIFIED, address
    return copy


class Slots:
    """Cuts scratch into two or more slots, so that some fill or empty while another is in use.

    The slots are taken in turn, from the first after `used_to`, where those of the kernel before
    ended.
    """

    def __init__(self, scratch: range, size: int = 0, used_to: int = 0) -> None:
        self.size, self.used_to, self._scratch = size or len(scratch) // 2, used_to, scratch
        self._held: tuple[View, View] | None = None

    @property
    def count(self) -> int:
        return len(self._scratch) // (self.size or 1)

    def take(self) -> int:
        starts = range(self._scratch.start, self._scratch.stop - self.size + 1, self.size or 1)
        start = starts[bisect.bisect_left(starts, self.used_to) % len(starts)]
        self.used_to = start + self.size
        return start

    def stage(self, tile: View) -> View:
        """Returns where a tile is to be in the buffer, which is a new slot if it is on the host."""
        return local_copy(tile, self.take()) if tile.on_host else tile

    def fetch(self, tile: View) -> Generator[Step, None, View]:
        """Yields any steps that bring a tile into the buffer, and returns where it then is."""
        if not tile.on_host:
            return tile
        if not self._held or self._held[0] != tile:
            self._held = tile, self.stage(tile)
            yield from transfers(isa.ReadHost, tile, self._held[1].start)
        return self._held[1]


def store(tile: View, staged: View) -> Iterator[Step]:
    """Yields any steps that take a tile to the host, once it is made where `Slots.stage` said."""
    if tile.on_host:
        yield from transfers(isa.WriteHost, tile, staged.start)


def within_reach(instructions: list[isa.Instruction], *, has_far: bool) -> list[isa.Instruction]:
    """Returns a sketch's instructions with their addresses cut down to fit their fields.

    A sketch's memory may be of any size, and only the low bits of an address affect its time. What
    lies past the window's addresses is in weight memory only if the program `has_far` ones.
    """

    def cut(op: isa.Transfer) -> isa.Transfer:
        host = op.host % FAR + FAR * (has_far and op.host >= FAR)
        strides = {name: getattr(op, name) % FAR for name in ("row_stride", "plane_stride")}
        fits = max(op.host, op.row_stride, op.plane_stride) < FAR
        return op if fits else dataclasses.replace(op, host=host, **strides)

    return [cut(op) if isinstance(op, isa.Transfer) else op for op in instructions]
