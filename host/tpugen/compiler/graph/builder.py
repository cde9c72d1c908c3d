"""Puts a graph together, for the front ends and for the passes that rewrite one."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tpugen.compiler.graph import meanings
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Graph, Node, Operator, Quantization, Tensor, check_size


class Builder:
    """Collects the tensors and nodes of a graph.

    An operator whose operands are all constants is worked out at once.
    """

    def __init__(self, tensors: Iterable[Tensor] = (), reserved: Iterable[str] = ()) -> None:
        self.tensors = {tensor.name: tensor for tensor in tensors}
        self.nodes: list[Node] = []
        self._taken = {*self.tensors, *reserved}

    def nested(self) -> "Builder":
        """Returns a builder for a subgraph.

        Its tensors' names differ from this builder's, so that a message which names one is clear.
        """
        inner = Builder()
        inner._taken = self._taken
        return inner

    def fresh(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            name = f"{name}#{len(self._taken)}"
        self._taken.add(name)
        return name

    def like(self, tensor: Tensor, role: str, **changes: Any) -> Tensor:
        """Returns a new tensor that is like `tensor`, which it helps to make and is named after."""
        name = self.fresh(f"{tensor.name} ({role})")
        return dataclasses.replace(tensor, name=name, data=None, **changes)

    def constant(self, hint: str, data: Array, quantization: Quantization | None = None) -> Tensor:
        data = np.asarray(data)
        tensor = Tensor(self.fresh(hint), data.shape, data.dtype.name, quantization, data)
        self.tensors[tensor.name] = tensor
        return tensor

    def emit(self, op: Operator, operands: Sequence[Tensor], result: Tensor) -> Tensor:
        node = Node(op, tuple(tensor.name for tensor in operands), (result.name,))
        if isinstance(op, ops.Primitive) and operands and all(t.data is not None for t in operands):
            check_size(result.name, result.shape)
            result = _folded(ops.Call(node, operands, result))
        else:
            self.nodes.append(node)
        self.tensors[result.name] = result
        return result

    def apply(
        self, op: ops.Primitive, *operands: Tensor, like: Tensor | None = None, **changes: Any
    ) -> Tensor:
        """Emits an operator, and returns its result in the shape that the operator gives.

        In all else the result is `like` another tensor, which by default is the first operand.
        """
        like = like or operands[0]
        scale = None if like.is_real else like.quantization
        changes = {"shape": op.shape(*operands), "quantization": scale} | changes
        return self.emit(op, operands, self.like(like, op.name, **changes))

    def finish(self, step: Tensor, result: Tensor) -> Tensor:
        """Puts `result` in the place of a tensor that was just made, and that nothing reads."""
        if step.data is not None:
            return self.emit(ops.Reshape(), [step], result)
        last = self.nodes.pop()
        assert last.outputs == (step.name,)
        return self.emit(last.op, [self.tensors[name] for name in last.inputs], result)

    def reshaped(self, tensor: Tensor, shape: Iterable[int]) -> Tensor:
        return self.apply(ops.Reshape(), tensor, shape=tuple(shape))

    def relabelled(self, tensor: Tensor, way: Quantization | None) -> Tensor:
        """Returns a tensor that holds the same bytes under another scale."""
        same = tensor.quantization == way
        return tensor if same else self.apply(ops.Reshape(), tensor, quantization=way)

    def transposed(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        return self.apply(ops.Transpose(tuple(map(int, order))), tensor)

    def swapped(self, matrices: Tensor) -> Tensor:
        *batch, rows, cols = range(len(matrices.shape))
        return self.transposed(matrices, (*batch, cols, rows))

    def tiled(self, tensor: Tensor, counts: Sequence[int]) -> Tensor:
        """Repeats each whole axis by its count, with the copies along a new axis before it."""
        spread = self.reshaped(tensor, [n for size in tensor.shape for n in (1, size)])
        return self.apply(ops.Repeat(tuple(n for count in counts for n in (int(count), 1))), spread)

    def renamed(self, tensor: Tensor, hint: str) -> Tensor:
        """Gives a tensor a new name, so that another tensor can take its old one."""
        moved = dataclasses.replace(tensor, name=self.fresh(hint))
        self.tensors[moved.name] = moved

        def anew(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(moved.name if name == tensor.name else name for name in names)

        self.nodes = [Node(n.op, anew(n.inputs), anew(n.outputs)) for n in self.nodes]
        return moved

    def graph(self, inputs: Iterable[str], outputs: Iterable[str]) -> Graph:
        return Graph(self.tensors, tuple(self.nodes), tuple(inputs), tuple(outputs)).pruned()

    def rewritten(self, graph: Graph) -> Graph:
        """Returns `graph` with this builder's tensors and nodes in place of its own."""
        return dataclasses.replace(graph, tensors=self.tensors, nodes=tuple(self.nodes)).pruned()


def matmul_graph(rows: int, b: Tensor) -> Graph:
    """Returns a graph that multiplies an input of `rows` rows by the constant `b`.

    The input has the type of `b`, and the product is int32 or float32.
    """
    a = Tensor("a", (rows, b.shape[0]), b.dtype)
    product = Tensor("product", (rows, b.shape[1]), "float32" if b.is_real else "int32")
    node = Node(ops.MatMul(), (a.name, b.name), (product.name,))
    return Graph({t.name: t for t in (a, b, product)}, (node,), (a.name,), node.outputs)


def _folded(call: ops.Call) -> Tensor:
    """Works out a call whose operands are constants, and returns its result as a constant.

    Float weights remember how the model had quantised them, for as long as that stays true.
    """
    op, result, way = call.op, call.result, call.operands[0].quantization
    data, kept = meanings.compute(call), result.quantization
    if result.is_float:
        kept = None
        if isinstance(op, ops.Dequantize) and way and call.operands[0].is_bytes:
            lower = 128 * (call.operands[0].dtype == "uint8")
            kept = dataclasses.replace(way, zero_points=tuple(z - lower for z in way.zero_points))
        elif (
            isinstance(op, ops.Reshape | ops.Transpose | ops.Slice) and way and len(way.scales) == 1
        ):
            kept = way
        elif isinstance(op, ops.Transpose) and way and not op.split:
            kept = dataclasses.replace(way, axis=op.order.index(way.axis % data.ndim))
    return dataclasses.replace(result, quantization=kept, data=data)
