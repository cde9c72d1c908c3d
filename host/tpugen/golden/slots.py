"""Models the vector unit's logic and special slots. An int32 travels as the fp32 with its bits."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tpugen.golden import floats
from tpugen.golden.arithmetic import Integers, clamp, multiply_high, shift_right, wrap
from tpugen.golden.floats import Floats, flushed
from tpugen.spec import vector
from tpugen.spec.vector import (
    DISTANCE_BITS,
    HALF_BITS,
    POSITION_BITS,
    SEGMENT_BITS,
    TABLE_POINT,
    Logic,
    Special,
)

_PARABOLAS = np.array(vector.parabolas())
_COMPARISONS = {Logic.LESS: np.less, Logic.LESS_EQUAL: np.less_equal, Logic.EQUAL: np.equal}


def _unsigned(values: Integers) -> NDArray[np.uint64]:
    return values.astype(np.uint32).astype(np.uint64)


def _distance(values: Integers) -> Integers:
    return np.minimum(values % (1 << 32), 32)


_INTEGER: dict[Logic, Callable[[Integers, Integers], NDArray[np.integer]]] = {
    Logic.INT_ADD: np.add,
    Logic.INT_SUBTRACT: np.subtract,
    Logic.INT_MULTIPLY: np.multiply,
    Logic.INT_MULTIPLY_HIGH: lambda a, b: _unsigned(a) * _unsigned(b) >> 32,
    Logic.INT_MINIMUM: np.minimum,
    Logic.INT_MAXIMUM: np.maximum,
    Logic.INT_LESS: np.less,
    Logic.INT_LESS_EQUAL: np.less_equal,
    Logic.INT_EQUAL: np.equal,
    Logic.AND: np.bitwise_and,
    Logic.OR: np.bitwise_or,
    Logic.XOR: np.bitwise_xor,
    Logic.SHIFT_LEFT: lambda a, b: a << _distance(b),
    Logic.SHIFT_RIGHT: lambda a, b: a % (1 << 32) >> _distance(b),
    Logic.SHIFT_RIGHT_SIGNED: lambda a, b: a >> _distance(b),
    Logic.FIXED_MULTIPLY: multiply_high,
    Logic.SHIFT_ROUND: lambda a, b: shift_right(a, np.minimum(b % (1 << DISTANCE_BITS), 33)),
    Logic.CLAMP: lambda a, b: clamp(a, wrap(b, HALF_BITS), b >> HALF_BITS),
    Logic.BIT_LENGTH: lambda a, b: np.frexp(_unsigned(a))[1],
}


def _rescale_wide(a: Integers, b: Integers, c: Integers) -> Integers:
    distance, multiplier = np.divmod(c, 1 << HALF_BITS)
    return (2 * (256 * a + b) * multiplier >> distance % (1 << DISTANCE_BITS)) + 1 >> 1


def _as_integers(*words: Floats) -> list[Integers]:
    return [x.view(np.int32).astype(np.int64) for x in words]


def _as_words(values: NDArray[np.generic]) -> Floats:
    return values.astype(np.int32).view(np.float32)


def logic(operation: Logic, a: Floats, b: Floats, c: Floats, table: ArrayLike = ()) -> Floats:
    """Returns the logic slot's result.

    Operations that select an operand or change a sign leave the other bits as they are.
    """
    if operation in _INTEGER:
        return _as_words(_INTEGER[operation](*_as_integers(a, b)))
    match operation:
        case Logic.RESCALE_WIDE:
            return _as_words(_rescale_wide(*_as_integers(a, b, c)))
        case Logic.LOOK_UP:
            return _as_words(np.take(table, a.view(np.int32) & 0xFF))
        case Logic.MOVE:
            return a
        case Logic.SELECT:
            return np.where(c.view(np.int32), a, b)
        case Logic.COPY_SIGN:
            return np.copysign(a, b)
    x, y = flushed(a), flushed(b)
    if operation in _COMPARISONS:
        return _as_words(_COMPARISONS[operation](x, y))
    first = (x < y) | (np.signbit(x) > np.signbit(y))  # so that −0 is below +0
    chosen = np.where(first == (operation == Logic.MINIMUM), x, y)
    return flushed(np.where(np.isnan(x) | np.isnan(y), np.nan, chosen))


def special(function: Special, a: Floats, c: Floats) -> Floats:
    with np.errstate(all="ignore"):
        match function:
            case Special.TO_INT:
                return _as_words(floats.to_int(a))
            case Special.TO_FLOAT:
                return a.view(np.int32).astype(np.float32)
            case Special.DIVIDE:
                return floats.divide(a, c)
            case Special.SQRT:
                return flushed(np.sqrt(flushed(a)))
        by_table = _exponential if function in vector.FACTORS else _of_significand
        return flushed(by_table(function, flushed(a).astype(float)))


def _exponential(function: Special, x: NDArray[np.float64]) -> NDArray[np.float64]:
    ordinary, edges = np.abs(x) < 128, np.where(x < 0, 0, x * np.inf)
    size = (np.where(ordinary, np.abs(x), 0) * 2**vector.POWER_POINT).astype(np.int64)
    upper, lower = divmod(vector.FACTORS[function], 1 << 16)  # the whole product has 69 bits
    product = size * upper + (size * lower >> 16)
    halves = product >> vector.POWER_POINT + vector.FACTOR_POINT - POSITION_BITS - 16 - 1
    power = np.where(x < 0, -1, 1) * (halves + 1 >> 1)
    whole, fraction = np.divmod(power, 1 << POSITION_BITS)
    return np.where(ordinary, np.ldexp(_parabola(Special.EXP2, fraction), whole), edges)


def _of_significand(function: Special, x: NDArray[np.float64]) -> NDArray[np.float64]:
    """Computes LOG2 or RSQRT, by looking the significand up in the table of parabolas."""
    ordinary = np.isfinite(x) & (x > 0)
    half, exponent = np.frexp(np.where(ordinary, x, 1))
    fraction, exponent = ((2 * half - 1) * 2**POSITION_BITS).astype(np.int64), exponent - 1
    if function == Special.LOG2:
        return np.where(ordinary, _parabola(function, fraction) + exponent, np.log2(x))
    position = (fraction + (exponent % 2 << POSITION_BITS)) >> 1
    root = np.ldexp(_parabola(function, position), -(exponent // 2))
    return np.where(ordinary, root, 1 / np.sqrt(x))


def _parabola(function: Special, position: Integers) -> NDArray[np.float64]:
    bits = POSITION_BITS - SEGMENT_BITS
    segment, rest = np.divmod(position, 1 << bits)
    start, slope, curve = np.moveaxis(_PARABOLAS[(function << SEGMENT_BITS) + segment], -1, 0)
    return (start + ((slope + (curve * rest >> bits)) * rest >> bits)) / 2**TABLE_POINT
