"""Gives tensors Python's operators, so that a network's code reads as its formulas do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Array, Operator, Tensor


class Formulas(Builder):
    """Builds a graph from terms, and names each new tensor after the current `scope`."""

    scope = ""

    def given(self, name: str, shape: Sequence[int], dtype: str) -> "Term":
        self.tensors[name] = Tensor(self.fresh(name), tuple(shape), dtype)
        return Term(self, self.tensors[name])

    def known(self, values: Array) -> "Term":
        return Term(self, self.constant(f"{self.scope} (constant)", values))


@dataclass(frozen=True)
class Term:
    formulas: Formulas
    tensor: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    def then(
        self, op: Operator, *others: Any, shape: Sequence[int] | None = None, dtype: str = ""
    ) -> "Term":
        """Applies an operator to this term and `others`, and returns the result.

        The other operands are terms, arrays, or numbers, which take this term's type.
        """
        operands = [self.tensor, *(self._term(other).tensor for other in others)]
        if shape is None:
            assert isinstance(op, ops.Primitive)
            shape = op.shape(*operands)
        name = self.formulas.fresh(self.formulas.scope)
        result = Tensor(name, tuple(shape), dtype or self.tensor.dtype)
        return Term(self.formulas, self.formulas.emit(op, operands, result))

    def _term(self, value: Any) -> "Term":
        if isinstance(value, Term):
            return value
        is_array = isinstance(value, np.ndarray)
        return self.formulas.known(value if is_array else np.array(value, self.tensor.dtype))

    def __add__(self, other: Any) -> "Term":
        return self.then(ops.Add(), other)

    def __sub__(self, other: Any) -> "Term":
        return self.then(ops.Sub(), other)

    def __mul__(self, other: Any) -> "Term":
        return self.then(ops.Mul(), other)

    def __matmul__(self, other: Any) -> "Term":
        return self.then(ops.MatMul(), other, dtype="float32")

    def __getitem__(self, slices: tuple[slice, ...]) -> "Term":
        return self.then(ops.Slice(slices))

    def reshape(self, *shape: int) -> "Term":
        whole = np.broadcast_to(False, self.shape).reshape(shape)
        return self.then(ops.Reshape(), shape=whole.shape)

    def transpose(self, *order: int) -> "Term":
        return self.then(ops.Transpose(order))

    def astype(self, dtype: str) -> "Term":
        return self.then(ops.Cast(), dtype=dtype)

    def mean(self) -> "Term":
        """Returns the mean along the last axis, which stays with a size of 1."""
        return self.then(ops.Mean((len(self.shape) - 1,)))

    def argmax(self, axis: int) -> "Term":
        shape = self.shape[:axis] + self.shape[axis + 1 :]
        return self.then(ops.ArgMax(axis), shape=shape, dtype="int32")

    def where(self, chosen: Any, other: Any, dtype: str) -> "Term":
        choices = (x if isinstance(x, Term) else np.array(x, dtype) for x in (chosen, other))
        return self.then(ops.Select(), *choices, dtype=dtype)
