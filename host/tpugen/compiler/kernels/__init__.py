"""Each operator in numpy: for the host's share of a model, for tables, constants and calibration.

The golden model uses none of this, and a product that depends on an input never runs here, except
to calibrate.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from tpugen.compiler.graph import Array, Graph, Node
from tpugen.compiler.kernels import integer, layout, real, windows
from tpugen.compiler.kernels.call import Call
from tpugen.compiler.quantization import activation_range, from_real, to_real
from tpugen.spec.formats import TYPES

MAX_HOST_ELEMENTS = 1 << 24  # a kernel may hold several copies, in 64 bits
POINTWISE = frozenset(real.POINTWISE)
_REAL = real.POINTWISE | real.ALONG_AXES | windows.KERNELS
OPERATORS = frozenset(_REAL | layout.KERNELS)
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = (*TYPES, "float16", *_INTEGERS)


def require_host_size(node: Node, shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_HOST_ELEMENTS:
        raise node.refusal(
            f"it works on {list(shape)}, and the host takes at most {MAX_HOST_ELEMENTS:,} elements"
        )


def evaluate(graph: Graph, node: Node, values: Mapping[str, Array]) -> Array:
    """`values` has the operands that are not constants."""
    operands = [
        dataclasses.replace(tensor, data=values[tensor.name]) if tensor.data is None else tensor
        for tensor in graph.operands(node)
    ]
    return compute(Call(node, operands, graph.result(node)))


def compute(call: Call) -> Array:
    node, result = call.node, call.result
    for tensor in (*call.operands, result):
        if tensor.dtype not in _TYPES:
            raise node.refusal(f"{tensor.name!r} is {tensor.dtype}, which is not supported")
    with node.blamed(), np.errstate(all="ignore"):
        if node.op in POINTWISE:
            call.require_shape(np.broadcast_shapes(*(t.shape for t in call.operands)))
        if node.op == "RESIZE_BILINEAR":  # it goes an axis at a time, by way of the larger sizes
            call.require_shape([len(positions) for positions in call["positions"]])
            require_host_size(node, np.maximum(call.operands[0].shape, result.shape).tolist())
        if node.op in layout.KERNELS:
            values = layout.KERNELS[node.op](call, *call.arrays)
        elif (exact := integer.exact(call)) is not None:
            values = exact
        else:
            reals = _REAL[node.op](call, *map(to_real, call.operands, call.arrays))
            if "activation" in node.attributes:
                reals = np.clip(reals, *activation_range(node))
            to_even = node.attributes.get("ties_to_even", False)
            values = from_real(result, np.reshape(reals, result.shape), ties_to_even=to_even)
        return np.asarray(values, result.dtype).reshape(result.shape)
