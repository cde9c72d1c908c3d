"""Builds the steps of fixed-point arithmetic, and the functions of an int16 that tables give."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tpugen.compiler.expressions.integers import (
    add,
    less,
    minimum,
    multiply,
    shift_signed,
    subtract,
)
from tpugen.compiler.expressions.values import Value, Word, logic, select, whole, word
from tpugen.golden import slots
from tpugen.spec.vector import HALF_BITS, Logic

multiply_fixed, shift_round = (
    functools.partial(whole, each) for each in (Logic.FIXED_MULTIPLY, Logic.SHIFT_ROUND)
)
_LOW_HALF = (1 << HALF_BITS) - 1


@dataclass(frozen=True)
class Table:
    """Holds the 256 words that LOOK_UP reads. The vector unit has one table at a time."""

    name: str
    words: bytes = field(repr=False)

    @classmethod
    def of(cls, name: str, entries: ArrayLike) -> "Table":
        return cls(name, np.asarray(entries).astype("<i4").tobytes())

    @property
    def entries(self) -> NDArray[np.int32]:
        return np.frombuffer(self.words, "<i4")

    def __getitem__(self, index: Value) -> Value:
        return Value("table", self, (index,))


def evaluated(form: Callable[..., Value], *arrays: ArrayLike) -> NDArray[np.int32]:
    """Returns what the vector unit would compute from these integers by the expression `form`."""
    result = form(*(Value("load", n) for n in range(len(arrays))))
    known: dict[Value, NDArray[np.float32]] = {}
    for part in result.parts():
        if part.operands:
            a, b, c, *_ = [known[operand] for operand in part.operands] * 3
            table = part.detail.entries if part.slot == "table" else ()
            known[part] = slots.logic(Logic.LOOK_UP if len(table) else part.detail, a, b, c, table)
        else:
            given = arrays[part.detail] if part.slot == "load" else part.detail
            known[part] = np.atleast_1d(given).astype(np.int32).view(np.float32)
    return known[result].view(np.int32)


def is_zero(x: Word) -> bool:
    return word(x).slot == "constant" and not word(x).detail


def offset(x: Value, by: int) -> Value:
    return add(x, by) if by else x


def clamp(x: Value, low: int, high: int) -> Value:
    """Clamps `x` between two bounds, each of which is an int16."""
    return whole(Logic.CLAMP, x, high << HALF_BITS | low & _LOW_HALF)


def bit_length(x: Value) -> Value:
    return logic(Logic.BIT_LENGTH, x)


def rescale(x: Value, multiplier: Word, left: Word, right: Word) -> Value:
    """Multiplies `x` by a fixed-point scale, as the activation unit does."""
    x = multiply_fixed(x if is_zero(left) else x << left, multiplier)
    return x if is_zero(right) else shift_round(x, right)


def rescale_wide(high: Value, low: Value, scale: Value) -> Value:
    return logic(Logic.RESCALE_WIDE, high, low, scale)


@functools.cache
def _sigmoids() -> Table:
    """Returns a table of the lines that join the sigmoid's values at steps of 1 / 24.

    Each word has a line's intercept in its upper half, and its slope in the lower. The values are
    in Q0.16, less a half. Each corner is raised by half of what the line would miss at its middle.
    """
    steps = np.arange(257)
    here, middle, after = (65536 / (1 + np.exp(-(steps + n) / 24)) for n in (0, 0.5, 1))
    corners = np.rint(here + (middle - (here + after) / 2) / 2).astype(np.int64)
    corners[255:] = 65535
    slopes = np.diff(corners)
    return Table.of("sigmoids", corners[:-1] - 32768 - steps[:-1] * slopes << HALF_BITS | slopes)


def _sigmoid(x: Value, bits: int, last: int) -> Value:
    """Returns σ(x / 24) − ½. `x` has `bits` after its point, and the result has 16 more."""
    size = minimum(multiply(x, sign := clamp(x, -1, 1)), last << bits)
    line = _sigmoids()[size >> bits]
    rise = multiply(size, line & _LOW_HALF)
    return multiply(add(shift_signed(line, HALF_BITS) << bits, rise), sign)


def logistic(x: Value) -> Value:
    """Returns the logistic function of x / (3 × 2¹²), in Q0.15."""
    return add(shift_round(_sigmoid(x, 9, 254), 10), 1 << 14)


def tanh(x: Value) -> Value:
    """Returns the tanh of x / (3 × 2¹²), in Q0.15."""
    return shift_round(_sigmoid(x, 8, 255), 8)


def interpolated(name: str, corners: NDArray[np.int64], x: Value) -> Value:
    """Returns the value at `x` of the 512 lines that join `corners` across all of int16.

    No corner may be negative.
    """
    pairs = Table.of(name, corners[1::2] << HALF_BITS | corners[:-1:2])
    place = add(clamp(x, -32768, 32767), 32768)
    first, second = (
        pairs[at >> 8] >> (at >> 3 & HALF_BITS) & _LOW_HALF for at in (place, add(place, 128))
    )
    second = select(less(place, 511 << 7), second, word(int(corners[-1])))
    rise = multiply(subtract(second, first), place & 127)
    return add(first, shift_signed(add(rise, 64), 7))


def corners_of(function: Callable[[float], float], span: float, zero: int) -> NDArray[np.int64]:
    """Returns the corners of the lines that follow `function`, in Q0.15.

    The range of int16 covers `span`. Each corner is moved by half of its line's error. TFLite Micro
    works them out in float32.
    """
    f32 = np.float32
    first, last = (f32(span) / f32(65535) * f32(end - zero) for end in (-32768, 32767))
    least, most = (f32(2) / f32(65535) * f32(end) for end in (-32768, 32767))
    step, gain = (last - first) / f32(512), f32(65536) / (most - least)
    places = np.append(first + np.arange(512, dtype=f32) * step, last)
    here, middle = (
        np.vectorize(function)(x).astype(f32) * gain for x in (places, places + step / 2)
    )

    def nearest(x: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.trunc(x.astype(float) + np.copysign(0.5, x)).astype(f32)

    errors = nearest((here[1:] + nearest(here[:-1])) / 2) - nearest(middle[:-1])
    return np.minimum(nearest(here) - np.append(nearest(errors / 2), 0), 32767).astype(np.int64)


def power_of_two(scale: float) -> int | None:
    """Returns the exponent of `scale` if TFLite takes it for a power of two, or else None."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None
