"""The vector unit, a bundle at a time."""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tpugen.golden import floats
from tpugen.golden.arithmetic import Integers
from tpugen.golden.floats import Floats
from tpugen.golden.slots import logic, special
from tpugen.spec import isa, vector
from tpugen.spec.config import Config
from tpugen.spec.formats import SIGN, Format
from tpugen.spec.vector import Access, Logic, Special

Span = Callable[[Integers, int], Integers]  # the addresses of runs of bytes, once they are checked


class VectorUnit:
    """Its bundles and streams stay from run to run."""

    def __init__(self, config: Config, buffer: NDArray[np.int8], span: Span) -> None:
        self.bundles = [isa.SetBundle()] * vector.BUNDLES
        self.streams = [isa.SetStream()] * vector.STREAMS
        self._lanes, self._buffer, self._span = config.vector_lanes, buffer, span
        self._registers = [self._filled(0)] * vector.REGISTERS
        self._late: dict[int, Floats] = {}  # the slow results of the bundle before

    def run(self, op: isa.Vector, table: Integers) -> None:
        order = [(n, 0) for n in range(op.loop_first)]
        loop = range(op.loop_first, op.loop_last + 1)
        order += [(n, step) for step in range(op.steps) for n in loop]
        order += [(n, 0) for n in range(op.loop_last + 1, op.last + 1)]
        tops, lefts = range(0, op.rows, vector.SUBLANES), range(0, op.width, self._lanes)
        for top, left in itertools.product(tops, lefts):
            rows = np.arange(top, min(top + vector.SUBLANES, op.rows))[:, None]
            columns = range(left, min(left + self._lanes, op.width))
            for number, step in order:
                self._execute(self.bundles[number], rows, columns, step, table)

    def _filled(self, bits: int) -> Floats:
        return np.full((vector.SUBLANES, self._lanes), bits, np.uint32).view(np.float32)

    def _execute(
        self, op: isa.SetBundle, rows: Integers, columns: range, step: int, table: Integers
    ) -> None:
        read, results, late = self._registers, self._late, {}
        read[vector.IMMEDIATE] = self._filled(op.immediate)
        if op.add_to:
            b = (read[op.add_b].view(np.uint32) ^ SIGN * op.subtract).view(np.float32)
            results[op.add_to] = floats.add(read[op.add_a], b)
        if op.multiply_to:
            results[op.multiply_to] = floats.multiply(read[op.multiply_a], read[op.multiply_b])
        if op.logic_to:
            a, b, c = (read[n] for n in (op.logic_a, op.logic_b, op.logic_c))
            results[op.logic_to] = logic(Logic(op.logic), a, b, c, table)
        if op.access != Access.NONE:
            stream, block = self.streams[op.stream], np.s_[: len(rows), : len(columns)]
            format, count = Format(stream.format), 1 if stream.broadcast else len(columns)
            starts = stream.address + rows * stream.row_stride + step * stream.step_stride
            starts += 0 if stream.broadcast else columns.start * format.itemsize
            addresses = self._span(starts, count * format.itemsize)
            if op.access == Access.STORE:
                stored, saturate = read[op.data][: len(rows), :count], bool(stream.saturate)
                self._buffer[addresses] = floats.narrow(stored, format, saturate=saturate)
            else:
                late[op.data] = self._filled(0)
                late[op.data][block] = _loaded(self._buffer[addresses], format)
        if op.special_to:
            late[op.special_to] = special(Special(op.special), read[op.special_a], read[op.logic_c])
        for register, values in results.items():
            read[register] = values
        self._late = late


def _loaded(data: NDArray[np.int8], format: Format) -> Floats:
    if format in (Format.INT8, Format.INT16):
        return np.ascontiguousarray(data).view(format.dtype).astype(np.int32).view(np.float32)
    return floats.widen(data, format)
