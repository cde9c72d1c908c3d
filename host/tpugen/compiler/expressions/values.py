"""Defines expressions of what the vector unit's slots can do to one element."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpugen.golden import floats, slots
from tpugen.spec.vector import Logic, Special


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """Stands for one operation of an expression, with its operands.

    `detail` is a constant's bits, a load's view, whether an add subtracts, a table to look in, or
    the operation.

    Arithmetic and comparisons take a value as an fp32. The bitwise operators take it as a word.
    """

    slot: str
    detail: Any = None
    operands: tuple["Value", ...] = ()

    def __add__(self, other: "Operand") -> "Value":
        return _of("add", 0, self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return _of("add", 1, self, other)

    def __rsub__(self, other: float) -> "Value":
        return _of("add", 1, other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return _of("multiply", None, self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        divisor = constant(other).number
        if divisor and abs(math.frexp(divisor)[0]) == 0.5 and 1e-37 < abs(divisor) < 1e37:
            return self * (1 / divisor)  # as exact, and sooner
        return special(Special.DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return special(Special.DIVIDE, other, self)

    def __neg__(self) -> "Value":
        return self * -1

    def __abs__(self) -> "Value":
        return logic(Logic.COPY_SIGN, self, 0)

    def __lt__(self, other: "Operand") -> "Value":
        return logic(Logic.LESS, self, other)

    def __gt__(self, other: "Operand") -> "Value":
        return logic(Logic.LESS, other, self)

    def __le__(self, other: "Operand") -> "Value":
        return logic(Logic.LESS_EQUAL, self, other)

    def __and__(self, other: "Word") -> "Value":
        return whole(Logic.AND, self, other)

    def __or__(self, other: "Word") -> "Value":
        return whole(Logic.OR, self, other)

    def __xor__(self, other: "Word") -> "Value":
        return whole(Logic.XOR, self, other)

    def __lshift__(self, other: "Word") -> "Value":
        return whole(Logic.SHIFT_LEFT, self, other)

    def __rshift__(self, other: "Word") -> "Value":
        return whole(Logic.SHIFT_RIGHT, self, other)

    __radd__, __rmul__ = __add__, __mul__

    @property
    def number(self) -> float | None:
        """Returns the value as a float if it is a constant, or else None."""
        return float(np.uint32(self.detail).view(np.float32)) if self.slot == "constant" else None

    def parts(self) -> list["Value"]:
        """Returns each part of the expression once, after its operands."""
        done: dict[Value, None] = {}

        def visit(value: Value) -> None:
            if value not in done:
                for operand in value.operands:
                    visit(operand)
                done[value] = None

        visit(self)
        return list(done)

    def with_loads(self, replace: Callable[[Any], "Value"]) -> "Value":
        """Returns the expression with each load replaced by what `replace` makes of its view.

        Equal parts are merged.
        """
        new: dict[Value, Value] = {}
        known: dict[tuple, Value] = {}
        for part in self.parts():
            key = (part.slot, part.detail, tuple(new[operand] for operand in part.operands))
            if key not in known:
                known[key] = replace(part.detail) if part.slot == "load" else Value(*key)
            new[part] = known[key]
        return new[self]


Operand = Value | float
Word = Value | int


def constant(number: Operand) -> Value:
    if isinstance(number, Value):
        return number
    with np.errstate(over="ignore"):
        return Value("constant", int(np.float32(number).view(np.uint32)))


def word(bits: Word) -> Value:
    return bits if isinstance(bits, Value) else Value("constant", bits % (1 << 32))


def _of(slot: str, detail: Any, *operands: Operand) -> Value:
    """Returns an operation on `operands`, or if all are constants, what the slot would give."""
    values = tuple(map(constant, operands))
    if any(value.slot != "constant" for value in values):
        return Value(slot, detail, values)
    a, *others = (np.array([value.detail], np.uint32).view(np.float32) for value in values)
    b, c = (*others, a, a)[:2]
    match slot:
        case "add":
            result = floats.add(a, -b if detail else b)
        case "multiply":
            result = floats.multiply(a, b)
        case "logic":
            result = slots.logic(detail, a, b, c)
        case _:
            result = slots.special(detail, a, b)
    return word(result.view(np.uint32).item())


def logic(operation: Logic, *operands: Operand) -> Value:
    return _of("logic", operation, *operands)


def whole(operation: Logic, a: Word, b: Word) -> Value:
    """Returns an operation of the integer ALU, which takes its operands as words."""
    return logic(operation, word(a), word(b))


def special(function: Special, *operands: Operand) -> Value:
    return _of("special", function, *operands)


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return logic(Logic.SELECT, chosen, otherwise, condition)


minimum, maximum, equal, copy_sign = (
    functools.partial(logic, operation)
    for operation in (Logic.MINIMUM, Logic.MAXIMUM, Logic.EQUAL, Logic.COPY_SIGN)
)
exp, exp2, log2, sqrt, rsqrt, to_float = (
    functools.partial(special, Special[name])
    for name in ("EXP", "EXP2", "LOG2", "SQRT", "RSQRT", "TO_FLOAT")
)
