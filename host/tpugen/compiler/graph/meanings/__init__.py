"""Works nodes out in numpy: for the host's share of a model, tables, constants and calibration.

The golden model uses none of this, and a product that depends on an input never runs here, except
to calibrate or to check.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Graph, Node, Tensor
from tpugen.compiler.graph.meanings import fixed, integer
from tpugen.spec.formats import TYPES

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NARROW = (
    *("int4", "uint4", "int2", "uint2", "float4_e2m1fn"),
    *("float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
)
_TYPES = (*TYPES, "float16", "float64", *_INTEGERS, *_NARROW)


def require_types(node: Node, tensors: Iterable[Tensor], types: Sequence[str] = _TYPES) -> None:
    for tensor in tensors:
        if tensor.dtype not in types:
            raise node.refusal(f"{tensor.name!r} is {tensor.dtype}, which is not supported")


def run(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Runs a graph on its inputs, and returns its outputs."""
    values = {name: t.data for name, t in graph.tensors.items() if t.data is not None}
    values |= zip(graph.inputs, inputs, strict=True)
    for node in graph.nodes:
        values |= results_of(graph, node, values)
    return [values[name] for name in graph.outputs]


def results_of(graph: Graph, node: Node, values: Mapping[str, Array]) -> dict[str, Array]:
    """Returns a node's results, by name. `values` has the operands that are not constants."""
    operands = [
        dataclasses.replace(tensor, data=values[tensor.name]) if tensor.data is None else tensor
        for tensor in graph.operands(node)
    ]
    if isinstance(node.op, ops.Control):
        with node.blamed():
            results = node.op.compute(run, *(tensor.data for tensor in operands))
    else:
        results = [compute(ops.Call(node, operands, graph.result(node)))]
    return dict(zip(node.outputs, results, strict=True))


def evaluate(graph: Graph, node: Node, values: Mapping[str, Array]) -> Array:
    """Returns the result of a node that has just one."""
    (result,) = results_of(graph, node, values).values()
    return result


def compute(call: ops.Call) -> Array:
    node, op, result = call.node, call.op, call.result
    if not isinstance(op, ops.Primitive):
        raise node.refusal("the host cannot work it out")
    require_types(node, (*call.operands, result))
    with node.blamed(), np.errstate(all="ignore"):
        op.check(call)
        if (values := fixed.exact(call)) is None and (values := integer.exact(call)) is None:
            values = op.compute(call, *call.arrays)
        return np.asarray(values, result.dtype).reshape(result.shape)


def rehearse(graph: Graph) -> None:
    """Tries each operator on dummy values, so that a faulty one is refused before any real run."""
    for node in graph.nodes:
        operands = [tensor for tensor in graph.operands(node) if tensor.data is None]
        for tensor in (*operands, *graph.results(node)):
            ops.require_host_size(node, tensor.shape)
        for subgraph in node.op.subgraphs:
            rehearse(subgraph)
        if not node.op.subgraphs:  # a loop might never end
            value = node.op.harmless if isinstance(node.op, ops.Primitive) else 0
            with node.blamed():
                values = {t.name: np.full(t.shape, value, t.dtype) for t in operands}
            evaluate(graph, node, values)
