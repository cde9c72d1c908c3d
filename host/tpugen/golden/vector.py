"""Models the vector unit, a bundle at a time."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tpugen.golden import floats
from tpugen.golden.arithmetic import Integers
from tpugen.golden.floats import Floats
from tpugen.golden.slots import logic, special
from tpugen.spec import isa, vector
from tpugen.spec.config import Config
from tpugen.spec.formats import SIGN, Format
from tpugen.spec.ranges import overlap, pieces
from tpugen.spec.vector import Access, Logic, Special

Span = Callable[[Integers, int], Integers]  # the addresses of runs of bytes, once they are checked


class _Reach(NamedTuple):
    """Describes the bytes that a stream reaches.

    `loops` has the stride and the count of the stream's rows, columns and steps.
    """

    span: range
    size: int
    loops: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, stream: isa.SetStream, op: isa.Vector) -> "_Reach":
        size = Format(stream.format).itemsize
        steps = stream.step_stride, op.steps if stream.step_stride else 1
        loops = (stream.row_stride, op.rows), (0 if stream.broadcast else size, op.width), steps
        reaches = [stride * (count - 1) for stride, count in loops]
        start = stream.address + sum(min(reach, 0) for reach in reaches)
        return cls(range(start, start + sum(map(abs, reaches)) + size), size, loops)

    @property
    def is_one_to_one(self) -> bool:
        covered = self.size
        for stride, count in sorted((abs(s), count) for s, count in self.loops if count > 1):
            if stride < covered:
                return False
            covered += stride * (count - 1)
        return True


class VectorUnit:
    """Runs VECTOR instructions. Its bundles and streams stay from run to run."""

    def __init__(self, config: Config, buffer: NDArray[np.int8], span: Span) -> None:
        self.bundles = [isa.SetBundle()] * vector.BUNDLES
        self.streams = [isa.SetStream()] * vector.STREAMS
        self._lanes, self._buffer, self._span = config.vector_lanes, buffer, span
        self._registers: list[Floats] = []
        self._late: dict[int, Floats] = {}  # the slow results of the bundle before

    def run(self, op: isa.Vector, table: Integers) -> None:
        order = [(n, 0) for n in range(op.loop_first)]
        loop = range(op.loop_first, op.loop_last + 1)
        order += [(n, step) for step in range(op.steps) for n in loop]
        order += [(n, 0) for n in range(op.loop_last + 1, op.last + 1)]
        # No register outlives a block, so blocks that share no bytes can be taken as one.
        height, width = (
            (op.rows, op.width) if self._are_apart(op) else (vector.SUBLANES, self._lanes)
        )
        for rows, columns in itertools.product(
            pieces(range(op.rows), height), pieces(range(op.width), width)
        ):
            self._registers = [np.zeros((len(rows), len(columns)), np.float32)] * vector.REGISTERS
            self._late, down = {}, np.array(rows)[:, None]
            for number, step in order:
                self._execute(self.bundles[number], down, columns, step, table)

    def _are_apart(self, op: isa.Vector) -> bool:
        """Returns whether each stored byte belongs to one element, in all streams that reach it."""
        bundles = [bundle for bundle in self.bundles[: op.last + 1] if bundle.access != Access.NONE]
        used = {bundle.stream: _Reach.of(self.streams[bundle.stream], op) for bundle in bundles}
        stored = (used[bundle.stream] for bundle in bundles if bundle.access == Access.STORE)
        return all(
            own.is_one_to_one
            and all(other == own or not overlap(own.span, other.span) for other in used.values())
            for own in stored
        )

    def _execute(
        self, op: isa.SetBundle, rows: Integers, columns: range, step: int, table: Integers
    ) -> None:
        read, results, late = self._registers, self._late, {}
        read[vector.IMMEDIATE] = np.full(read[0].shape, op.immediate, np.uint32).view(np.float32)
        if op.add_to:
            b = (read[op.add_b].view(np.uint32) ^ SIGN * op.subtract).view(np.float32)
            results[op.add_to] = floats.add(read[op.add_a], b)
        if op.multiply_to:
            results[op.multiply_to] = floats.multiply(read[op.multiply_a], read[op.multiply_b])
        if op.logic_to:
            a, b, c = (read[n] for n in (op.logic_a, op.logic_b, op.logic_c))
            results[op.logic_to] = logic(Logic(op.logic), a, b, c, table)
        if op.access != Access.NONE:
            stream = self.streams[op.stream]
            format, count = Format(stream.format), 1 if stream.broadcast else len(columns)
            starts = stream.address + rows * stream.row_stride + step * stream.step_stride
            starts += 0 if stream.broadcast else columns.start * format.itemsize
            addresses = self._span(starts, count * format.itemsize)
            if op.access == Access.STORE:
                stored, saturate = read[op.data][:, :count], bool(stream.saturate)
                self._buffer[addresses] = floats.narrow(stored, format, saturate=saturate)
            else:
                loaded = _loaded(self._buffer[addresses], format)
                late[op.data] = loaded.repeat(len(columns) // count, axis=1)
        if op.special_to:
            late[op.special_to] = special(Special(op.special), read[op.special_a], read[op.logic_c])
        for register, values in results.items():
            read[register] = values
        self._late = late


def _loaded(data: NDArray[np.int8], format: Format) -> Floats:
    if format in (Format.INT8, Format.INT16):
        return np.ascontiguousarray(data).view(format.dtype).astype(np.int32).view(np.float32)
    return floats.widen(data, format)
