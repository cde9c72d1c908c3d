"""Lowers convolutions and matrix products of bytes, and builds any matrix product's contraction."""

import contextlib
import dataclasses
import math
from typing import Any

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph import quantization
from tpugen.compiler.graph.ir import MAX_TENSOR_BYTES, Array, Refusal, Tensor
from tpugen.compiler.kernels import Clamp, Contraction, Lazy, NoView, View
from tpugen.compiler.kernels.copies import copying
from tpugen.compiler.lower.context import Context, innermost
from tpugen.compiler.lower.sliding import Group, slide
from tpugen.spec.config import Config

_EDGES = 1.3  # a filter reads about this much more than it makes


def multiply(context: Context, left: View, right: View, dtype: str, **rest: Any) -> View:
    """Multiplies [..., M, K] by [..., K, N] into a new buffer, and returns its view.

    Each row of an operand is one run of bytes.
    """
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    (rows, depth), units = left.shape[-2:], right.shape[-1]
    result = context.fresh(dtype, (*batch, rows, units))
    if math.prod(right.shape[:-2]) == 1:  # one matrix for all the rows
        with contextlib.suppress(NoView):
            left, right = left.reshaped(-1, depth), right.reshaped(depth, units)
            batch, rows = (), left.shape[0]
    kernel = Contraction(
        name=context.name,
        source=left.broadcast((*batch, rows, depth)).through(lambda x: x[..., None, :]),
        weights=right.broadcast((*batch, depth, units)).through(lambda w: w[..., None, None, :, :]),
        target=result.reshaped(*batch, rows, 1, units),
        **rest,
    )
    context.add(kernel)
    return result


def matmul(context: Context, call: ops.Call[ops.MatrixProduct]) -> View:
    shape, right = call.op.matrices(call, np.broadcast_to(False, call.operands[1].shape))
    weights = context.view(call.operands[1]).through(lambda w: call.op.matrices(call, w)[1])
    weights, settings = arithmetic(context, call, weights)
    if math.prod(right.shape[:-2]) == 1:
        shape = (math.prod(shape[:-1]), shape[-1])
    source = context.running_along(context.reshaped(context.lazy(call.operands[0]), shape), -1)
    if not weights.is_constant:
        weights = context.running_along(Lazy.of(weights), -1)
    sums = multiply(context, source, weights, call.result.dtype, **settings)
    return sums.reshaped(*call.result.shape)


def convolution(context: Context, call: ops.Call[ops.Convolution]) -> View:
    weights = context.view(call.operands[1]).through(lambda w: call.op.filters(call, w))
    weights, settings = arithmetic(context, call, weights)
    order = innermost(range(len(call.result.shape)), axis := call.op.channel_axis)
    image = context.running_along(Lazy.of(context.view(call.operands[0])), axis)
    (depth, outputs), inputs = weights.shape[2:], image.shape[axis]
    if depth == 1 and weights.is_constant and _is_worth_repeating(call, weights, context.config):
        shape = [outputs if n == axis % len(order) else size for n, size in enumerate(image.shape)]
        repeated = context.fresh(image.dtype, shape, order)
        _repeat_channels(context, *(v.through(call.op.channels_last) for v in (image, repeated)))
        image, inputs = repeated, outputs
    depthwise = depth == 1 and inputs == outputs
    if not weights.is_constant:
        weights = context.in_order(Lazy.of(weights), weights.dtype)
    groups = _groups(context, weights, inputs, depthwise)
    target, kernels = slide(context, call, image, groups, depthwise=depthwise, **settings)
    for kernel in kernels:
        context.add(kernel)
    return target


def _groups(context: Context, weights: View, inputs: int, depthwise: bool) -> list[Group]:
    """Splits a convolution's channels and weights into the groups that run one at a time.

    Several of a grouped convolution's own groups may share a pass, with zeros between them.
    """
    _, width, depth, outputs = weights.shape
    count, units = inputs // depth, outputs * depth // inputs  # of groups, and outputs in each
    step = count if depthwise else 1
    if weights.is_constant and not depthwise:
        step = _groups_at_once(width, count, depth, units, context.config)[1]
    groups = []
    for first in range(0, count, step):
        size = min(step, count - first)
        block = weights[:, :, :, own := slice(first * units, (first + size) * units)]
        if size > 1 and not depthwise:
            feeds = np.arange(size * depth)[:, None] // depth == np.arange(size * units) // units
            block = context.constant(np.tile(block.array, (size, 1)) * feeds)
        groups.append(Group(slice(first * depth, (first + size) * depth), own, block))
    return groups


def _is_worth_repeating(call: ops.Call[ops.Convolution], weights: View, config: Config) -> bool:
    """Returns whether a depth multiplier is best met by repeating each channel first.

    Each repeated channel is then filtered by itself.
    """
    (height, width, _, outputs), source = weights.shape, call.operands[0]
    inputs = source.shape[call.op.channel_axis]
    if inputs in (1, outputs):  # one channel makes a first layer, which has better forms
        return False
    if call.op.spreads or source.size // inputs * outputs > MAX_TENSOR_BYTES:
        return False
    units, strides = outputs // inputs, source.size * outputs / (inputs * call.result.size)
    as_dense = height * _groups_at_once(width, inputs, 1, units, config)[0]
    repeating = strides * _groups_at_once(1, inputs, 1, units, config)[0]
    filtering = max(strides, -(-height * width // config.taps)) * -(-outputs // config.cols)
    return repeating + _EDGES * filtering < as_dense


def _repeat_channels(context: Context, source: View, target: View) -> None:
    ones = context.constant(np.ones((1, 1, 1, target.shape[-1]), np.int8))
    batch = 0 if source.shape[0] == 1 else slice(None)
    for group in _groups(context, ones, source.shape[-1], depthwise=False):
        part = target[batch, :, :, group.outputs]
        copy = copying(context.name, source[batch, :, :, group.inputs], part)
        context.add(dataclasses.replace(copy, weights=group.weights, depthwise=False))


def _groups_at_once(
    width: int, count: int, depth: int, units: int, config: Config
) -> tuple[int, int]:
    """Returns the passes for a line of the window, and how many groups share them.

    Either enough groups share to fill the columns, or all do, as a line is one run of bytes only if
    it has every channel.
    """
    few = max(config.cols // units, 1)
    passes = width * -(-few * depth // config.rows)
    apart = -(-count // few) * -(-few * units // config.cols) * passes
    together = -(-count * units // config.cols) * -(-width * count * depth // config.rows)
    return (together, count) if together <= apart else (apart, few)


def arithmetic(context: Context, call: ops.Call[Any], weights: View) -> tuple[View, dict[str, Any]]:
    """Returns the weights, less their zero points if constant, and a contraction's settings.

    Outputs lie along the last axis of the weights. An int32 result takes the sums as they are.
    """
    node, (source, right, *bias), result = call.node, call.operands, call.result
    outputs, raw = weights.shape[-1], result.dtype == "int32"

    def counting(tensor: Tensor) -> tuple[Array, Array]:
        """Returns a tensor's scales and zero points.

        A product of plain int8, as `tpu.matmul` makes, needs no scales.
        """
        if raw and tensor.dtype == "int8" and tensor.quantization is None:
            return np.ones(1), np.zeros(1, int)
        return quantization.scales_and_zeros(node, tensor)

    if len(bias) > 1:
        raise Refusal("it must have an input, weights and at most a bias")
    (input_scales, input_zeros), (scales, zeros) = counting(source), counting(right)
    if len(input_scales) > 1 or len(set(input_zeros)) > 1:
        raise Refusal(f"{source.name!r} must have one scale and one zero point")
    if not {len(scales), len(zeros)} <= {1, outputs}:
        raise Refusal(f"its weights have {len(scales)} scales for {outputs} channels")
    offsets = np.zeros(outputs, np.int64)
    for tensor in bias:
        if tensor.data is None or tensor.dtype != "int32" or tensor.size != outputs:
            raise Refusal(f"its bias must be {outputs} int32 constants")
        offsets += tensor.data.ravel()
    ratios, clamp = np.ones(1), Clamp()
    if not raw:
        scale, zero = quantization.scale_and_zero(node, result)
        steps = input_scales * scales
        if right.dtype == "uint8":  # as LiteRT's kernels have it
            steps = steps.astype(np.float32).astype(float)
        ratios = steps / scale
        clamp = Clamp(zero, *quantization.clamp_range(node, result, call.op.activation))
    weights, zeros = weights.as_type("int8"), np.broadcast_to(zeros.astype(np.int16), outputs)
    if weights.is_constant and zeros.any():
        weights = context.constant(weights.array - zeros)
    return weights, {
        "channels": quantization.channel_parameters(node, offsets, ratios),
        "weight_zeros": None if weights.is_constant else zeros,
        "pad": int(input_zeros[0]),
        "clamp": clamp,
        "is_packed": bool(context.config.int4) and has_four_bits(weights),
    }


def has_four_bits(weights: View) -> bool:
    """Returns whether the weights are constants that fit in four bits.

    Weights that are all zeros do not count, as an estimate has those stand for any bytes.
    """
    values = weights.array
    return weights.is_constant and -8 <= values.min() <= values.max() <= 7 and bool(values.any())
