"""The host's int8 softmax, in the fixed-point steps that make it equal to TFLite Micro's."""

import math

import numpy as np
from numpy.typing import NDArray

from tpugen.compiler.quantization import fixed_point
from tpugen.golden.arithmetic import Integers, multiply_high, shift_right

_ONE = (1 << 31) - 1  # as near as Q0.31 comes
_DIFFERENCE_BITS = 26  # after the point, in x − max
_SUM_BITS = 19  # after the point, in the sum of the exponentials


def softmax(values: NDArray[np.int8], scale: float) -> NDArray[np.int8]:
    """Along the last axis, in steps of 1/256 from −128. `scale` includes beta."""
    multiplier, shift = fixed_point(min(scale * (1 << _DIFFERENCE_BITS), _ONE))
    differences = values.astype(np.int64) - values.max(axis=-1, keepdims=True)
    counts = differences >= -((31 << _DIFFERENCE_BITS) >> shift)
    exponentials = _exp(multiply_high(differences * counts << shift, multiplier)) * counts
    total = shift_right(exponentials, 31 - _SUM_BITS).sum(axis=-1, keepdims=True)

    length = np.frexp(total)[1].astype(np.int64)
    reciprocal = _reciprocal((total << 32 - length) - (1 << 31))
    shares = shift_right(multiply_high(reciprocal, exponentials), length - 1 - _SUM_BITS + 31 - 8)
    return np.minimum(shares - 128, 127).astype(np.int8)


def _fixed(real: float, bits: int = 31) -> int:
    return round(real * (1 << bits))


def _exp(x: Integers) -> Integers:
    """e^x in Q0.31, for x ≤ 0: a series on the last quarter, and a factor for each other bit."""
    quarter = 1 << _DIFFERENCE_BITS - 2
    last = x % quarter - quarter
    t = (last << 31 - _DIFFERENCE_BITS) + _fixed(1 / 8)
    t2 = multiply_high(t, t)
    t3, t4 = multiply_high(t2, t), multiply_high(t2, t2)
    higher_terms = shift_right(multiply_high(shift_right(t4, 2) + t3, _fixed(1 / 3)) + t2, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = centre + multiply_high(centre, t + higher_terms)
    for bit in range(7):
        factor = _fixed(math.exp(-(2**bit) / 4))
        result = np.where(last - x & quarter << bit, multiply_high(result, factor), result)
    return np.where(x == 0, _ONE, result)


def _reciprocal(x: Integers) -> Integers:
    """1 / (1 + x) in Q0.31, for x from 0 to 1, by three Newton steps in Q2.29."""
    half = (x + _ONE + 1) >> 1
    estimate = _fixed(48 / 17, 29) + multiply_high(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        error = _fixed(1, 29) - multiply_high(half, estimate)
        estimate = estimate + (multiply_high(estimate, error) << 2)
    return np.minimum(estimate << 1, _ONE)
