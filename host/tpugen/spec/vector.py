"""The vector unit's registers, its operations and the table behind its special functions."""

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


class Access(enum.IntEnum):
    NONE = 0
    LOAD = 1
    STORE = 2


class Logic(enum.IntEnum):
    """A comparison gives 1.0 or 0.0. SELECT gives a where c is not zero, and b elsewhere."""

    MOVE = 0
    MINIMUM = 1
    MAXIMUM = 2
    LESS = 3
    LESS_EQUAL = 4
    EQUAL = 5
    SELECT = 6
    COPY_SIGN = 7


class Special(enum.IntEnum):
    """TO_INT rounds toward zero, saturates, and makes 0 of NaN."""

    EXP2 = 0
    LOG2 = 1
    RECIPROCAL = 2
    RSQRT = 3
    TO_FLOAT = 4
    TO_INT = 5


# Each function is reduced to a position from 0 to 1, whose top bits pick a parabola.
POSITION_BITS = 24
SEGMENT_BITS = 7
TABLE_POINT = 27  # fraction bits of a coefficient
_REDUCED: dict[Special, Callable[[float, bool], float]] = {
    Special.EXP2: lambda u, upper: 2**u,
    Special.LOG2: lambda u, upper: math.log2(1 + u),
    Special.RECIPROCAL: lambda u, upper: 1 / (1 + u),
    # Even exponents take the lower half, and odd ones the upper.
    Special.RSQRT: lambda u, upper: (4 * u if upper else 1 + 2 * u) ** -0.5,
}


@functools.cache
def parabolas() -> list[tuple[int, int, int]]:
    """By function and segment. Each meets its function at both ends and in the middle."""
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
