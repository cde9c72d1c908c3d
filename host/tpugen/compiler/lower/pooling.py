"""Lowers pooling and reductions of bytes to depthwise contractions with constant weights."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph import quantization
from tpugen.compiler.graph.operators import MAX_WINDOW, Call, axes_of
from tpugen.compiler.kernels import Axis, Clamp, Contraction, Lazy, View
from tpugen.compiler.kernels.copies import images_over, loops_over, take_run
from tpugen.compiler.lower.context import Context
from tpugen.compiler.lower.sliding import Group, slide
from tpugen.spec.ranges import overlap

# The rescale rounds twice. Three spare bits keep the first rounding from ever moving the second.
_AVERAGE_WEIGHT = 8


def _rescaling(call: Call[ops.Numeric], *, centres: bool = False) -> tuple[float, int, Clamp]:
    """Returns the ratio of the scales, the input's origin, and a clamp that adds the output's.

    Where the scales agree, TFLite's pooling rounds the values as they stand, about their own zero.
    """
    (source,), node, result = call.operands, call.node, call.result
    (input_scale, origin), (scale, zero) = (
        quantization.scale_and_zero(node, t) for t in (source, result)
    )
    if (input_scale, origin) == (scale, zero) and not centres:
        origin = zero = -128 * (source.dtype == "uint8")
    return (
        input_scale / scale,
        origin,
        Clamp(zero, *quantization.clamp_range(node, result, call.op.activation)),
    )


def _pool(
    context: Context, call: Call[ops.Pool], weight: int, **settings: Any
) -> tuple[View, Iterator[Contraction]]:
    ratio, origin, clamp = _rescaling(call)
    axes_of(call, call.op.window)
    count = call.result.shape[call.op.channel_axis]
    weights = context.constant(np.array(weight, np.int8)).broadcast((*call.op.window, 1, count))
    channels = quantization.channel_parameters(call.node, np.full(count, -origin), ratio)
    group = Group(slice(count), slice(count), weights)
    image = context.running_along(Lazy.of(context.view(call.operands[0])), call.op.channel_axis)
    return slide(
        context, call, image, [group], depthwise=True, channels=channels, clamp=clamp, **settings
    )


def max_pool(context: Context, call: Call[ops.Pool]) -> View:
    target, kernels = _pool(context, call, 1, maximum=True, pad=-128)
    for kernel in kernels:
        context.add(kernel)
    return target


def average_pool(context: Context, call: Call[ops.Pool]) -> View:
    """Lowers an average pooling of bytes.

    Padding does not count, so outputs are grouped by how much of the image they see.
    """
    ratio, origin, _ = _rescaling(call)
    target, kernels = _pool(context, call, _AVERAGE_WEIGHT)
    for kernel in kernels:
        for (rows, ys), (cols, xs) in itertools.product(_by_count(kernel, 0), _by_count(kernel, 1)):
            total = _AVERAGE_WEIGHT * rows * cols
            bias = np.full(kernel.target.shape[-1], -origin * total)
            part = dataclasses.replace(
                kernel,
                target=kernel.target[*map(range, kernel.batch), ys, xs],
                padding=(-_first_input(kernel, 0, ys.start), -_first_input(kernel, 1, xs.start)),
                channels=quantization.channel_parameters(call.node, bias, ratio / max(total, 1)),
            )
            context.add(part)
    return target


def _first_input(kernel: Contraction, axis: int, output: int) -> int:
    return output * kernel.stride[axis] - kernel.padding[axis]


def _by_count(kernel: Contraction, axis: int) -> Iterator[tuple[int, range]]:
    """Yields runs of outputs along one axis whose windows hold equally many real elements.

    Each run comes after that number of elements.
    """

    def count(output: int) -> int:
        start, image = _first_input(kernel, axis, output), range(kernel.source.shape[axis - 3])
        return len(overlap(range(start, start + kernel.weights.shape[axis]), image))

    for elements, run in itertools.groupby(kernel.outputs[axis], count):
        outputs = list(run)
        yield elements, range(outputs[0], outputs[-1] + 1)


def reduction(context: Context, call: Call[ops.Reduce]) -> View:
    """Lowers MEAN, SUM or REDUCE_MAX to a window of one row, along what is reduced."""
    source, axes, op = context.view(call.operands[0]), call.op.axes, call.op
    kept = [axis for axis in source.order if axis not in axes]
    count = math.prod(source.shape[axis] for axis in axes)
    if count > MAX_WINDOW or count * call.result.size != call.operands[0].size:
        raise call.node.refusal(f"it must make each output of at most {MAX_WINDOW:,} elements")
    if len(loops_over([source], axes)) > 1:
        source = context.laid_out(Lazy.of(source), source.dtype, [*kept[:-1], *axes, *kept[-1:]])
    _, (step,) = [*loops_over([source], axes), Axis(1, (1,))][0]
    shape = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
    target = context.fresh(call.result.dtype, shape, [*axes, *kept])

    ratio, origin, clamp = _rescaling(call, centres=True)
    multiplier, exponent = quantization.fixed_point(ratio)
    if exponent > 30:
        raise call.node.refusal(f"its scales multiply by {ratio:g}; the limit is 2^30")
    if isinstance(op, ops.Mean):
        multiplier, exponent = quantization.mean_multiplier(multiplier, exponent, count)
    loops = loops_over([source, target], kept)
    channels = take_run(loops)
    bias = np.full(channels, -origin * (1 if isinstance(op, ops.ReduceMax) else count))
    loops = [Axis(1, (0, 0)), *sorted(loops, key=lambda loop: -loop.size)]
    for first, image in images_over([source, target], loops, channels):
        kernel = Contraction(
            name=context.name,
            source=first.restrided((first.shape[0], count, channels), (first.strides[0], step, 1)),
            weights=context.constant(np.ones((), np.int8)).broadcast((1, count, 1, channels)),
            target=image,
            channels=quantization.packed_channels(bias, multiplier, exponent),
            depthwise=True,
            maximum=isinstance(op, ops.ReduceMax),
            clamp=clamp,
        )
        context.add(kernel)
    return target.reshaped(*call.result.shape)
