"""Boxes of elements, and the slots of scratch through which those in the window pass."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tpugen.compiler.floats.kernels import View
from tpugen.compiler.regions import Region
from tpugen.compiler.schedule import transfer
from tpugen.compiler.tokens import Step
from tpugen.spec import isa


@dataclass(frozen=True)
class Tile:
    """Of at most three axes. `start` is the byte of its first element."""

    on_host: bool
    start: int
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, view: View) -> "Tile":
        array, storage = view.array, view.storage
        start = storage.address + view.offset
        return cls(storage.on_host, start, array.itemsize, array.shape, view.strides)

    @property
    def _axes(self) -> list[int]:
        """Those that it moves along, from the outermost in."""
        moving = (n for n, size in enumerate(self.shape) if size > 1 and self.strides[n])
        return sorted(moving, key=lambda axis: -abs(self.strides[axis]))

    @property
    def nbytes(self) -> int:
        """Of its copy."""
        return self.itemsize * math.prod(self.shape[axis] for axis in self._axes)

    @property
    def _lowest(self) -> int:
        return self.start + sum(min(self.strides[n], 0) * (self.shape[n] - 1) for n in self._axes)

    @property
    def span(self) -> Region:
        reach = sum(abs(self.strides[axis]) * (self.shape[axis] - 1) for axis in self._axes)
        return Region(self.on_host, self._lowest, reach + self.itemsize)

    def copy_at(self, address: int) -> "Tile":
        """In the buffer, with its elements in the same order and without gaps."""
        strides, size = [0] * len(self.shape), self.itemsize
        for axis in reversed(self._axes):
            strides[axis] = size if self.strides[axis] > 0 else -size
            size *= self.shape[axis]
        copy = Tile(False, 0, self.itemsize, self.shape, tuple(strides))
        return dataclasses.replace(copy, start=address - copy._lowest)

    def regions(self) -> Iterator[Region]:
        length, loops = self.itemsize, list[tuple[int, int]]()
        for axis in reversed(self._axes):
            count, stride = self.shape[axis], abs(self.strides[axis])
            if not loops and stride == length:
                length *= count
            else:
                loops.append((count, stride))
        rows, planes, (count, stride) = [*loops, (1, 0), (1, 0), (1, 0)][:3]
        for number in range(count):
            yield Region(True, self._lowest + number * stride, length, *rows, *planes)

    def transfers(self, kind: type[isa.Transfer], address: int) -> Iterator[Step]:
        for region in self.regions():
            yield from transfer(kind, region, address)
            address += region.nbytes


class Slots:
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
