"""Translates TFLite's operators that work a shape out, or fill one.

A model of open batch size has many of them.
"""

from collections.abc import Sequence

import numpy as np

from tpugen.compiler.frontends.tflite.node import Operator, Rule
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Tensor


def _repeat(operator: Operator, source: Tensor, counts: Sequence[int]) -> None:
    """Makes the result by repeating the whole of each axis of `source`, as `counts` says."""
    result = operator.shaped(count * size for count, size in zip(counts, source.shape, strict=True))
    if source.data is not None:
        ops.require_host_size(operator.node, result.shape)
        return operator.give(np.tile(source.data, counts))
    operator.emit(ops.Reshape(), [operator.builder.tiled(source, counts)], result.shape)


def _broadcast_to(operator: Operator) -> None:
    fills = operator.kind == "FILL"
    source, shape = operator.operands[fills], operator.constant(not fills)
    if list(ops.broadcast(source.shape, shape)) != shape:
        raise operator.node.refusal(f"it cannot spread {list(source.shape)} over {shape}")
    sizes = (*[1] * (len(shape) - len(source.shape)), *source.shape)
    counts = [whole // size for whole, size in zip(shape, sizes, strict=True)]
    _repeat(operator, operator.builder.reshaped(source, sizes), counts)


def _range(operator: Operator) -> None:
    first, stop, step = (operator.array(position).item() for position in range(3))
    if operator.result.is_real:
        raise operator.node.refusal("it must count in whole numbers")
    ops.require_host_size(operator.node, [(stop - first) // step])
    operator.give(np.arange(first, stop, step))


def _product(operator: Operator) -> None:
    if operator.source.quantization:
        raise operator.node.refusal("its operand must not be quantised")
    axes = tuple(set(map(operator.axis, operator.constant(1))))
    operator.give(operator.array(0).prod(axes, keepdims=operator.options("Reducer").KeepDims()))


RULES: dict[str, Rule] = {
    "TILE": lambda operator: _repeat(operator, operator.source, operator.constant(1)),
    **dict.fromkeys(("BROADCAST_TO", "FILL"), _broadcast_to),
    "SHAPE": lambda operator: operator.give(operator.source.shape),
    "BROADCAST_ARGS": lambda o: o.give(ops.broadcast(o.constant(0), o.constant(1))),
    "RANGE": _range,
    "REDUCE_PROD": _product,
}
