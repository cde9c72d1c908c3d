"""Expressions of what the vector unit's slots can do, on one element."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpugen.spec.vector import Logic, Special


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """`detail` is a constant's bits, a load's view, whether an add subtracts, or the operation."""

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

    def __neg__(self) -> "Value":
        return self * -1

    def __abs__(self) -> "Value":
        return logic(Logic.COPY_SIGN, self, 0)

    def __lt__(self, other: "Operand") -> "Value":
        return logic(Logic.LESS, self, other)

    def __gt__(self, other: "Operand") -> "Value":
        return logic(Logic.LESS, other, self)

    __radd__, __rmul__ = __add__, __mul__

    @property
    def number(self) -> float | None:
        """If it is a constant."""
        return float(np.uint32(self.detail).view(np.float32)) if self.slot == "constant" else None

    def parts(self) -> list["Value"]:
        """Each once, after its operands."""
        done: dict[Value, None] = {}

        def visit(value: Value) -> None:
            if value not in done:
                for operand in value.operands:
                    visit(operand)
                done[value] = None

        visit(self)
        return list(done)

    def with_loads(self, replace: Callable[[Any], "Value"]) -> "Value":
        """With what `replace` makes of each view that it loads."""
        new: dict[Value, Value] = {}
        for part in self.parts():
            same = Value(part.slot, part.detail, tuple(new[operand] for operand in part.operands))
            new[part] = replace(part.detail) if part.slot == "load" else same
        return new[self]


Operand = Value | float


def constant(number: Operand) -> Value:
    if isinstance(number, Value):
        return number
    with np.errstate(over="ignore"):
        return Value("constant", int(np.float32(number).view(np.uint32)))


def _of(slot: str, detail: Any, *operands: Operand) -> Value:
    return Value(slot, detail, tuple(map(constant, operands)))


def logic(operation: Logic, *operands: Operand) -> Value:
    return _of("logic", operation, *operands)


def special(function: Special, operand: Operand) -> Value:
    return _of("special", function, operand)


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return logic(Logic.SELECT, chosen, otherwise, condition)
