"""Builds casts, and pointwise operators on integers and booleans, which registers hold as int32."""

import functools
import math
from collections.abc import Callable

import numpy as np

from tpugen.compiler.expressions.values import Value, equal, select, special, to_float, whole
from tpugen.spec.vector import Logic, Special

add, subtract, multiply, minimum, maximum, less, less_equal, same, shift_signed = (
    functools.partial(whole, Logic[name])
    for name in (
        *("INT_ADD", "INT_SUBTRACT", "INT_MULTIPLY", "INT_MINIMUM", "INT_MAXIMUM"),
        *("INT_LESS", "INT_LESS_EQUAL", "INT_EQUAL", "SHIFT_RIGHT_SIGNED"),
    )
)
negative = functools.partial(subtract, 0)
multiply_high = functools.partial(whole, Logic.INT_MULTIPLY_HIGH)
RANGES = {"bool": (0, 1)} | {
    name: (int(np.iinfo(name).min), int(np.iinfo(name).max))
    for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32")
}
TOP = 1 << 31  # with this bit flipped, a uint32 has the order of an int32


def magnitude(x: Value) -> Value:
    return maximum(x, negative(x))


def square(x: Value) -> Value:
    return multiply(x, x)


def clip(x: Value, low: float, high: float) -> Value:
    least, most = RANGES["int32"]
    x = x if low <= least else maximum(x, math.ceil(min(low, most)))
    return x if high >= most else minimum(x, math.floor(max(high, least)))


def unsigned(compare: Callable[[Value, Value], Value], *, chooses: bool = False) -> Callable:
    """Returns the form of `compare` for uint32. A comparison that `chooses` gives an operand."""

    def form(a: Value, b: Value) -> Value:
        result = compare(a ^ TOP, b ^ TOP)
        return result ^ TOP if chooses else result

    return form


def unsigned_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Returns the quotient and the remainder of two uint32s.

    A reciprocal, low by a little, takes a Newton step. The quotient is then 2 short at most, and is
    put right. Division by zero gives all ones, and leaves x as the remainder.
    """
    inverse = cast((2**32 - 1024) / cast(y, "uint32", "float32"), "float32", "uint32")
    inverse = add(inverse, multiply_high(inverse, multiply(negative(y), inverse)))
    quotient = multiply_high(x, inverse)
    rest, flipped = subtract(x, multiply(quotient, y)), y ^ TOP
    for _ in range(2):
        is_short = less_equal(flipped, rest ^ TOP)
        quotient, rest = add(quotient, is_short), subtract(rest, multiply(is_short, y))
    return quotient | negative(same(y, 0)), rest


def signed_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Returns the quotient of two int32s, rounded toward zero, and the remainder.

    Division by zero gives −1, and leaves x as the remainder.
    """
    quotient, rest = unsigned_divmod(magnitude(x), magnitude(y))
    quotient = select(less(x ^ y, 0), negative(quotient), quotient) | negative(same(y, 0))
    return quotient, select(less(x, 0), negative(rest), rest)


def cast(x: Value, source: str, target: str) -> Value:
    """Converts `x` from the type `source` to the type `target`.

    On its way to an integer type, a float is truncated and saturates, and an integer wraps. Only a
    store rounds a float to a narrower float.
    """
    if source == "uint32" and target not in RANGES:
        return to_float(x >> 16) * 65536 + to_float(x & 0xFFFF)
    if target not in RANGES:
        return to_float(x) if source in RANGES else x
    low, high = RANGES[target]
    if source in RANGES and low <= RANGES[source][0] and RANGES[source][1] <= high:
        return x
    if target == "bool":
        return same(same(x, 0) if source in RANGES else equal(x, 0), 0)
    if source not in RANGES:
        truncated = clip(special(Special.TO_INT, x), low, high)
        if target == "uint32":
            return select(x > TOP - 128, special(Special.TO_INT, x - TOP) ^ TOP, truncated)
        return truncated
    spare = 32 - (high - low).bit_length()
    return x if not spare else shift_signed(x << spare, spare) if low else x & high
