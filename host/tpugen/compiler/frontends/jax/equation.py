"""What the rule for a JAX primitive is given."""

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
    """Its result has that shape, and the type of its first operand."""
    return OPERATOR.bind(*operands, op=op, shape=tuple(shape))


class Unsupported(Exception):
    """Its text, if any, says which use of the primitive."""


@dataclass(frozen=True)
class Mesh:
    """A pod, with JAX's names for its axes. A single name stands for all of them."""

    pod: Topology
    names: tuple[Hashable, ...] = ()

    @property
    def sizes(self) -> list[tuple[Hashable, int]]:
        sizes = self.pod.sizes if len(self.names) > 1 else [self.pod.chips]
        return list(zip(self.names, sizes, strict=False))

    def axes(self, names: Any) -> tuple[int, ...] | None:
        """The pod's, for those names. None is all, in order."""
        axes = [axis for axis, _ in self.parties(names)]
        return None if None in axes else tuple(axis for axis in axes if axis is not None)

    def parties(self, names: Any) -> list[tuple[int | None, int]]:
        """The pod's axis for each of those that has several chips, and how many. None is all."""
        names = names if isinstance(names, tuple | list) else (names,)
        if tuple(names) == self.names:
            return [(None, self.pod.chips)] * (self.pod.chips > 1)
        axes = map(self.names.index, names)
        return [(axis, self.pod.sizes[axis]) for axis in axes if self.pod.sizes[axis] > 1]


@dataclass
class Equation:
    """Indexing gives a parameter."""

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
        """By default of all its operands."""
        self.builder.emit(op, operands or self.operands, self.result)

    def step(self, op: ops.Primitive, *operands: Tensor, **changes: Any) -> Tensor:
        """A tensor on the way to the result, and by default of its type."""
        return self.builder.apply(op, *operands, like=self.result, **changes)

    def number(self, value: float, dtype: str = "float32") -> Tensor:
        return self.builder.constant("constant", np.asarray(value, dtype))

    def constants(self, first: int) -> list[np.ndarray] | None:
        """The operands from `first` on, if all are known."""
        known = [tensor.data for tensor in self.operands[first:] if tensor.data is not None]
        return known if len(known) == len(self.operands) - first else None

    def constant(self, position: int, role: str) -> np.ndarray:
        if (data := self.operands[position].data) is None:
            raise Unsupported(f"with a computed {role}")
        return data
