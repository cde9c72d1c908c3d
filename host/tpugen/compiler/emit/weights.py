"""Lays out the contents of weight memory."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from tpugen.compiler.graph.ir import Array
from tpugen.compiler.image.binary import Binary
from tpugen.compiler.image.entries import far_rows, packed, table_bytes
from tpugen.compiler.kernels import Contraction, View
from tpugen.compiler.plan.allocation import Allocation
from tpugen.compiler.plan.walks import Walk, walk_of
from tpugen.spec import cmem, isa
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.far import FAR
from tpugen.spec.registers import PROGRAM_ALIGNMENT

Tiles = tuple[Walk, Array]  # and the weights that it walks


class WeightMemory:
    """Collects tables, and streams of weights in the order that MATMUL takes them.

    Equal streams are stored once. The rows that CMEM is to hold come last, so that one instruction
    copies them all.
    """

    def __init__(self, config: Config, allocation: Allocation | None = None) -> None:
        self._config, self._allocation = config, allocation or Allocation({}, b"", 0)
        self._cached = self._allocation.cached
        self._rows: dict[object, list[range]] = {}
        self._matrices: dict[object, tuple[int, View]] = {}  # each view keeps its key its own
        self._outer, self._inner = bytearray(self._far_rows()), bytearray()

    def _far_rows(self) -> bytes:
        """Returns the rows that lie at far addresses, which come first in weight memory."""
        constants, size = self._allocation.far_constants, self._allocation.far_bytes
        return far_rows(constants.ljust(size, b"\0"), self._config) if size else b""

    def given_to(self, binaries: list[Binary]) -> list[Binary]:
        """Returns the binaries, each with the contents of weight memory.

        Binaries that use far addresses also run from weight memory, so their code follows the
        weights.
        """
        config, entries = self._config, list[int | None]()
        content = self._outer + self._inner
        for binary in binaries if self._allocation.far_bytes else ():
            used = len(content) // config.cols * config.far_row_bytes
            before, after = (bytes(-n % PROGRAM_ALIGNMENT) for n in (used, len(binary.code)))
            content += far_rows(before + binary.code + after, config)
            entries.append(FAR + used + len(before))
            if used + len(before + binary.code + after) > FAR:
                raise InputError(f"the model needs more than {FAR:,} bytes of weight memory")
        weights, pairs = bytes(content), itertools.zip_longest(binaries, entries)
        return [dataclasses.replace(each, weights=weights, entry=entry) for each, entry in pairs]

    def fill(self) -> list[isa.Instruction]:
        """Returns the instructions that fill CMEM at the start of the program."""
        first, rows = (len(part) // self._config.cols for part in (self._outer, self._inner))
        if not rows:
            return []
        return [
            isa.FillCmem(first=first, rows=rows, target=self._cached.rows.start - cmem.CMEM),
            isa.Sync(),
        ]

    def table(self, view: View) -> int:
        """Places a table, and returns its first row. A program may write to any but a constant."""
        buffer, entries, config = view.buffer, view.shape[0], self._config
        if buffer in self._cached.tables:
            return self._cached.tables[buffer]
        if buffer not in self._rows:
            size = table_bytes(entries, view.nbytes // entries, config)
            fits = buffer in self._cached.shares and size // config.cols <= self._room
            content = packed(view.array, config) if view.is_constant else bytes(size)
            # No program changes a constant, so equal ones can be one.
            key = (content, fits) if view.is_constant and self._allocation.far_bytes else buffer
            if key not in self._rows:
                self._append(key, content, size // config.cols * fits)
            self._rows[buffer] = self._rows[key]
            buffer.address = self._rows[buffer][0].start * config.cols
        return self._rows[buffer][0].start

    def stream(
        self,
        parameters: Array,
        cached: Fraction,
        tiles: Tiles | None = None,
        same_scale: bool = False,
    ) -> Iterator[isa.ReadWeights]:
        """Stores a stream of weights, and yields the instructions that read it.

        They bring all the rows of the first C columns, then those of the next. `cached` is the
        share of the rows that CMEM holds. With `same_scale`, only the first C columns keep the
        scales among their `parameters`.
        """
        rows = parameters
        if tiles:
            rows = tiles[0].stream(tiles[1])
            rows = np.vstack([parameters, rows]) if len(parameters) else rows
        cols, size = self._config.cols, rows.itemsize
        if spare := -rows.shape[1] % cols:
            rows = np.hstack([rows, np.zeros((len(rows), spare), rows.dtype)])
        groups = rows.reshape(len(rows), -1, cols).swapaxes(0, 1)
        scales = slice(isa.BIAS_ROWS, isa.PARAMETER_ROWS if same_scale else 0)
        stream = groups[0].tobytes() + np.delete(groups[1:], scales, axis=1).tobytes()
        if (key := (stream, size)) not in self._rows:
            count = min(math.floor(len(stream) // cols * cached), self._room)
            self._append(key, stream, count - count % size)
        for part in self._rows[key]:
            yield isa.ReadWeights(first=part.start, rows=len(part), wide=size - 1)

    def part_of(self, kernel: Contraction, rows: range, columns: range) -> isa.ReadWeights:
        """Returns the instruction that reads a part of a matrix of floats.

        The part is whole groups, or whole tiles of one group. The matrix is stored whole, so
        programs that cut it in different ways still share it.
        """

        def walk(depth: int) -> Walk:
            return walk_of(kernel, (1, 1, 1), (1, 1, depth), self._config)

        size, cols, whole = kernel.weights.itemsize, self._config.cols, walk(kernel.window.size)
        before = columns.start // cols * whole.weight_rows
        before += walk(rows.start).weight_rows if rows.start else 0
        return isa.ReadWeights(
            first=self._matrix(kernel.weights, whole) + before * size,
            rows=-(-len(columns) // cols) * walk(len(rows)).weight_rows * size,
            wide=size - 1,
        )

    def _matrix(self, weights: View, walk: Walk) -> int:
        """Stores a matrix unless it is there already, and returns its first row."""
        array = weights.array
        key = array.ctypes.data, array.shape, array.strides, array.dtype, walk
        if key not in self._matrices:
            (read,) = self.stream(np.zeros((0, 0)), Fraction(0), (walk, array))
            self._matrices[key] = read.first, weights
        return self._matrices[key][0]

    @property
    def _room(self) -> int:
        return len(self._cached.rows) - len(self._inner) // self._config.cols

    def _append(self, key: object, content: bytes, cached_rows: int) -> None:
        cols, self._rows[key] = self._config.cols, []
        inner, outer = np.split(np.frombuffer(content, np.uint8), [cached_rows * cols])
        for memory, base, part in (
            (self._inner, self._cached.rows.start, inner),
            (self._outer, 0, outer),
        ):
            if len(part):
                first = base + len(memory) // cols
                self._rows[key].append(range(first, first + len(part) // cols))
                memory += part.data


class BlankWeights(WeightMemory):
    """Gives instructions of the right lengths, and holds nothing, for a program that never runs."""

    def _far_rows(self) -> bytes:
        return b""

    def _matrix(self, weights: View, walk: Walk) -> int:
        return 0

    def fill(self) -> list[isa.Instruction]:
        return [isa.FillCmem(), isa.Sync()] if self._cached.shares else []

    def table(self, view: View) -> int:
        return cmem.CMEM * (
            view.buffer in self._cached.shares or view.buffer in self._cached.tables
        )

    def stream(
        self,
        parameters: Array,
        cached: Fraction,
        tiles: Tiles | None = None,
        same_scale: bool = False,
    ) -> Iterator[isa.ReadWeights]:
        rows, size = (tiles[0].weight_rows, tiles[1].itemsize) if tiles else (0, 1)
        groups = -(-parameters.shape[1] // self._config.cols)
        scales = (isa.PARAMETER_ROWS - isa.BIAS_ROWS) * (groups - 1) * same_scale
        count = groups * (len(parameters) + rows * size) - scales
        inner = count * cached.numerator // cached.denominator // size * size
        for first, own in ((cmem.CMEM, inner), (0, count - inner)):
            if own:
                yield isa.ReadWeights(first=first, rows=own, wide=size - 1)
