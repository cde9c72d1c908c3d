"""Describes how a MATMUL walks a box of outputs and a box of taps, and what that costs."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tpugen.compiler.graph.ir import Array
from tpugen.compiler.kernels import Contraction, Shape
from tpugen.compiler.kernels.contractions import YX
from tpugen.spec import isa, windows
from tpugen.spec.config import Config


@dataclass(frozen=True)
class Cut:
    """Cuts one axis of the window into `count` tiles of `size` taps. The last has `last` taps.

    Each tile starts `step` taps after the one before, and takes taps that are `spacing` apart.
    """

    count: int
    size: int
    last: int
    step: int
    spacing: int = 1

    @classmethod
    def blocks(cls, taps: int, most: int) -> "Cut":
        count, size = -(-taps // most), min(taps, most)
        return cls(count, size, taps - (count - 1) * size, size)

    @classmethod
    def phases(cls, taps: int, stride: int) -> "Cut":
        """Returns a cut in which each tile has the taps that read the same inputs.

        A stride then skips no output.
        """
        return cls(min(taps, stride), -(-taps // stride), taps // stride or 1, 1, stride)

    @property
    def taps(self) -> int:
        return (self.count - 1) * self.size + self.last

    def tiles(self) -> Iterator[range]:
        for number in range(self.count):
            size = self.size if number < self.count - 1 else self.last
            yield range(number * self.step, number * self.step + size * self.spacing, self.spacing)


@dataclass(frozen=True)
class Walk:
    """Describes the order in which a MATMUL goes through its outputs and its taps.

    A line of outputs, and of the window, runs along x, or down y if it is `vertical`.
    """

    vertical: bool
    across: Cut
    along: Cut
    outer: int
    inner: int
    filters: bool = False  # a tile's rows are taps of a FIR filter, not one vector's bytes
    fold: int = 0  # MATMUL's: the window's lines are single pixels apart, within wide reads
    packed: bool = False  # MATMUL's: each row of weights holds two of a tile's

    @property
    def axes(self) -> YX:
        """Returns the image's axis that goes across the walk's lines, and that along them."""
        return (1, 0) if self.vertical else (0, 1)

    @property
    def encodable(self) -> bool:
        return self.across.count <= isa.MAX_LINES and self.along.count <= isa.MAX_PASSES

    @property
    def weight_rows(self) -> int:
        """Returns the rows that one group's weights take in memory."""
        along = self.along
        halves = (along.count - 1) * -(-along.size // 2) - (-along.last // 2)
        return self.across.taps * (halves if self.packed else along.taps)

    @property
    def warm_up(self) -> int:
        return windows.Tile(self.across.size, self.along.size, fold=self.fold).warm_up

    @property
    def reads(self) -> int:
        """Returns the number of reads for one group of one image, if no padding is skipped."""
        across, along = self.across, self.along
        if not self.filters:
            return across.count * along.count * self.outer * self.inner
        lines = across.count * (self.outer - 1) + across.taps
        lines = self.outer + self.warm_up if self.fold else lines
        return lines * (along.count * (self.inner - 1) + along.taps)

    def cycles(self, images: int = 1) -> int:
        """Returns the cycles for one group: its reads, or its rows of weights if those are more."""
        return max(images * self.reads, self.across.taps * self.along.taps + isa.PARAMETER_ROWS)

    def stream(self, weights: Array) -> Array:
        """Returns the rows of all the walk's tiles, from weights that are [y, x, input, output].

        Spare taps get zeros.
        """
        lines = weights.swapaxes(0, 1) if self.vertical else weights
        lines = lines.reshape(len(lines), -1, weights.shape[-1])
        cuts = (self.across, self.along)
        ends = (max(tile[-1] + 1 for tile in cut.tiles()) for cut in cuts)
        if any(spare := [end - size for end, size in zip(ends, lines.shape, strict=False)]):
            lines = np.pad(lines, [*((0, more) for more in spare), (0, 0)])
        if self.packed:
            return _in_nibbles(lines, self.along.size).reshape(self.weight_rows, -1)
        if self.across.size == 1 and self.along.spacing == 1:
            return lines.reshape(self.weight_rows, -1)
        tiles = ((ys[::-1], xs) for ys in self.across.tiles() for xs in self.along.tiles())
        return np.vstack([lines[np.ix_(*tile)].reshape(-1, lines.shape[2]) for tile in tiles])


def _in_nibbles(lines: Array, tile_rows: int) -> Array:
    """Packs two rows of four-bit weights into each row of bytes. Each tile starts a new row."""
    places = np.arange(lines.shape[1])
    firsts = places[places % tile_rows % 2 == 0]
    seconds = lines[:, np.minimum(firsts + 1, places[-1])]  # a tile ignores one beyond its last
    return lines[:, firsts] & 15 | seconds << 4


def walk_of(
    kernel: Contraction, outputs: Shape, taps: Shape, config: Config, vertical: bool | None = None
) -> Walk:
    """Returns the cheapest walk, in the direction that `vertical` gives unless it is None."""
    if kernel.depthwise:
        limits = windows.limits(config)
        if kernel.maximum:
            limits = (windows.Limit(1, 1, config.chunk_rows),)
        elif kernel.is_pushed:  # which brings the taps in their own order
            limits = tuple(limit for limit in limits if limit.lines == 1)
        pixels = kernel.fold * (kernel.fold == kernel.stride[1] and outputs[2] == config.cols)
        fold = next((n for n in range(windows.most_folds(config) + 1) if pixels == 1 << n), 0)
        sizes = outputs[:2], taps[:2]
        return _depthwise_walk(*sizes, kernel.stride, limits, not kernel.is_pushed, fold, vertical)
    # In NHWC a line of the window is one run of bytes, whatever the number of channels.
    length = taps[1] * taps[2]
    if config.whole_tiles and not (kernel.is_float or kernel.is_pushed):
        length += -length % config.rows
    cuts = Cut.blocks(taps[0], 1), Cut.blocks(length, config.rows)
    return Walk(False, *cuts, *outputs[:2], packed=kernel.is_packed)


@functools.lru_cache(maxsize=1 << 14)
def _depthwise_walk(
    outputs: YX,
    taps: YX,
    stride: YX,
    limits: tuple[windows.Limit, ...],
    reorders: bool,
    fold: int,
    vertical: bool | None,
) -> Walk:
    def cut(axis: int, most: int) -> Cut:
        if stride[axis] == 1 or outputs[axis] == 1:
            return Cut.blocks(taps[axis], most)
        in_phases = reorders and 0 < taps[axis] <= most * stride[axis]
        return Cut.phases(taps[axis], stride[axis]) if in_phases else Cut.blocks(taps[axis], 1)

    walks = []
    for along in (1, 0) if vertical is None else (int(not vertical),):
        outer, inner = outputs[1 - along], outputs[along]
        for lines, width, longest in limits:
            if inner <= longest:
                cuts = cut(1 - along, lines), cut(along, width)
                walks.append(Walk(not along, *cuts, outer, inner, filters=True))
                if fold and not along and 1 < taps[1] <= lines:
                    cuts = Cut.blocks(taps[1], lines), cut(along, width)
                    walks.append(Walk(True, *cuts, outer, inner, filters=True, fold=fold))
    return min(walks, key=lambda walk: (not walk.encodable, walk.cycles()))
