"""The graph IR that front ends produce and program files store. Images are NHWC."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpugen.spec.errors import InputError

MAX_TENSOR_BYTES = 1 << 28


@dataclass(frozen=True)
class Quantization:
    """real = scale × (q − zero_point), for a whole tensor or for each output channel."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    quantization: Quantization | None = None
    data: NDArray[Any] | None = None  # if it is a constant

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Node:
    """One operator. Its name, operands and attributes are listed in docs/compiler.md."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.op} {self.outputs[0]!r}" if self.outputs else self.op

    def refusal(self, reason: str) -> InputError:
        return InputError(f"cannot compile {self}: {reason}")


@dataclass(frozen=True)
class Graph:
    """`nodes` are in an order in which they can run."""

    tensors: Mapping[str, Tensor]
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def operands(self, node: Node) -> list[Tensor]:
        return [self.tensors[name] for name in node.inputs]

    def result(self, node: Node) -> Tensor:
        return self.tensors[node.outputs[0]]

    @property
    def macs(self) -> int:
        """Multiply-accumulates of one inference, padding included."""
        return sum(map(self.macs_of, self.nodes))

    def macs_of(self, node: Node) -> int:
        if node.op not in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MATMUL"):
            return 0
        result = self.result(node)
        return result.size // result.shape[-1] * self.operands(node)[1].size


def matmul_graph(rows: int, b: Tensor) -> Graph:
    """An int8 input of `rows` rows times the constant `b`, as int32."""
    a, product = (
        Tensor("a", (rows, b.shape[0]), "int8"),
        Tensor("product", (rows, b.shape[1]), "int32"),
    )
    node = Node("MATMUL", (a.name, b.name), (product.name,))
    return Graph({t.name: t for t in (a, b, product)}, (node,), (a.name,), node.outputs)


def check_size(name: str, shape: tuple[int, ...]) -> None:
    if min(shape, default=1) < 1 or math.prod(shape) > MAX_TENSOR_BYTES:
        raise InputError(
            f"tensor {name!r} has shape {list(shape)}; a tensor must have "
            f"from 1 to {MAX_TENSOR_BYTES:,} elements"
        )


def check_structure(graph: Graph) -> None:
    """Every tensor has a usable size, and is made once before it is used."""
    for tensor in graph.tensors.values():
        check_size(tensor.name, tensor.shape)
    known = {*graph.inputs, *(t.name for t in graph.tensors.values() if t.data is not None)}
    for node in graph.nodes:
        if unknown := set(node.inputs) - known:
            raise node.refusal(f"no earlier operator makes its input {min(unknown)!r}")
        if len(node.outputs) != 1 or node.outputs[0] in known:
            raise node.refusal("it must have one output, which nothing else makes")
        known.add(node.outputs[0])
    if unmade := set(graph.outputs) - {node.outputs[0] for node in graph.nodes}:
        raise InputError(f"no operator makes the model's output {min(unmade)!r}")
