"""Builds the error function, its complement and GELU."""

import math

from tpugen.compiler.expressions.series import fitted, polynomial, short, short_and_rest
from tpugen.compiler.expressions.values import Value, copy_sign, exp, maximum, minimum, select

_ERF_NEAR, _ERF_FAR = 1, 4  # beyond which it rounds to 1
_ERF = fitted(lambda square: math.erf(square**0.5) / square**0.5, 0, _ERF_NEAR**2, 7)
_LOG_ERFC = fitted(lambda x: math.log(math.erfc(x + 2)), _ERF_NEAR - 2, 1, 7)
_TAIL_FAR = 9.5  # beyond which erfc underflows, even times its operand
_BEND = 2  # x / (x + _BEND) puts all that range where one polynomial fits it
_MIDDLE = 0.5  # of that range, about which the polynomial's terms do not cancel
_HEADROOM = 2.0**24  # keeps a small part of a small result from being flushed to zero


def erf(x: Value) -> Value:
    far = 1 - exp(polynomial(minimum(abs(x), _ERF_FAR) - 2, _LOG_ERFC))
    return select(abs(x) < _ERF_NEAR, x * polynomial(x * x, _ERF), copy_sign(far, x))


def _tail_series(rate: float) -> list[float]:
    """Returns the coefficients of a polynomial for p / q, where q = x / (x + _BEND).

    Here p is such that erfc(x√rate) = e^(−rate × x²) × (1 + p) / (1 + 2 × rate × x).
    """

    def over_q(offset: float) -> float:
        q = offset + _MIDDLE
        x = _BEND * q / (1 - q)
        return (math.erfc(x * rate**0.5) * math.exp(rate * x * x) * (1 + 2 * rate * x) - 1) / q

    far = _TAIL_FAR / rate**0.5
    return fitted(over_q, -_MIDDLE, far / (far + _BEND) - _MIDDLE, 11)


_TAILS = {rate: _tail_series(rate) for rate in (1, 0.5)}


def _raised_tail(x: Value, rate: float) -> Value:
    """Returns erfc(|x|√rate) × _HEADROOM, put right for the roundings of x² and of the divisor."""
    x = minimum(abs(x), _TAIL_FAR / rate**0.5)
    offset = 0.5 / rate
    square, head, divisor = x * x, short(x), x + offset
    square_lost = (head * head - square) + (x - head) * (x + head)
    excess = square_lost * rate + (x - (divisor - offset)) / divisor
    q = x / (x + _BEND)
    p = q * polynomial(q - _MIDDLE, _TAILS[rate])
    main = exp(square * -rate) * (_HEADROOM * offset) / divisor
    return main + main * (p - (p + 1) * excess)


def erfc(x: Value) -> Value:
    tail = _raised_tail(x, 1) / _HEADROOM
    return select(x < 0, 2 - tail, tail)


def gelu(x: Value) -> Value:
    tail, scale = _raised_tail(x, 0.5), 2 * _HEADROOM
    return select(x < 0, maximum(x, -2 * _TAIL_FAR) * tail / scale, x * (1 - tail / scale))


def gelu_by_tanh(x: Value) -> Value:
    """Returns GELU's tanh form, as x / (1 + e^−u).

    The exponent u = x × (a + bx²) is kept as an exact part and the rest.
    """
    a = math.sqrt(8 / math.pi)
    b = a * 0.044715
    (a_high, a_low), (b_high, b_low) = short_and_rest(a), short_and_rest(b)
    x = maximum(x, -10.2)  # beyond which it underflows
    bounded = minimum(x, 10)
    head = short(bounded)
    tail, square = bounded - head, head * head
    square_head = short(square)
    leading = square_head * b_high
    trailing = square_head * b_low + ((square - square_head) + tail * (bounded + head)) * b
    slope = short(leading + a)
    slope_rest = ((a_high - slope) + leading) + (trailing + a_low)
    # e^−u overflows a little before the result underflows, so there both sides are scaled down.
    is_far = x < -10
    exact, rest = head * slope + select(is_far, 4, 0), tail * slope + bounded * slope_rest
    u = exact + rest
    power = exp(-u)
    return x * select(is_far, math.exp(-4), 1) / (power + (power * ((u - exact) - rest) + 1))
