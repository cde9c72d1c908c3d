"""Works out how far apart two correct values of a layer may lie."""

import dataclasses
from collections.abc import Mapping

import ml_dtypes
import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Graph, Node, Tensor
from tpugen.compiler.graph.meanings import evaluate
from tpugen.compiler.graph.quantization import along_axis, to_real

Values = Mapping[str, Array]
FLOAT_SHARE = 1e-3
_CANCELLING = (ops.Product, ops.Add, ops.Sub, ops.Sum, ops.Mean, ops.AveragePool)


def float_tolerance(node: Node, operands: Values, expected: Array, share: float) -> Array:
    """Returns the error allowed in each float: `share` of its own size and of a typical size.

    A sum that comes out near zero needs the second part.
    """
    epsilon = float(ml_dtypes.finfo(expected.dtype).eps)
    share = max(share, min(4 * epsilon, 1 / 32))
    floor = 1e-6  # runtimes approximate such functions as tanh to about this
    if isinstance(node.op, _CANCELLING):  # the result may be nothing but its terms' rounding
        terms = [_typical(operands[name]) for name in node.inputs if name in operands]
        floor = share / 100 * min(terms, default=0) + 1e-37
    return share * (np.abs(_finite(expected)) + _typical(expected)) + floor


def bf16_bound(graph: Graph, node: Node, operands: Values) -> Array:
    """Returns the most that rounding the operands to bf16 can change each result of a product.

    Rounding moves each operand by at most 2^-8 of itself, and so each term by 2^-7.
    """
    sizes = {
        t.name: dataclasses.replace(t, data=np.abs(_known(t, operands)))
        for t in graph.operands(node)
    }
    assert isinstance(node.op, ops.Product)
    plain = dataclasses.replace(node, op=dataclasses.replace(node.op, activation=ops.UNBOUNDED))
    terms = evaluate(dataclasses.replace(graph, tensors={**graph.tensors, **sizes}), plain, {})
    return 2.0**-7 * _finite(terms)


def undefined_in_tflite(graph: Graph, node: Node, values: Values) -> Array:
    """Returns a mask of the results for which TFLite's kernels give garbage, and ours give zero.

    These are tiny quotients, and a detector's spare rows.
    """
    result, source = graph.result(node), next(iter(node.inputs), None)
    if isinstance(node.op, ops.Div) and result.is_bytes:
        with np.errstate(all="ignore"):
            quotients = np.divide(*(to_real(t, _known(t, values)) for t in graph.operands(node)))
        return np.abs(quotients) <= along_axis(result, 1)[0] / 2
    tables = [n.outputs[0] for n in graph.nodes if isinstance(n.op, ops.Detect)]
    if isinstance(node.op, ops.Slice) and source in tables:
        table = values[node.inputs[0]]
        spare = np.zeros_like(table)
        spare[..., :-1] = ~table[..., :-1].any(axis=-1, keepdims=True)  # the last is the count
        return evaluate(graph, node, {node.inputs[0]: spare}) != 0
    return np.zeros((), bool)


def difference(found: Array, expected: Array, tolerance: Array | float) -> str | None:
    """Describes how `found` differs from `expected`, or returns None if it is within tolerance."""
    if found.shape != expected.shape:
        return f"its shape is {list(found.shape)}, not {list(expected.shape)}"
    with np.errstate(invalid="ignore"):
        near = (found == expected) | ((found != found) & (expected != expected))
        if np.any(tolerance):
            near |= np.abs(found.astype(float) - expected.astype(float)) <= tolerance
    if near.all():
        return None
    first = tuple(np.argwhere(~near)[0].tolist())
    return (
        f"{np.count_nonzero(~near):,} of {near.size:,} values differ; "
        f"at {list(first)} it has {found[first]!s}, not {expected[first]!s}"
    )


def _known(tensor: Tensor, values: Values) -> Array:
    return values[tensor.name] if tensor.data is None else tensor.data


def _finite(values: Array) -> Array:
    return np.nan_to_num(values.astype(float), posinf=0, neginf=0)


def _typical(values: Array) -> float:
    """Returns the median size of the finite values that are not zero.

    With a mean, a mask's −10^9 would excuse errors in the values beside it.
    """
    sizes = np.abs(_finite(values))
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 0
