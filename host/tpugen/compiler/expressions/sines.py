"""Builds sin and cos of any float, which the integer ALU reduces by Payne and Hanek's method."""

import functools
import itertools
import math

from tpugen.compiler.expressions.integers import add, multiply, shift_signed, subtract
from tpugen.compiler.expressions.series import fitted, polynomial
from tpugen.compiler.expressions.values import Value, select, to_float, whole, word
from tpugen.spec.formats import SIGN
from tpugen.spec.vector import Logic

_SINE = fitted(lambda r2: (math.sin(r2**0.5) / r2**0.5 - 1) / r2, 0, (math.pi / 2 + 0.01) ** 2, 5)
_WORDS = 7  # a window of three, which an exponent moves by up to four
_HALF = 1 << 30  # of a half turn, in the upper word of an angle
_multiply_high = functools.partial(whole, Logic.INT_MULTIPLY_HIGH)


def _pi(bits: int) -> int:
    """Returns π × 2^bits, by Machin's formula."""

    def arctangent(inverse: int) -> int:
        odds = enumerate(range(1, bits // 2, 2))
        return sum((-1) ** n * (1 << bits) // (odd * inverse**odd) for n, odd in odds)

    return 16 * arctangent(5) - 4 * arctangent(239)


# The bits of 1/π from that of 2^23 down, which a significand of exponent 0 moves to that of 1.
_INVERSE_PI = (1 << 32 * _WORDS - 24 + 512) // _pi(512)
_TABLE = [word(_INVERSE_PI >> 32 * place) for place in reversed(range(_WORDS))]


def sin(x: Value) -> Value:
    angle, sign = _reduced(abs(x), 0)
    is_small = abs(x) < 1
    return _sine(x, select(is_small, abs(x), angle), select(is_small, word(0), sign) ^ x)


def cos(x: Value) -> Value:
    angle, sign = _reduced(abs(x), _HALF)
    is_small = abs(x) < 1
    return _sine(x, select(is_small, math.pi / 2 - abs(x), angle), select(is_small, word(0), sign))


def _sine(x: Value, angle: Value, sign: Value) -> Value:
    """Returns the sine of an angle within π/2, negated by bit 31 of `sign`.

    The result is NaN unless `x` is finite.
    """
    square, one = angle * angle, (x - x) + 1
    return (angle + angle * square * polynomial(square, _SINE)) * (one ^ (sign & SIGN))


def _reduced(x: Value, lead: int) -> tuple[Value, Value]:
    """Returns the angle of x ≥ 1, plus a `lead`, measured from the nearest kπ.

    Bit 31 of the second result says whether k is odd.
    """
    significand = x & 0x7F_FFFF | 0x80_0000
    first, second, third = _window(subtract(x >> 23, 127))
    # x / π modulo 2, in two words with one bit before the point. The lower counts as signed.
    middle = multiply(significand, second)
    carried = add(_multiply_high(significand, second), middle >> 31)
    upper = add(add(multiply(significand, first), lead), carried)
    lower_halved = add(shift_signed(middle, 1), _multiply_high(significand, third) >> 1)
    fraction = to_float(upper << 1) + to_float(lower_halved) * 2.0**-30
    return fraction * (math.pi * 2.0**-32), add(upper, _HALF)


def _window(exponent: Value) -> list[Value]:
    """Returns the three words of the table of 1/π that start at the bit `exponent`."""
    words = _TABLE
    for leap in (2, 1):
        moves = exponent & 32 * leap
        words = [select(moves, far, near) for near, far in zip(words, words[leap:], strict=False)]
    left = exponent & 31
    right = subtract(32, left)
    return [high << left | low >> right for high, low in itertools.pairwise(words)]
