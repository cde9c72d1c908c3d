"""Models MATMUL's passes: what each reads from the buffer, and what it adds to a chunk's sums."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tpugen.golden import floats
from tpugen.golden.arithmetic import Integers, wrap
from tpugen.golden.sparse import Bytes
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.formats import Format
from tpugen.spec.windows import Tile

Pop = Callable[[int, int], Bytes]  # takes so many rows of weights, each of so many bytes


class Passes:
    """Runs the passes of one MATMUL. Each group takes them all, with tiles of its own."""

    def __init__(self, op: isa.Matmul, buffer: Bytes, config: Config) -> None:
        self._op, self._buffer, self._config, self._tiles = op, buffer, config, op.tiles
        self.weight_rows = sum(tile.rows for tile in self._tiles)
        outputs = np.indices((op.images, op.outer, op.inner))
        self._image, self._outer, self._inner = outputs.reshape(3, -1, 1)

    def add_integers(self, sums: NDArray[np.int32], channel: int, pop: Pop) -> None:
        op = self._op
        for number, tile in enumerate(self._tiles):
            line, step = divmod(number, op.passes)
            weights = self._popped(pop, 1, tile.rows)[0].astype(np.int64)
            along = step * op.pass_stride + self._inner * op.inner_stride
            across = line * op.line_stride + self._outer * op.outer_stride
            if op.depthwise:
                result = (self._windows(tile, along, across, channel) * weights).sum(axis=1)
            else:
                result = self._read(along, across, 0, tile.rows) @ weights
            if number or op.accumulate:
                result = np.maximum(sums, result) if op.maximum else sums + result
            sums[:] = wrap(result)

    def add_floats(self, sums: NDArray[np.float32], pop: Pop) -> None:
        op, format = self._op, Format(self._op.weight_format)
        total = sums if op.accumulate else np.full_like(sums, -0.0)
        for x in self._float_vectors:
            tiles = self._popped(pop, len(x), x.shape[-1], format.itemsize)
            total = floats.add_passes(total, x, floats.widen(tiles, format))
        sums[:] = total

    @functools.cached_property
    def _float_vectors(self) -> list[NDArray[np.float32]]:
        """Returns the inputs of each run of passes of one size, as [pass, output, row].

        All groups read the same inputs.
        """
        op, format, vectors = self._op, Format(self._op.format), []
        runs = [(range(op.passes - 1), op.tile_rows), ([op.passes - 1], op.last_rows)]
        for line, (steps, rows) in itertools.product(range(op.lines), runs[op.passes == 1 :]):
            along = np.reshape(steps, (-1, 1, 1)) * op.pass_stride + self._inner * op.inner_stride
            across = line * op.line_stride + self._outer * op.outer_stride
            x = self._read(along, across, 0, rows * format.itemsize).astype(np.int8)
            vectors.append(floats.widen(x, format))
        return vectors

    def _popped(self, pop: Pop, count: int, rows: int, itemsize: int = 1) -> Bytes:
        """Pops `count` tiles from the weight FIFO, each with `rows` rows of bytes."""
        tiles = pop(count * self._op.fifo_rows(Tile(1, rows)), itemsize)
        width = tiles.shape[1]
        if self._op.packed:
            tiles = np.hstack([tiles << 4 >> 4, tiles >> 4])
        return tiles.reshape(count, -1, width)[:, :rows]

    def _windows(self, tile: Tile, along: Integers, across: Integers, channel: int) -> Integers:
        """Returns a depthwise pass's inputs, by output, tap and channel.

        The taps of a tile's last line come first.
        """
        op, cols, lines = self._op, self._config.cols, []
        tap = np.arange(tile.width).reshape(-1, 1, 1)
        position = along + tap * op.inner_stride
        is_after = self._inner + tap >= op.inner + tile.width - 1 - tile.after
        for back in range(tile.lines):
            # With a `fold`, a line is the end of one read and the start of the next line's.
            reads, start = divmod(-back * (cols >> tile.fold), cols)
            line = tile.warm_up + reads
            places = (across + (line + n) * op.outer_stride for n in range(1 + bool(start)))
            parts = [self._read(position, place, channel, cols) for place in places]
            samples = np.concatenate(parts, axis=-1)[..., start : start + cols]
            lines.append(np.where((self._outer + line < tile.above) | is_after, op.pad, samples))
        return np.concatenate(lines).swapaxes(0, 1)

    def _read(self, along: Integers, across: Integers, channel: int, width: int) -> Integers:
        """Reads `width` consecutive bytes at each position, with `pad` outside the image."""
        op, bits = self._op, isa.coordinate_bits(self._config)
        dx, dy = (across, along) if op.vertical else (along, across)
        x = wrap(op.x + channel + dx, bits) + np.arange(width)
        y = wrap(op.y + dy, bits)
        inside = (x >= 0) & (x < op.row_bytes) & (y >= 0) & (y <= op.last_row)
        data = self._buffer.take(op.address + self._image * op.image_stride + y + x, mode="clip")
        return np.where(inside, data, op.pad).astype(np.int64)
