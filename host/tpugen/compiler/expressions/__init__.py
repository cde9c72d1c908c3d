"""Builds expressions for the vector unit, of which the operator table makes its pointwise forms."""

import enum
import math
import operator
from collections.abc import Callable

from tpugen.compiler.expressions import integers
from tpugen.compiler.expressions.integers import RANGES
from tpugen.compiler.expressions.values import Value, constant, maximum, minimum, word


class Reduction(enum.Enum):
    SUM = enum.auto()
    MAXIMUM = enum.auto()
    MINIMUM = enum.auto()

    def __str__(self) -> str:
        return self.name.lower()

    def combine(self, dtype: str, total: Value, value: Value) -> Value:
        return (_ON_INTEGERS if dtype in RANGES else _ON_FLOATS)[self][0](total, value)

    def start(self, dtype: str) -> Value:
        return number((_ON_INTEGERS if dtype in RANGES else _ON_FLOATS)[self][1], dtype)


_Steps = dict[Reduction, tuple[Callable[[Value, Value], Value], float]]
_ON_FLOATS: _Steps = {
    Reduction.SUM: (operator.add, 0),
    Reduction.MAXIMUM: (maximum, -math.inf),
    Reduction.MINIMUM: (minimum, math.inf),
}
_ON_INTEGERS: _Steps = {
    Reduction.SUM: (integers.add, 0),
    Reduction.MAXIMUM: (integers.maximum, RANGES["int32"][0]),
    Reduction.MINIMUM: (integers.minimum, RANGES["int32"][1]),
}


def working_type(*dtypes: str) -> str:
    """Returns the type of the registers in which values of these types meet."""
    return "int32" if RANGES.keys() >= set(dtypes) else "float32"


def number(value: float, dtype: str) -> Value:
    return word(int(value)) if dtype in RANGES else constant(float(value))


def clip(x: Value, low: float, high: float, dtype: str = "float32") -> Value:
    if dtype == "uint32":
        return (
            integers.clip(x ^ integers.TOP, low - integers.TOP, high - integers.TOP) ^ integers.TOP
        )
    if dtype in RANGES:
        return integers.clip(x, low, high)
    x = x if low == -math.inf else maximum(x, low)
    return x if high == math.inf else minimum(x, high)
