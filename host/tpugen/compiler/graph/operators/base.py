"""Defines what the operators that have one result have in common."""

import math
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from tpugen.compiler.graph.ir import Array, Graph, Node, Operator, Refusal, Tensor
from tpugen.compiler.graph.quantization import Bounds, from_real, to_real

MAX_HOST_ELEMENTS = 1 << 24  # a meaning may hold several copies, in 64 bits
UNBOUNDED: Bounds = (-math.inf, math.inf)
ACTIVATIONS: dict[str, Bounds] = {
    "NONE": UNBOUNDED,
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
}
Shape = tuple[int, ...]
_Kind = TypeVar("_Kind", bound=Operator, covariant=True)


@dataclass(frozen=True)
class Call(Generic[_Kind]):
    """A call is a node that has one result, together with its tensors."""

    node: Node
    operands: Sequence[Tensor]
    result: Tensor

    @staticmethod
    def of(graph: Graph, node: Node) -> "Call[Any]":
        return Call(node, graph.operands(node), graph.result(node))

    @property
    def op(self) -> _Kind:
        return typing.cast(_Kind, self.node.op)

    @property
    def arrays(self) -> list[Array]:
        return [np.asarray(tensor.data) for tensor in self.operands]

    def require_shape(self, shape: Sequence[int]) -> None:
        if self.result.shape != tuple(shape):
            name, given = self.result.name, list(self.result.shape)
            raise self.node.refusal(f"{name!r} has shape {given}, not {list(map(int, shape))}")


class Primitive(Operator):
    """A primitive is an operator that has one result, and a meaning in numpy."""

    harmless: ClassVar[int] = 0  # a value that any element of any operand may have
    # Of a call and its operands as they are stored. The caller gives the last reshape.
    compute: ClassVar[Callable[..., Any]]
    # Of its operands: its result's, if they and its attributes settle that.
    shape: ClassVar[Callable[..., Shape]]

    def check(self, call: Call[Any]) -> None:
        """Refuses operands and a result that do not suit the operator, ignoring their values."""


class Numeric(Primitive):
    """A numeric operator works on the real values that its operands stand for.

    It clips its result to the bounds in `activation`.
    """

    activation: Bounds = field(default=UNBOUNDED, kw_only=True)
    on_reals: ClassVar[Callable[..., Any]]  # of a call and its operands' real values

    def compute(self, call: Call[Any], *arrays: Array) -> Array:
        values = self.on_reals(call, *map(to_real, call.operands, arrays))
        low, high = self.activation  # an infinite bound would make floats of whole numbers
        values = values if low == -math.inf else np.maximum(values, low)
        values = values if high == math.inf else np.minimum(values, high)
        return self.stored(call.result, np.reshape(values, call.result.shape))

    def stored(self, result: Tensor, values: Array) -> Array:
        return from_real(result, values)


def broadcast(*shapes: Sequence[int]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listing = " and ".join(str(list(shape)) for shape in shapes)
        raise Refusal(f"the shapes {listing} do not broadcast") from None


def require_host_size(node: Node, shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_HOST_ELEMENTS:
        raise node.refusal(
            f"it works on {list(shape)}, and the host takes at most {MAX_HOST_ELEMENTS:,} elements"
        )
