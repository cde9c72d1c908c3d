"""Defines the vector unit's registers, its operations and the table for its special functions."""

import enum
import functools
import math
from collections.abc import Callable

SUBLANES = 8  # a bundle works on one row a cycle, for this many
REGISTERS = 16
IMMEDIATE = 0  # this register reads as the bundle's immediate, and discards what it is given
BUNDLES = 128
STREAMS = 8
MAX_COUNT = 256  # of each of VECTOR's loops
SLOW = 2  # bundles from a load or a special function to its result's first use; the rest take 1
DISTANCE_BITS = 6
HALF_BITS = 16  # of each part of an operand that holds two


class Access(enum.IntEnum):
    NONE = 0
    LOAD = 1
    STORE = 2


class Logic(enum.IntEnum):
    """Names the operations of the logic slot.

    A comparison gives the int32 1 or 0. SELECT gives a where c has any bit set, and b elsewhere.
    From INT_ADD on, the operations are the integer ALU's, which wraps at 32 bits. From
    FIXED_MULTIPLY on, they are the steps of fixed-point arithmetic.
    """

    MOVE = 0
    MINIMUM = 1
    MAXIMUM = 2
    LESS = 3
    LESS_EQUAL = 4
    EQUAL = 5
    SELECT = 6
    COPY_SIGN = 7
    INT_ADD = 8
    INT_SUBTRACT = 9
    INT_MULTIPLY = 10
    INT_MULTIPLY_HIGH = 11  # the upper half, for unsigned operands
    INT_MINIMUM = 12
    INT_MAXIMUM = 13
    INT_LESS = 14
    INT_LESS_EQUAL = 15
    INT_EQUAL = 16
    AND = 17
    OR = 18
    XOR = 19
    SHIFT_LEFT = 20  # each shift takes all of b as its unsigned distance
    SHIFT_RIGHT = 21
    SHIFT_RIGHT_SIGNED = 22
    FIXED_MULTIPLY = 23  # a × b / 2³¹, with ties upwards
    SHIFT_ROUND = 24  # a / 2^b, with ties away from zero; of b, only DISTANCE_BITS count
    RESCALE_WIDE = 25  # (256 a + b) × m / 2^s, with ties upwards; c has m, and above it s
    CLAMP = 26  # b has the least int16, and above it the greatest, which wins
    BIT_LENGTH = 27  # of a, unsigned
    LOOK_UP = 28  # the entry of LOAD_TABLE's that the low byte of a names


class Special(enum.IntEnum):
    """Names the functions of the special slot.

    DIVIDE gives a / c. TO_INT rounds toward zero, saturates, and makes 0 of NaN.
    """

    EXP2 = 0
    LOG2 = 1
    RSQRT = 2
    EXP = 3
    TO_FLOAT = 4
    TO_INT = 5
    DIVIDE = 6
    SQRT = 7


# Each function is reduced to a position from 0 to 1, whose top bits pick a parabola.
POSITION_BITS = 24
SEGMENT_BITS = 7
TABLE_POINT = 27  # fraction bits of a coefficient
# EXP uses the table of EXP2, once it has multiplied its operand by log₂ e in fixed point.
POWER_POINT = 27  # fraction bits of the operand of either
FACTOR_POINT = 34
FACTORS = {Special.EXP2: 1 << FACTOR_POINT, Special.EXP: round(2**FACTOR_POINT / math.log(2))}
_REDUCED: dict[Special, Callable[[float, bool], float]] = {
    Special.EXP2: lambda u, upper: 2**u,
    Special.LOG2: lambda u, upper: math.log2(1 + u),
    # Even exponents take the lower half, and odd ones the upper.
    Special.RSQRT: lambda u, upper: (4 * u if upper else 1 + 2 * u) ** -0.5,
}


@functools.cache
def parabolas() -> list[tuple[int, int, int]]:
    """Returns the coefficients of the parabolas, by function and segment.

    Each parabola meets its function at both ends of its segment and in the middle.
    """
    segments, table = 1 << SEGMENT_BITS, []
    for function in _REDUCED.values():
        for number in range(segments):
            start, middle, end = (
                function((number + place) / segments, 2 * number >= segments) * 2**TABLE_POINT
                for place in (0, 0.5, 1)
            )
            curve = 2 * (start + end) - 4 * middle
            table.append((round(start), round(end - start - curve), round(curve)))
    return table
