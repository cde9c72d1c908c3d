"""Defines what the rule for a JAX primitive is given."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend import core

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Operator, Tensor
from tpugen.spec.topology import Topology

# It lets an expansion use an operator of the graph.
OPERATOR = core.Primitive("tpugen")
OPERATOR.def_abstract_eval(lambda x, *_, op, shape: jax.core.ShapedArray(shape, x.dtype))


def applied(op: Operator, shape: Sequence[int], *operands: jax.Array) -> jax.Array:
    """Applies an operator of the graph to JAX arrays.

    The result has the given shape, and the type of the first operand.
    """
    return OPERATOR.bind(*operands, op=op, shape=tuple(shape))


class Unsupported(Exception):
    """Says that a primitive cannot be compiled. Its text, if any, says which use of it cannot."""


@dataclass(frozen=True)
class Mesh:
    """A mesh is a pod, with JAX's names for its axes. A single name stands for all the axes."""

    pod: Topology
    names: tuple[Hashable, ...] = ()

    @property
    def sizes(self) -> list[tuple[Hashable, int]]:
        sizes = self.pod.sizes if len(self.names) > 1 else [self.pod.chips]
        return list(zip(self.names, sizes, strict=False))

    def axes(self, names: Any) -> tuple[int, ...] | None:
        """Returns the pod's axes for the given names, or None for all of them in order."""
        axes = [axis for axis, _ in self.parties(names)]
        return None if None in axes else tuple(axis for axis in axes if axis is not None)

    def parties(self, names: Any) -> list[tuple[int | None, int]]:
        """Returns the pod's axis and its count of chips, for each name that has several chips.

        An axis of None stands for all the axes.
        """
        names = names if isinstance(names, tuple | list) else (names,)
        if tuple(names) == self.names:
            return [(None, self.pod.chips)] * (self.pod.chips > 1)
        axes = map(self.names.index, names)
        return [(axis, self.pod.sizes[axis]) for axis in axes if self.pod.sizes[axis] > 1]


@dataclass
class Equation:
    """Presents one equation of a jaxpr to its rule. Indexing it gives a parameter by name."""

    builder: Builder
    operands: list[Tensor]
    results: list[Tensor]
    parameters: Mapping[str, Any]
    mesh: Mesh | None = None

    def __getitem__(self, name: str) -> Any:
        return self.parameters[name]

    @property
    def result(self) -> Tensor:
        return self.results[0]

    def emit(self, op: Operator, *operands: Tensor) -> None:
        """Emits an operator that makes the result, by default from all the operands."""
        self.builder.emit(op, operands or self.operands, self.result)

    def step(self, op: ops.Primitive, *operands: Tensor, **changes: Any) -> Tensor:
        """Emits a step on the way to the result, and returns its tensor.

        By default that tensor has the result's type.
        """
        return self.builder.apply(op, *operands, like=self.result, **changes)

    def number(self, value: float, dtype: str = "float32") -> Tensor:
        return self.builder.constant("constant", np.asarray(value, dtype))

    def constants(self, first: int) -> list[np.ndarray] | None:
        """Returns the values of the operands from `first` on, if they are all constants."""
        known = [tensor.data for tensor in self.operands[first:] if tensor.data is not None]
        return known if len(known) == len(self.operands) - first else None

    def constant(self, position: int, role: str) -> np.ndarray:
        if (data := self.operands[position].data) is None:
            raise Unsupported(f"with a computed {role}")
        return data
