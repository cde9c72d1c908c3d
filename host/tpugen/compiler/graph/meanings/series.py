"""Works out exponentials, reciprocals and logarithms by TFLite Micro's fixed-point steps."""

import math

import numpy as np

from tpugen.golden.arithmetic import Integers, multiply_high, shift_right

ONE = (1 << 31) - 1  # as near as Q0.31 comes


def _fixed(real: float, bits: int = 31) -> int:
    return round(real * (1 << bits))


def bit_length(values: Integers) -> Integers:
    return np.frexp(values)[1].astype(np.int64)


def exp(x: Integers, bits: int) -> Integers:
    """Returns e^x in Q0.31, for x ≤ 0 with `bits` after the point.

    A series covers what is left of x after whole quarters, and each higher bit gives a factor.
    """
    quarter = 1 << bits - 2
    last = x % quarter - quarter
    t = (last << 31 - bits) + _fixed(1 / 8)
    t2 = multiply_high(t, t)
    t3, t4 = multiply_high(t2, t), multiply_high(t2, t2)
    higher_terms = shift_right(multiply_high(shift_right(t4, 2) + t3, _fixed(1 / 3)) + t2, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = centre + multiply_high(centre, t + higher_terms)
    for bit in range(7):
        factor = _fixed(math.exp(-(2**bit) / 4))
        result = np.where(last - x & quarter << bit, multiply_high(result, factor), result)
    return np.where(x == 0, ONE, result)


def twice_reciprocal(x: Integers) -> Integers:
    """Returns 2 / (1 + x) in Q2.29, for x from 0 to 1, by three Newton steps."""
    half = (x + ONE + 1) >> 1
    estimate = _fixed(48 / 17, 29) + multiply_high(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        error = _fixed(1, 29) - multiply_high(half, estimate)
        estimate = estimate + (multiply_high(estimate, error) << 2)
    return estimate


def reciprocal(x: Integers) -> Integers:
    """Returns 1 / (1 + x) in Q0.31."""
    return np.minimum(twice_reciprocal(x) << 1, ONE)


def log(x: Integers, bits: int) -> Integers:
    """Returns ln x in Q5.26, for x ≥ 1.

    It counts half octaves, and takes a rational function of the rest.
    """
    root, quarter = 2**0.25, 1 << 23
    lengths = bit_length(x), bit_length(multiply_high(x, _fixed(0.5**0.5)))
    lowered = multiply_high(x << 31 - lengths[0], _fixed(0.5**0.5)) << 1
    rest = np.minimum(np.minimum(lowered, x << 31 - lengths[1]), ONE)
    octaves = np.maximum(
        (lengths[0] - 1 - bits << 25) + quarter, (lengths[1] - bits << 25) - quarter
    )
    mean, gap = (rest + _fixed(1 / root) + 1) >> 1, 2 * (rest - _fixed(1 / root))
    square = multiply_high(gap, gap)
    cubic = multiply_high(multiply_high(gap, square), _fixed(11 / 240 * root))
    bracket = _fixed(2 / root - root) + gap + multiply_high(square, _fixed(root / 20))
    below = multiply_high(mean, bracket) + multiply_high(gap, _fixed(root / 4))
    ratio = multiply_high(shift_right(multiply_high(gap, rest) + cubic, 6), reciprocal(below))
    return multiply_high(octaves, _fixed(math.log(2))) + ratio << 1


def inverse_root(x: Integers) -> tuple[Integers, Integers]:
    """Returns (M, e) with 1 / √x ≈ M × 2^(e − 31), for whole x from 1 to 2^29.

    It takes five Newton steps.
    """
    pairs = (31 - bit_length(x)) // 2 - 1
    half = shift_right(x << 2 * pairs >> 1, 1)
    estimate = np.full_like(x, 1 << 28)
    for _ in range(5):
        cube = multiply_high(multiply_high(estimate, estimate), estimate) << 6
        estimate = multiply_high(_fixed(1.5, 28), estimate) - multiply_high(half, cube) << 3
    multiplier = multiply_high(estimate, _fixed(0.5**0.5)) << np.maximum(pairs - 11, 0)
    return np.where(x > 1, multiplier, ONE), np.where(x > 1, np.minimum(pairs - 11, 0), 0)
