"""Builds functions of e^x and ln x. Where a difference would cancel, a polynomial takes over."""

import math

from tpugen.compiler.expressions.series import fitted, polynomial
from tpugen.compiler.expressions.values import Value, copy_sign, exp, log2, maximum, select

_EXPM1_NEAR, _LOG_NEAR, _TANH_NEAR = 0.5, 0.3, 0.625
_EXPM1 = fitted(lambda x: (math.expm1(x) - x) / x**2, -_EXPM1_NEAR, _EXPM1_NEAR, 6)
_ATANH = fitted(lambda square: (math.atanh(square**0.5) / square**0.5 - 1) / square, 0, 0.032, 3)
_TANH = fitted(lambda square: (math.tanh(square**0.5) / square**0.5 - 1) / square, 0, 0.4, 5)


def expm1(x: Value) -> Value:
    near = copy_sign(x + x * x * polynomial(x, _EXPM1), x)
    return select(abs(x) < _EXPM1_NEAR, near, exp(x) - 1)


def _log_near_one(excess: Value) -> Value:
    """Returns ln(1 + f) for a small `excess` f.

    That is 2 atanh s, where s = f / (2 + f), and 2s is f − f × s.
    """
    s = excess / (excess + 2)
    square = s * s
    beyond_2s = square * polynomial(square, [2 * coefficient for coefficient in _ATANH])
    return excess - s * (excess - beyond_2s)


def log(x: Value) -> Value:
    return select(abs(x - 1) < _LOG_NEAR, _log_near_one(x - 1), log2(x) * math.log(2))


def log1p(x: Value) -> Value:
    total = x + 1
    lost = (x - (total - 1)) / total  # by the rounding of that sum; NaN where it is 0 or infinite
    far = log2(total) * math.log(2) + select(abs(lost) < 1, lost, 0)
    return select(abs(x) < _LOG_NEAR, _log_near_one(x), far)


def logistic(x: Value) -> Value:
    return 1 / (exp(-x) + 1)


def softplus(x: Value) -> Value:
    return maximum(x, 0) + log1p(exp(-abs(x)))


def tanh(x: Value) -> Value:
    size, square = abs(x), x * x
    near = size + size * square * polynomial(square, _TANH)
    return copy_sign(select(size < _TANH_NEAR, near, 1 - 2 / (exp(size + size) + 1)), x)
