"""Builds the parts of functions: polynomials, rounding, and numbers short enough to be exact."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from tpugen.compiler.expressions.values import Value, constant, copy_sign, select

_SHORT = 0xFFFF_F000  # the sign, the exponent and 12 bits of significand


def fitted(function: Callable[[float], float], low: float, high: float, terms: int) -> list[float]:
    """Returns the coefficients of the polynomial that meets `function` at Chebyshev's points."""
    fit = Chebyshev.interpolate(np.vectorize(function), terms - 1, domain=[low, high])
    return list(map(float, fit.convert(kind=Polynomial).coef))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    highest, *others = map(constant, reversed(coefficients))
    return functools.reduce(lambda total, coefficient: total * x + coefficient, others, highest)


def short(x: Value) -> Value:
    """Returns the leading 12 bits of `x`. The product of two such numbers is exact."""
    return x & _SHORT


def short_and_rest(number: float) -> tuple[float, float]:
    high = float((np.float32(number).view(np.uint32) & _SHORT).view(np.float32))
    return high, number - high


def nearest_whole(x: Value) -> Value:
    """Rounds `x` to a whole number, with ties to even, as the adder does if its last place is 1."""
    size, whole = abs(x), 2.0**23
    return select(size < whole, copy_sign(size + whole - whole, x), x)


def floor(x: Value) -> Value:
    nearest = nearest_whole(x)
    return select(nearest > x, nearest - 1, nearest)
