"""The vector unit, a bundle at a time."""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tpugen.golden import floats
from tpugen.golden.arithmetic import Integers
from tpugen.golden.floats import Floats, flushed
from tpugen.spec import isa, vector
from tpugen.spec.config import Config
from tpugen.spec.formats import SIGN, Format
from tpugen.spec.vector import POSITION_BITS, SEGMENT_BITS, TABLE_POINT, Access, Logic, Special

_PARABOLAS = np.array(vector.parabolas())
Span = Callable[[Integers, int], Integers]  # the addresses of runs of bytes, once they are checked


def logic(operation: Logic, a: Floats, b: Floats, c: Floats) -> Floats:
    """Those that choose or change a sign leave the other bits as they are."""
    x, y = flushed(a), flushed(b)
    match operation:
        case Logic.MOVE:
            return a
        case Logic.SELECT:
            return np.where(flushed(c) != 0, a, b)
        case Logic.COPY_SIGN:
            return np.copysign(a, b)
        case Logic.MINIMUM | Logic.MAXIMUM:
            first = (x < y) | (np.signbit(x) > np.signbit(y))  # so that −0 is below +0
            chosen = np.where(first == (operation == Logic.MINIMUM), x, y)
            return flushed(np.where(np.isnan(x) | np.isnan(y), np.nan, chosen))
    compare = {Logic.LESS: np.less, Logic.LESS_EQUAL: np.less_equal, Logic.EQUAL: np.equal}
    return compare[operation](x, y).astype(np.float32)


def special(function: Special, values: Floats) -> Floats:
    if function == Special.TO_INT:
        return floats.to_int(values).view(np.float32)
    if function == Special.TO_FLOAT:
        return values.view(np.int32).astype(np.float32)
    x = flushed(values).astype(float)
    ordinary = np.isfinite(x) & (x != 0)
    half, exponent = np.frexp(np.where(ordinary, np.abs(x), 1))
    fraction, exponent = ((2 * half - 1) * 2**POSITION_BITS).astype(np.int64), exponent - 1
    with np.errstate(all="ignore"):
        if function == Special.EXP2:
            ordinary, edges = np.abs(x) < 128, np.where(x < 0, 0, x * np.inf)
            fixed = (np.where(ordinary, x, 0) * 2**POSITION_BITS).astype(np.int64)
            whole, fraction = np.divmod(fixed, 1 << POSITION_BITS)
            result = np.ldexp(_parabola(function, fraction), whole)
        elif function == Special.LOG2:
            ordinary, edges = ordinary & (x > 0), np.log2(x)
            result = _parabola(function, fraction) + exponent
        elif function == Special.RECIPROCAL:
            edges = 1 / x
            result = np.copysign(np.ldexp(_parabola(function, fraction), -exponent), x)
        else:
            ordinary, edges = ordinary & (x > 0), 1 / np.sqrt(x)
            position = (fraction + (exponent % 2 << POSITION_BITS)) >> 1
            result = np.ldexp(_parabola(function, position), -(exponent // 2))
    return flushed(np.where(ordinary, result, edges))


def _parabola(function: Special, position: Integers) -> NDArray[np.float64]:
    bits = POSITION_BITS - SEGMENT_BITS
    segment, rest = np.divmod(position, 1 << bits)
    start, slope, curve = np.moveaxis(_PARABOLAS[(function << SEGMENT_BITS) + segment], -1, 0)
    return (start + ((slope + (curve * rest >> bits)) * rest >> bits)) / 2**TABLE_POINT


class VectorUnit:
    """Its bundles and streams stay from run to run."""

    def __init__(self, config: Config, buffer: NDArray[np.int8], span: Span) -> None:
        self.bundles = [isa.SetBundle()] * vector.BUNDLES
        self.streams = [isa.SetStream()] * vector.STREAMS
        self._lanes, self._buffer, self._span = config.vector_lanes, buffer, span
        self._registers = [self._filled(0)] * vector.REGISTERS
        self._late: dict[int, Floats] = {}  # the slow results of the bundle before

    def run(self, op: isa.Vector) -> None:
        order = [(n, 0) for n in range(op.loop_first)]
        loop = range(op.loop_first, op.loop_last + 1)
        order += [(n, step) for step in range(op.steps) for n in loop]
        order += [(n, 0) for n in range(op.loop_last + 1, op.last + 1)]
        tops, lefts = range(0, op.rows, vector.SUBLANES), range(0, op.width, self._lanes)
        for top, left in itertools.product(tops, lefts):
            rows = np.arange(top, min(top + vector.SUBLANES, op.rows))[:, None]
            columns = range(left, min(left + self._lanes, op.width))
            for number, step in order:
                self._execute(self.bundles[number], rows, columns, step)

    def _filled(self, bits: int) -> Floats:
        return np.full((vector.SUBLANES, self._lanes), bits, np.uint32).view(np.float32)

    def _execute(self, op: isa.SetBundle, rows: Integers, columns: range, step: int) -> None:
        read, results, late = self._registers, self._late, {}
        read[vector.IMMEDIATE] = self._filled(op.immediate)
        if op.add_to:
            b = (read[op.add_b].view(np.uint32) ^ SIGN * op.subtract).view(np.float32)
            results[op.add_to] = floats.add(read[op.add_a], b)
        if op.multiply_to:
            results[op.multiply_to] = floats.multiply(read[op.multiply_a], read[op.multiply_b])
        if op.logic_to:
            operands = (read[n] for n in (op.logic_a, op.logic_b, op.logic_c))
            results[op.logic_to] = logic(Logic(op.logic), *operands)
        if op.access != Access.NONE:
            stream, block = self.streams[op.stream], np.s_[: len(rows), : len(columns)]
            format, count = Format(stream.format), 1 if stream.broadcast else len(columns)
            starts = stream.address + rows * stream.row_stride + step * stream.step_stride
            starts += 0 if stream.broadcast else columns.start * format.itemsize
            addresses = self._span(starts, count * format.itemsize)
            if op.access == Access.STORE:
                self._buffer[addresses] = floats.narrow(read[op.data][: len(rows), :count], format)
            else:
                late[op.data] = self._filled(0)
                late[op.data][block] = floats.widen(self._buffer[addresses], format)
        if op.special_to:
            late[op.special_to] = special(Special(op.special), read[op.special_a])
        for register, values in results.items():
            read[register] = values
        self._late = late
