"""Works out the operators on bytes that TFLite Micro does in fixed point, beyond those of `fixed`.

Each kernel takes its operands less their zero points, and leaves the result's zero point to be
added. Where a ratio of scales is a float32 here, it is one in TFLite Micro too.
"""

from collections.abc import Sequence

import numpy as np

from tpugen.compiler.expressions.fixed import power_of_two
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Node, Operator, Tensor
from tpugen.compiler.graph.meanings import series, tabled
from tpugen.compiler.graph.quantization import (
    clamp_range,
    fixed_point,
    flipped,
    has_one_scale,
    rounded_away,
    scale_and_zero,
    steps_of,
)
from tpugen.golden.arithmetic import Integers, multiply_high, rescale, shift_right

MAX_SOFTMAX_DEPTH = 4095  # more could overflow the fixed-point sum
_DIFFERENCE_BITS = 26  # after the point, in x − max
SUM_BITS = 19  # after the point, in the sum of the exponentials
SHARE_BITS = 10  # after the point, in a position of a bilinear resize
Scales = Sequence[float]  # the operands', then the result's
f32 = np.float32


def exact(call: ops.Call) -> Array | None:
    """Returns a call's result exactly as TFLite Micro works it out.

    Returns None if TFLite Micro has no such kernel, or works in float for it.
    """
    node, kind = call.node, type(call.op)
    if isinstance(call.op, ops.Comparison) and all(map(has_one_scale, call.operands)):
        return call.op.forms.numpy(*(_comparable(node, tensor) for tensor in call.operands))
    if kind is ops.Softmax and call.result.dtype == "int16":
        steps = _softmax_to_int16(call)
        return None if steps is None else np.minimum(steps - 32768, 32767)
    if kind not in _KERNELS or (found := _scales_and_zeros(call)) is None:
        return None
    scales, zeros = found
    centred = (flipped(x).astype(np.int64) - z for x, z in zip(call.arrays, zeros, strict=False))
    if (steps := _KERNELS[kind](call, scales, *centred)) is None:
        return None
    values = np.clip(steps + zeros[-1], *clamp_range(node, call.result, call.op.activation))
    return flipped(np.asarray(values, np.int8), call.result.dtype)


def _scales_and_zeros(call: ops.Call) -> tuple[Scales, Sequence[int]] | None:
    """Returns the scales and zero points of the operands and the result, if a kernel takes them."""
    if not all(map(has_one_scale, tensors := (*call.operands, call.result))):
        return None
    scales, zeros = zip(*(scale_and_zero(call.node, tensor) for tensor in tensors), strict=True)
    output = scales[-1], zeros[-1]
    return (scales, zeros) if _FIXED_OUTPUTS.get(type(call.op), output) == output else None


def _times(values: Integers, ratio: float | np.floating) -> Integers:
    return rescale(values, *fixed_point(float(ratio)))


def _comparable(node: Node, tensor: Tensor) -> Integers:
    """Returns a tensor's real values in 256ths, so two that are nearer than that may be equal."""
    scale, zero = scale_and_zero(node, tensor)
    return _times(flipped(np.asarray(tensor.data)).astype(np.int64) - zero << 8, scale)


def _divide(call: ops.Call, scales: Scales, x: Integers, y: Integers) -> Integers:
    """Divides x by y, by way of a reciprocal.

    TFLite defines no answer for a zero divisor, which saturates here, nor for a quotient so small
    that its last shift is by more than 31 places, which is zero here.
    """
    multiplier, exponent = fixed_point(scales[0] / (scales[1] * scales[2]))
    x, divisor = np.where(y < 0, -x, x), np.maximum(np.abs(y), 1)
    length, headroom = series.bit_length(divisor), 31 - series.bit_length(np.maximum(x, ~x))
    reciprocal = series.reciprocal((divisor << 32 - length) - (1 << 31))
    places = headroom + length - 1 - exponent
    product = multiply_high(multiply_high(x << headroom, reciprocal), multiplier)
    steps = shift_right(product, np.clip(places, 0, 40))
    return np.where((y == 0) | (places <= 0), 256 * np.sign(x), steps)


def _requantize(call: ops.Call, scales: Scales, x: Integers) -> Array:
    """Rescales bytes in the way that a concatenation of uint8 rescales its operands."""
    ratio, zero = f32(scales[0]) * (1 / f32(scales[1])), call.arrays[0] - x
    return rounded_away(call.arrays[0].astype(f32) * ratio - zero.astype(f32) * ratio)


def _rsqrt(call: ops.Call, scales: Scales, x: Integers) -> Integers:
    multiplier, exponent = series.inverse_root(np.maximum(x, 1))
    ratio, shift = fixed_point(1 / (scales[0] ** 0.5 * scales[1]))
    roots = rescale(rescale(1, multiplier, exponent + 20), ratio, shift - 20)
    return np.where(x > 0, roots, 255)


def _hard_swish(call: ops.Call, scales: Scales, x: Integers) -> Integers:
    """Works out HARD_SWISH in 16 bits.

    It multiplies x, on the output's scale, by a gate that rises from 0 at −3 to 1 at 3.
    """

    def short(ratio: np.floating) -> tuple[int, int]:
        multiplier, exponent = fixed_point(float(ratio))
        return min(multiplier + (1 << 15) >> 16, 32767), exponent

    def left(values: Integers, places: int) -> Integers:
        return np.clip(values << min(places, 16), -32768, 32767)

    fine = f32(scales[0]) / 128
    output, output_shift = short(fine / f32(scales[1]))
    gain, shift = short(fine / f32(3 / 32768))
    gate = multiply_high(left(x << 7, max(shift - 1, 0)), gain << 16)
    gate = (left(gate, 1) if shift > 0 else shift_right(gate, -shift)) + (1 << 15) >> 1
    product = gate * multiply_high(x << 7, output << 16)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return shift_right(truncated, max(-output_shift, 0)) << max(output_shift, 0)


def _sigmoid(call: ops.Call, scales: Scales, x: Integers) -> Integers | None:
    """Works out LOGISTIC or TANH in Q4.27. Returns None for uint8, where LiteRT works in float."""
    if call.result.dtype == "uint8":
        return None
    multiplier, shift = fixed_point(scales[0] * (1 << 27))
    inside = np.abs(x) < (15 << 27) * 2.0**-shift // 1
    value = rescale(x * inside, multiplier, shift)
    if isinstance(call.op, ops.Tanh):
        size = series.twice_reciprocal(series.exp(-np.abs(value), 26)) - (1 << 29) << 2
        steps = shift_right(np.sign(value) * np.minimum(size, series.ONE), 24)
    else:
        above = series.reciprocal(series.exp(-np.abs(value), 27))
        steps = np.select([value > 0, value < 0], [above, series.ONE - above], 1 << 30)
        steps = shift_right(steps, 23)
    return np.where(inside, steps, np.where(x > 0, 256, -256))


def softmax_exponentials(call: ops.Call[ops.Softmax]) -> Integers | None:
    """Returns a softmax's exponentials in Q0.31, for x − max = 0, −1, ... −255.

    Returns None if TFLite's fixed point does not apply.
    """
    source, result = call.operands[0], call.result
    widens = False
    if has_one_scale(source) and result.dtype == "int16" and result.quantization:
        scale, zero = steps_of(call.node, result)
        widens = (power_of_two(scale), zero) == (-16, -32768)
    if not (widens or _scales_and_zeros(call)):
        return None
    differences = _softmax_differences(call, scale_and_zero(call.node, source)[0], -np.arange(256))
    return None if differences is None else _exponentials(*differences)


def _softmax_to_int16(call: ops.Call) -> Integers | None:
    if softmax_exponentials(call) is None:
        return None
    scale, _ = scale_and_zero(call.node, call.operands[0])
    return _softmax(call, [scale], call.arrays[0].astype(np.int64))


def _softmax_differences(
    call: ops.Call[ops.Softmax], scale: float, below: Integers
) -> tuple[Integers, Array] | None:
    """Returns the real values of x − max in fixed point, and which are near enough to count."""
    scale *= call.op.beta
    if not scale > 2**-_DIFFERENCE_BITS or call.result.shape[call.op.axis] > MAX_SOFTMAX_DEPTH:
        return None
    multiplier, shift = fixed_point(min(scale * (1 << _DIFFERENCE_BITS), series.ONE))
    counts = below >= -((31 << _DIFFERENCE_BITS) >> shift)
    return multiply_high(below * counts << shift, multiplier), counts


def _exponentials(differences: Integers, counts: Array) -> Integers:
    return series.exp(differences, _DIFFERENCE_BITS) * counts


def _softmax(call: ops.Call, scales: Scales, x: Integers) -> Integers | None:
    axis = call.op.axis
    if (found := _softmax_differences(call, scales[0], x - x.max(axis, keepdims=True))) is None:
        return None
    (differences, counts), exponentials = found, _exponentials(*found)
    total = shift_right(exponentials, 31 - SUM_BITS).sum(axis, keepdims=True)
    if isinstance(call.op, ops.LogSoftmax):
        logarithms = differences - series.log(total, SUM_BITS)
        return np.where(counts, shift_right(logarithms, _DIFFERENCE_BITS - 4), -256)
    length = series.bit_length(total)
    reciprocal = series.reciprocal((total << 32 - length) - (1 << 31))
    places = length + 30 - SUM_BITS - 8 * np.dtype(call.result.dtype).itemsize
    return shift_right(multiply_high(reciprocal, exponentials), places)


def _resize_bilinear(call: ops.Call, scales: Scales, x: Integers) -> Integers | None:
    """Resizes an image as TFLite does, rounding the stored bytes with their zero point in them."""
    if call.op.align_corners is None:
        return None
    if call.result.dtype == "uint8":
        return _resize_uint8(call) - (call.arrays[0].flat[0] - x.flat[0])
    values = call.arrays[0].astype(np.int64)
    for axis in (1, 2):
        low, high, share = bilinear_lines(call, axis)
        share = share.reshape(-1, *[1] * (3 - axis))
        first, second = values.take(low, axis), values.take(high, axis)
        values = (first << SHARE_BITS) + (second - first) * share
    return shift_right(values, 2 * SHARE_BITS) - (call.arrays[0].flat[0] - x.flat[0])


def bilinear_lines(call: ops.Call, axis: int) -> tuple[Integers, Integers, Integers]:
    """Returns the two inputs around each output along an axis, and the share of the second."""
    inputs, outputs, one = call.operands[0].shape[axis], call.result.shape[axis], 1 << SHARE_BITS
    aligned = int(call.op.align_corners and outputs > 1)
    step = ((inputs - aligned) * one + (outputs - aligned) // 2) // (outputs - aligned)
    places = np.arange(outputs) * step + call.op.half_pixel_centers * (step // 2 - one // 2)
    low, high = (np.clip(n // one, 0, inputs - 1) for n in (places, places + one - 1))
    return low, high, places - low * one


def _resize_uint8(call: ops.Call) -> Array:
    """Resizes uint8 as LiteRT does: in float32, a corner at a time, rounding ties up."""
    image, corners = call.arrays[0].astype(f32), []
    for axis in (1, 2):
        places = np.array(call.op.positions[axis], f32)
        low, high = (np.clip(f(places), 0, image.shape[axis] - 1) for f in (np.floor, np.ceil))
        share = (places - low).reshape(-1, *[1] * (3 - axis))
        corners.append([(low.astype(int), 1 - share), (high.astype(int), share)])
    terms = (
        image[:, ys][:, :, xs] * down * across
        for xs, across in corners[1]
        for ys, down in corners[0]
    )
    return np.floor(sum(terms, f32(0)) + f32(0.5))


_FIXED_OUTPUTS = {
    ops.Logistic: (1 / 256, -128),
    ops.Tanh: (1 / 128, 0),
    ops.Softmax: (1 / 256, -128),
    ops.LogSoftmax: (1 / 16, 127),
}
_KERNELS: dict[type[Operator], tabled.Kernel] = tabled.KERNELS | {
    ops.Div: _divide,
    ops.Requantize: _requantize,
    ops.Rsqrt: _rsqrt,
    ops.HardSwish: _hard_swish,
    ops.Logistic: _sigmoid,
    ops.Tanh: _sigmoid,
    ops.Softmax: _softmax,
    ops.LogSoftmax: _softmax,
    ops.ResizeBilinear: _resize_bilinear,
}
