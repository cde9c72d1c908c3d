"""Lowers products of floats, and the windows that the vector unit slides."""

import functools
import math
import operator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tpugen.compiler.expressions import Reduction
from tpugen.compiler.expressions.integers import RANGES, maximum
from tpugen.compiler.expressions.values import Value
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Refusal, Tensor
from tpugen.compiler.graph.operators import Axis, Call, axes_of
from tpugen.compiler.graph.quantization import along_axis, to_real
from tpugen.compiler.kernels import Lazy, View
from tpugen.compiler.lower.context import Context, has_vector_unit, held
from tpugen.compiler.lower.layout import padded
from tpugen.compiler.lower.products import has_four_bits, multiply
from tpugen.compiler.lower.reductions import reduced
from tpugen.compiler.lower.sliding import Group, slide
from tpugen.golden import floats
from tpugen.spec.formats import Format
from tpugen.spec.ranges import pieces
from tpugen.spec.vector import STREAMS


def _format(context: Context, dtype: str) -> Format:
    """Returns the format in which the MXU takes `dtype`: its own int8 or FP8, or else bf16."""
    return next((f for f in context.config.formats if f.dtype.name == dtype), Format.BF16)


def _operand(context: Context, source: Lazy, format: Format) -> View:
    """Returns `source` in `format` for the MXU.

    Each of its rows is one run of bytes, but constant int8 weights keep their strides.
    """
    view = source.view
    is_ready = view and view.dtype == format.dtype.name and (view.is_run or format is Format.INT8)
    if view and view.is_constant and is_ready:
        return view
    if view and view.is_constant:
        data = floats.narrow(view.array.astype(np.float32), format, saturate=True)
        return context.constant(data.view(format.dtype).reshape(source.shape))
    return context.running_along(source, -1, format.dtype.name)


def _weights(context: Context, call: Call[ops.Product]) -> tuple[Lazy, Lazy | None]:
    """Returns a product's weights, and their scales if they have any.

    Weights that the model had quantised stay whole numbers, and have a scale for each output.
    """
    tensor = call.operands[1]
    way, rank = tensor.quantization, len(tensor.shape)
    if way and tensor.data is not None:
        by_output = len(way.scales) == 1 or not (way.axis - call.op.filter_axis) % rank
        real, (scales, _) = to_real(tensor, tensor.data), along_axis(tensor, rank)
        with np.errstate(all="ignore"):
            steps = np.rint(real / scales)
        if by_output and np.allclose(steps * scales, real, 1e-6, 0) and np.abs(steps).max() <= 256:
            fits = np.array_equal(steps, np.clip(steps, -128, 127))
            whole = View.of(tensor.name, steps.astype("int8" if fits else "float32"))
            return Lazy.of(whole), Lazy.of(context.constant(np.ravel(scales)))
    return _floats(context, tensor), None


def _floats(context: Context, tensor: Tensor) -> Lazy:
    if tensor.is_real:
        return context.lazy(tensor)
    if tensor.data is None:
        raise Refusal("its operands must all be floats, or all be quantised")
    return Lazy.of(View.of(tensor.name, to_real(tensor, tensor.data).astype(np.float32)))


def _finished(context: Context, call: Call, sums: Lazy, scales: Lazy | None) -> Lazy:
    if scales:
        sums = context.apply(Value.__mul__, sums, scales)
    for bias in call.operands[2:]:
        sums = context.apply(Value.__add__, sums, context.reshaped(_floats(context, bias), [-1]))
    return sums


def matmul(context: Context, call: Call[ops.MatrixProduct]) -> Lazy:
    x, (weights, scales) = _floats(context, call.operands[0]), _weights(context, call)
    shape, _ = call.op.matrices(call, np.broadcast_to(False, weights.shape))
    format = _format(context, x.dtype)
    weights = weights.through(lambda w: call.op.matrices(call, w)[1])
    left = _operand(context, context.reshaped(x, shape, format.dtype.name), format)
    right = _operand(context, weights, _format(context, weights.dtype))
    return _finished(context, call, Lazy.of(multiply(context, left, right, "float32")), scales)


def scaled_matmul(context: Context, call: Call[ops.ScaledMatMul]) -> Lazy:
    """Lowers a matrix product whose weights have scales for each group of rows.

    Each group is a product of its own, whose epilogue scales its sums and adds them in place.
    """
    call.op.check(call)
    x, weights, scales = map(context.lazy, call.operands)
    left = _operand(context, x, _format(context, x.dtype))
    right = _operand(context, weights, _format(context, weights.dtype))
    is_packed = bool(context.config.int4) and right.dtype == "int8" and has_four_bits(right)
    total, so_far = None, context.fresh("float32", call.result.shape)
    for number, rows in enumerate(pieces(range(right.shape[0]), call.op.group)):
        if total:
            context.write(total, so_far)
        sums = multiply(context, left[:, rows], right[rows,], "float32", is_packed=is_packed)
        own = scales.through(operator.itemgetter(slice(number, number + 1)))
        total = context.apply(Value.__mul__, Lazy.of(sums), own)
        total = context.apply(Value.__add__, total, Lazy.of(so_far)) if number else total
    assert total
    return total


def _windows(context: Context, image: Lazy, axes: list[Axis], fill: float) -> Lazy:
    """Returns the windows of an NHWC image, as [n, y, x, channel, tap down, tap across]."""
    extents = [(axis.taps - 1) * axis.dilation + 1 for axis in axes]
    widths = [
        (axis.padding, (axis.outputs - 1) * axis.stride + extent - axis.padding - size)
        for axis, extent, size in zip(axes, extents, image.shape[1:], strict=False)
    ]
    image = padded(context, image, [(0, 0), *widths, (0, 0)], fill, held(image))
    down, across = axes
    steps = np.s_[:, :: down.stride, :: across.stride, :, :: down.dilation, :: across.dilation]
    return context.moved(image, lambda x: sliding_window_view(x, extents, (1, 2))[steps])


def _as_result(call: Call[ops.Sliding], image: Lazy) -> Lazy:
    axis = call.op.channel_axis
    return image.through(lambda x: np.moveaxis(x, -1, axis).reshape(call.result.shape))


def convolution(context: Context, call: Call[ops.Convolution]) -> Lazy:
    x, (weights, scales) = _floats(context, call.operands[0]), _weights(context, call)
    weights = weights.through(lambda w: call.op.filters(call, w))
    depth, channels = weights.shape[2:]
    groups = x.shape[call.op.channel_axis] // depth
    is_thin = groups > 1 and min(depth, channels // groups) == 1 and has_vector_unit(context.config)
    sums = (_by_lanes if is_thin else _by_array)(context, call, x, weights, groups)
    return _as_result(call, _finished(context, call, sums, scales))


def _by_array(
    context: Context, call: Call[ops.Convolution], x: Lazy, weights: Lazy, count: int
) -> Lazy:
    """Lowers a convolution to the MXU, which slides its window over floats as over bytes."""
    image = context.running_along(x, call.op.channel_axis, _format(context, x.dtype).dtype.name)
    format = _format(context, weights.dtype)
    if weights.view and weights.view.is_constant:
        filters = _operand(context, weights, format)
    else:
        filters = context.in_order(weights, format.dtype.name)
    inputs, outputs = pieces(range(count * filters.shape[2]), filters.shape[2]), filters.shape[3]
    groups = [
        Group(slice(own.start, own.stop), slice(made.start, made.stop), filters[:, :, :, made])
        for own, made in zip(inputs, pieces(range(outputs), outputs // count), strict=True)
    ]
    sums, kernels = slide(context, call, image, groups)
    for kernel in kernels:
        context.add(kernel)
    return Lazy.of(sums).through(call.op.channels_last)


def _by_lanes(
    context: Context, call: Call[ops.Convolution], x: Lazy, weights: Lazy, groups: int
) -> Lazy:
    """Lowers a depthwise convolution, or a gradient of one, to the vector unit.

    On the array, each group would have only one row or one column.
    """
    (height, width, depth, channels), image = weights.shape, x.through(call.op.channels_last)
    axes, weights = axes_of(call, (height, width), channels), context.once(weights)
    if call.op.spreads:
        image, axes = _spread(context, image, axes)
        weights = weights.through(lambda w: w[::-1, ::-1])
    windows = _windows(context, image, axes, 0)
    pixels = windows.shape[:3]
    windows = windows.through(lambda a: a.reshape(*pixels, groups, 1, depth, height, width))
    taps = weights.through(
        lambda w: w.transpose(3, 2, 0, 1).reshape(groups, -1, depth, height, width)
    )
    terms = context.apply(Value.__mul__, windows, taps, dtype="float32")
    return context.reshaped(reduced(context, terms, (5, 6, 7), Reduction.SUM), (*pixels, channels))


def _spread(context: Context, image: Lazy, axes: list[Axis]) -> tuple[Lazy, list[Axis]]:
    """Returns the image with zeros between its pixels, and the axes of a window over that.

    On such an image, a transposed convolution is a plain one with flipped taps.
    """
    (count, height, _, channels), (down, across) = image.shape, axes
    gaps = [(0, 0), (0, 0), (0, down.stride - 1), (0, 0), (0, across.stride - 1), (0, 0)]
    image = padded(context, image.through(lambda a: a[:, :, None, :, None]), gaps, 0, "float32")
    image = context.reshaped(image, (count, height * down.stride, -1, channels), "float32")
    return image, [
        Axis(a.inputs, a.outputs, a.taps, 1, a.dilation, (a.taps - 1) * a.dilation - a.padding)
        for a in axes
    ]


def pool(context: Context, call: Call[ops.Pool], x: Lazy) -> Lazy:
    image, axes = x.through(call.op.channels_last), axes_of(call, call.op.window)
    largest = isinstance(call.op, ops.MaxPool)
    windows = _windows(context, image, axes, -math.inf if largest else 0)
    result = reduced(context, windows, (4, 5), Reduction.MAXIMUM if largest else Reduction.SUM)
    result = result.through(lambda a: a[..., 0, 0])
    if not largest:
        counts = np.maximum(np.outer(*map(_taps_inside, axes)), 1)[..., None].astype(np.float32)
        result = context.apply(Value.__truediv__, result, Lazy.of(context.constant(counts)))
    return _as_result(call, result)


def whole_max_pool(context: Context, call: Call[ops.MaxPool], x: Lazy) -> Lazy:
    """Lowers a max pooling of integers to the vector unit.

    The operand is stored first, so that a product's epilogue may make it.
    """
    image, axes = context.once(x).through(call.op.channels_last), axes_of(call, call.op.window)
    windows = _windows(context, image, axes, RANGES[x.dtype][0])
    if math.prod(call.op.window) >= STREAMS:
        windows = reduced(context, windows, (4, 5), Reduction.MAXIMUM)
    places = np.ndindex(*windows.shape[4:])
    taps = (windows.through(operator.itemgetter((..., *place))) for place in places)
    return _as_result(call, functools.reduce(functools.partial(context.apply, maximum), taps))


def _taps_inside(axis: Axis) -> np.ndarray:
    starts = np.arange(axis.outputs)[:, None] * axis.stride - axis.padding
    places = starts + np.arange(axis.taps) * axis.dilation
    return ((places >= 0) & (places < axis.inputs)).sum(axis=1)
