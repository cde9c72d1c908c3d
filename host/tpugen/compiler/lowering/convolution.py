"""Convolutions and matrix products."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpugen.compiler.graph import Node
from tpugen.compiler.layers import Clamp, Layer
from tpugen.compiler.lowering.context import Context, require_rank
from tpugen.compiler.quantization import channel_parameters, clamp_range, scale_and_zero, scales_of

Weights = NDArray[np.int8]


def conv_2d(context: Context, node: Node) -> Iterator[Layer]:
    weights = _weights(context, node, rank=4).transpose(1, 2, 3, 0)
    if _input_channels(context, node) != weights.shape[2]:
        raise node.refusal("its input and its weights differ in channels; groups are not supported")
    return _slide(context, node, weights, depthwise=False)


def depthwise_conv_2d(context: Context, node: Node) -> Iterator[Layer]:
    weights = _weights(context, node, rank=4).transpose(1, 2, 0, 3)
    inputs, outputs = _input_channels(context, node), weights.shape[3]
    if weights.shape[2] != 1 or outputs % inputs:
        raise node.refusal(f"its weights do not suit an input of {inputs} channels")
    if outputs == inputs:
        return _slide(context, node, weights, depthwise=True)
    # With a depth multiplier a column needs another channel than its own, so it is run dense.
    feeds = np.arange(inputs)[:, None] == np.arange(outputs) // (outputs // inputs)
    return _slide(context, node, weights * feeds, depthwise=False)


def fully_connected(context: Context, node: Node) -> Iterator[Layer]:
    weights = _weights(context, node, rank=2).T[None, None]
    source, result = context.graph.operands(node)[0], context.graph.result(node)
    depth, units = weights.shape[2:]
    if source.size % depth or result.shape[-1:] != (units,):
        raise node.refusal(f"its input and output do not suit weights of {units}×{depth}")
    if source.size // depth != result.size // units:
        raise node.refusal("its input and output differ in rows")
    arithmetic = _arithmetic(context, node, weights)
    target = context.rows(result, units)
    yield Layer(source=context.rows(source, depth), target=target, region=target.box, **arithmetic)


def matmul(context: Context, node: Node) -> Iterator[Layer]:
    """int8 × constant int8 → int32."""
    a, b = context.graph.operands(node)
    if b.data is None:
        raise node.refusal("its second operand must be a constant")
    depth, units = b.shape
    target = context.rows(context.graph.result(node), units)
    yield Layer(
        source=context.rows(a, depth),
        target=target,
        region=target.box,
        weights=b.data[None, None],
        channels=channel_parameters(node, np.zeros(units), 1),
    )


def _input_channels(context: Context, node: Node) -> int:
    source = context.graph.operands(node)[0]
    require_rank(node, source, 4)
    return source.shape[3]


def _weights(context: Context, node: Node, rank: int) -> Weights:
    source, weights, *_ = context.graph.operands(node)
    scales_of(node, source), scales_of(node, weights)
    require_rank(node, weights, rank)
    if weights.data is None:
        raise node.refusal("its weights must be constants")
    if weights.quantization and any(weights.quantization.zero_points):
        raise node.refusal("its weights must have a zero point of 0")
    return weights.data


def _slide(context: Context, node: Node, weights: Weights, *, depthwise: bool) -> Iterator[Layer]:
    (height, width, inputs, outputs), (dy, dx) = weights.shape, node.attributes["dilation"]
    if min(dy, dx) < 1:
        raise node.refusal("its dilations must be at least 1")
    window = ((height - 1) * dy + 1, (width - 1) * dx + 1)
    padding = context.padding(node, window, outputs)
    dilated = np.zeros((*window, inputs, outputs), np.int8)
    dilated[::dy, ::dx] = weights
    arithmetic = _arithmetic(context, node, dilated)
    for source, target in context.batch(node):
        yield Layer(
            source=source,
            target=target,
            region=target.box,
            depthwise=depthwise,
            stride=tuple(node.attributes["stride"]),
            padding=padding,
            **arithmetic,
        )


def _arithmetic(context: Context, node: Node, weights: Weights) -> dict[str, Any]:
    """The input's zero point is folded into the bias, so the padding must hold it too."""
    source, filters, *bias = context.graph.operands(node)
    result, outputs = context.graph.result(node), weights.shape[3]
    input_scale, input_zero = scale_and_zero(node, source)
    output_scale, output_zero = scale_and_zero(node, result)
    scales = np.array(scales_of(node, filters))
    if len(scales) not in (1, outputs):
        raise node.refusal(f"its weights have {len(scales)} scales for {outputs} channels")
    offsets = -input_zero * weights.sum(axis=(0, 1, 2), dtype=np.int64)
    for tensor in bias:
        if tensor.data is None or tensor.dtype != "int32" or tensor.size != outputs:
            raise node.refusal(f"its bias must be {outputs} int32 constants")
        offsets += tensor.data.ravel()
    return {
        "weights": weights,
        "channels": channel_parameters(node, offsets, input_scale * scales / output_scale),
        "pad": input_zero,
        "clamp": Clamp(output_zero, *clamp_range(node, result)),
    }
