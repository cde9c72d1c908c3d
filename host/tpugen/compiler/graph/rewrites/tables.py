"""Makes a 256-entry table of whatever depends on just one byte, however many operators it takes."""

import dataclasses

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Graph, Node, Tensor
from tpugen.compiler.graph.meanings import compute
from tpugen.compiler.graph.quantization import flipped
from tpugen.spec import isa

# In the order in which the activation unit indexes its table.
BYTES = np.arange(isa.TABLE_ENTRIES).astype(np.int8)
Function = tuple[str, Array]  # the tensor that it depends on, and its value for each byte


def tabulate(graph: Graph, *, unscaled_too: bool) -> Graph:
    """Replaces each function from one byte to another by a look-up in a table.

    Bytes without a scale are plain integers, which a vector unit takes as they are. Their functions
    become tables only with `unscaled_too`.
    """
    functions: dict[str, Function] = {}
    nodes = []
    for node in graph.nodes:
        result = graph.result(node)
        if isinstance(node.op, ops.Pointwise) and (function := _function(graph, node, functions)):
            root, values = functions[result.name] = function
            if result.is_bytes and (unscaled_too or graph.tensors[root].quantization):
                node = Node(ops.Tabulated(tuple(flipped(values).tolist())), (root,), node.outputs)
        nodes.append(node)
    return dataclasses.replace(graph, nodes=tuple(nodes)).pruned()


def _function(graph: Graph, node: Node, functions: dict[str, Function]) -> Function | None:
    result, roots, columns = graph.result(node), set(), []
    for tensor in graph.operands(node):
        if tensor.data is not None and tensor.size == 1:
            values = tensor.data.ravel()
        elif tensor.data is None and tensor.shape == result.shape and tensor.name in functions:
            root, values = functions[tensor.name]
            roots.add(root)
        elif tensor.data is None and tensor.shape == result.shape and tensor.is_bytes:
            values = flipped(BYTES, tensor.dtype)
            roots.add(tensor.name)
        else:
            return None
        columns.append(dataclasses.replace(tensor, shape=values.shape, data=values))
    if len(roots) != 1 or any(map(_varies_by_channel, (*columns, result))):
        return None
    entries = dataclasses.replace(result, shape=BYTES.shape)
    return roots.pop(), compute(ops.Call(node, columns, entries))


def _varies_by_channel(tensor: Tensor) -> bool:
    way = tensor.quantization
    return way is not None and len(way.scales + way.zero_points) > 2
