"""Builds x^y. An error in y × log₂ x is magnified, so each step keeps a short part and the rest."""

import functools
import math

from tpugen.compiler.expressions import series
from tpugen.compiler.expressions.integers import shift_signed, subtract
from tpugen.compiler.expressions.values import (
    Value,
    constant,
    copy_sign,
    equal,
    exp2,
    log2,
    select,
    sqrt,
    to_float,
)

_FEW = 4  # factors whose roundings stay within the bound
_ROOT_HALF = constant(0.5**0.5)
_GAIN = 2 / math.log(2)  # log₂ m = _GAIN × atanh((m − 1) / (m + 1))
_ATANH = series.fitted(lambda s2: _GAIN * (math.atanh(s2**0.5) / s2**0.5 - 1) / s2, 0, 0.0295, 4)
_EXP = series.fitted(lambda t: (math.expm1(t) - t) / t**2, -0.35, 0.35, 6)
_ROUNDER = 1.5 * 2**23  # a sum with it keeps no fraction


def power(x: Value, y: Value) -> Value:
    if y.number is not None and y.number.is_integer() and abs(y.number) <= _FEW:
        return _few_factors(x, int(y.number))
    if y.number == 0.5:
        return select(equal(x, -math.inf), math.inf, sqrt(x) + 0)
    size = _of_size(abs(x), y)
    is_whole, half = equal(series.nearest_whole(y), y), y * 0.5
    keeps_sign = select(equal(series.nearest_whole(half), half), 0, is_whole)
    signed = select(keeps_sign, copy_sign(size, x), size)
    undefined = select(is_whole, 0, (x < 0) & (x > -math.inf))
    is_one = equal(y, 0) | equal(select(equal(abs(y), math.inf), abs(x), x), 1)
    return select(is_one, 1, select(undefined, math.nan, signed))


def _few_factors(x: Value, count: int) -> Value:
    """Returns x to a small whole power, by multiplying or dividing again and again.

    Each step moves toward the result, so none overflows before the result does.
    """
    if count <= 0:
        return functools.reduce(Value.__truediv__, [x] * -count, constant(1))
    return functools.reduce(Value.__mul__, [x] * count)


def _of_size(x: Value, y: Value) -> Value:
    """Returns x^y for an x that is not negative.

    The special slot's own functions serve for 0, infinity, and results far out of range.
    """
    high, low = _log2(x)
    y_high = series.short(y)
    exact = _exp2(y_high * high, (y - y_high) * high + y * low)
    logarithm = log2(x)
    rough = y * select(abs(logarithm) < math.inf, high, logarithm)
    return select(abs(rough) < 200, exact, exp2(rough))


def _log2(x: Value) -> tuple[Value, Value]:
    """Returns log₂ x as a short part and the rest, from x = m × 2^e with m from √½ to √2."""
    e = shift_signed(subtract(x, _ROOT_HALF), 23)
    m = subtract(x, e << 23)
    above, below = m + 1, m - 1
    ratio, above_high = below / above, series.short(above)
    s = series.short(ratio)
    remainder = (below - s * above_high) - s * (m - (above_high - 1))
    gain_high, gain_low = series.short_and_rest(_GAIN)
    by_slope = remainder * _GAIN / (above - below * s)
    square = s * s
    first, rest = (
        s * gain_high,
        square * s * series.polynomial(square, _ATANH) + (s * gain_low + by_slope),
    )
    octaves = to_float(e)
    high = series.short(octaves + first + rest)
    return high, ((octaves - high) + first) + rest


def _exp2(high: Value, low: Value) -> Value:
    """Returns 2 to the power of `high` + `low`.

    The error is little more than a rounding, so a result that a float holds is exact.
    """
    octaves = (high + low + _ROUNDER) - _ROUNDER
    fraction = series.short((high - octaves) + low)
    ln2_high, ln2_low = series.short_and_rest(math.log(2))
    first = fraction * ln2_high
    rest = fraction * ln2_low + (((high - octaves) - fraction) + low) * math.log(2)
    t, leading = first + rest, first + 1
    result = leading + (t * t * series.polynomial(t, _EXP) + (((1 - leading) + first) + rest))
    # 2^128 is no float, though a result may be nearly that.
    step = copy_sign(8, octaves)
    return result * exp2(step) * exp2(octaves - step)
