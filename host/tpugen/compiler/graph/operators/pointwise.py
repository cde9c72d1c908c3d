"""Defines what a pointwise operator is. `functions` and `conversions` list the operators."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from tpugen.compiler.expressions import working_type
from tpugen.compiler.expressions.integers import RANGES, cast
from tpugen.compiler.expressions.values import Value
from tpugen.compiler.graph.ir import Array, Tensor
from tpugen.compiler.graph.operators.base import Call, Numeric, Shape, broadcast

Form = Callable[..., Value] | None
# By the name that each front end's format gives it. Their plain rules are made from these.
IN_TFLITE: dict[str, type["Pointwise"]] = {}
IN_ONNX: dict[str, type["Pointwise"]] = {}
IN_JAX: dict[str, type["Pointwise"]] = {}


@dataclass(frozen=True)
class Forms:
    """Holds the forms of one function: in numpy, and for the vector unit.

    The forms for floats and for integers are None where the vector unit lacks them.
    """

    numpy: Callable[..., Any]
    floats: Form = None
    integers: Form = None
    closed: bool = False  # on integers, it stays in the range of its operands' type
    unsigned: Form = None  # for uint32, if that differs from the form for integers


class Pointwise(Numeric):
    """A pointwise operator works on each element by itself, and its operands broadcast.

    `entry` makes such an operator. One that has attributes is written as a class of its own.
    """

    arity: ClassVar[int]
    conditions: ClassVar[int] = 0  # leading operands that only choose, and keep their type

    def __init_subclass__(cls, name: str = "", tflite: str = "", onnx: str = "", jax: str = ""):
        super().__init_subclass__(name)
        for known, spelling in ((IN_TFLITE, tflite), (IN_ONNX, onnx), (IN_JAX, jax)):
            if spelling:
                known[spelling] = cls

    @classmethod
    def entry(
        cls,
        title: str,
        numpy: Any,
        floats: Form = None,
        integers: Form = None,
        *,
        closed: bool = False,
        unsigned: Form = None,
        **names: str,
    ) -> type[Self]:
        """Returns a new subclass for one function.

        `title` is the name that the subclass is assigned to. In capitals, it is the operator's
        name.
        """
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", title).upper()
        body = {
            "forms": Forms(numpy, floats, integers, closed, unsigned),
            "__module__": __package__,
        }
        return type(title, (cls,), body, name=name, **names)

    @property
    def forms(self) -> Forms:
        return Forms(np.asarray)

    def shape(self, *operands: Tensor) -> Shape:
        return broadcast(*(tensor.shape for tensor in operands))

    def check(self, call: Call[Any]) -> None:
        if len(call.operands) != self.arity:  # a ufunc would take one more as its result's place
            raise call.node.refusal(f"it has {len(call.operands)} inputs, not {self.arity}")
        call.require_shape(self.shape(*call.operands))

    def on_reals(self, call: Call[Any], *operands: Array) -> Any:
        return self.forms.numpy(*operands)

    def form_for(self, dtypes: Sequence[str]) -> Form:
        """Returns the vector unit's form of the function for operands of these types, if any."""
        on_integers = working_type(*dtypes[self.conditions :]) in RANGES
        if on_integers and "uint32" in dtypes[self.conditions :] and self.forms.unsigned:
            return self.forms.unsigned
        return self.forms.integers if on_integers else self.forms.floats

    def expression(self, dtypes: Sequence[str], result: str, *operands: Value) -> Value:
        """Returns the vector unit's expression for the function, without its activation.

        The operands have the types `dtypes`, and the expression has the type `result`.
        """
        first, form = self.conditions, self.form_for(dtypes)
        assert form
        working = working_type(*dtypes[first:])
        working = "uint32" if working in RANGES and "uint32" in dtypes[first:] else working
        pairs = zip(operands[first:], dtypes[first:], strict=True)
        value = form(*operands[:first], *(cast(x, dtype, working) for x, dtype in pairs))
        made = dtypes[-1] if self.forms.closed and working in RANGES else working
        return cast(value, "bool" if isinstance(self, Comparison) else made, result)


class Unary(Pointwise):
    arity = 1


class Binary(Pointwise):
    arity = 2


class Comparison(Binary):
    """A comparison is a binary operator that gives booleans."""
