"""Defines TFLite Micro's fixed-point pointwise kernels, as expressions for the vector unit.

The host evaluates the same expressions. Each kernel takes its operands less their zero points, and
leaves the result's zero point to be added.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tpugen.compiler.expressions import fixed
from tpugen.compiler.expressions import integers as ints
from tpugen.compiler.expressions.fixed import clamp, evaluated, offset
from tpugen.compiler.expressions.integers import RANGES
from tpugen.compiler.expressions.values import Value, select
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Operator, Tensor
from tpugen.compiler.graph.quantization import fixed_point, fixed_points, steps_of, stored_range

Form = Callable[..., Value]
Scales = Sequence[float]  # the operands', then the result's
_WORDS = {"int16", "int32"}


def form_of(call: ops.Call) -> Form | None:
    """Returns the function that takes a call's operands, as they are stored, to its result.

    Returns None if TFLite Micro has no such kernel.
    """
    op, tensors = call.op, (*call.operands, call.result)
    if isinstance(op, ops.HighByte | ops.LowByte | ops.JoinSums):
        return _BYTE_FORMS[type(op)]
    if isinstance(op, ops.FixedStep):
        rescale = fixed.rescale if isinstance(op, ops.RescaleSums) else fixed.rescale_wide
        return lambda *operands: finished(call, rescale(*operands))
    if type(op) not in _KERNELS or not all(map(_is_counted, tensors)):
        return None
    types, (scales, zeros) = {t.dtype for t in tensors}, _steps(call, tensors)
    is_mixed = len({np.dtype(dtype).itemsize for dtype in types}) > 1 or "int32" in types
    if is_mixed and not isinstance(op, ops.Quantize | ops.Mul):
        return None
    if isinstance(op, ops.Logistic | ops.Tanh) and (types, scales[-1]) != ({"int16"}, 2**-15):
        return None

    def form(*operands: Value) -> Value:
        centred = (offset(x, -zero) for x, zero in zip(operands, zeros, strict=False))
        return finished(call, _KERNELS[type(op)](call, scales, *centred))

    return form


def exact(call: ops.Call) -> Array | None:
    if form := form_of(call):
        return np.broadcast_to(evaluated(form, *call.arrays), call.result.shape or (1,))
    if not (steps := wide_softmax(call)):
        return None
    (x,), axis = call.arrays, call.op.axis
    powers = evaluated(steps.power, x, x.max(axis, keepdims=True))
    total = powers.sum(axis, keepdims=True)
    return evaluated(steps.share, powers, evaluated(steps.inverse, total), total)


def finished(call: ops.Call, steps: Value) -> Value:
    """Adds the result's zero point, and clamps to its type and its activation's bounds."""
    node, result = call.node, call.result
    if result.quantization:
        steps = offset(steps, steps_of(node, result)[1])
    if result.dtype == "int32":
        return steps
    bounds = result.quantization and stored_range(node, result, call.op.activation)
    return clamp(steps, *(bounds or RANGES[result.dtype]))


def _is_counted(tensor: Tensor) -> bool:
    """Returns whether the tensor holds integers with one scale and one zero point."""
    way = tensor.quantization
    is_whole = tensor.is_bytes or tensor.dtype in _WORDS
    return is_whole and way is not None and len(way.scales) == len(way.zero_points) == 1


def _steps(call: ops.Call, tensors: Sequence[Tensor]) -> tuple[Scales, Sequence[int]]:
    scales, zeros = zip(*(steps_of(call.node, tensor) for tensor in tensors), strict=True)
    return scales, zeros


def _times(call: ops.Call, x: Value, ratio: float) -> Value:
    multiplier, exponent = fixed_points(call.node, ratio).tolist()
    return x if ratio == 1 else fixed.rescale(x, multiplier, max(exponent, 0), max(-exponent, 0))


def _on_common_scale(
    call: ops.Call, scales: Scales, bits: int, *terms: Value
) -> tuple[float, list[Value]]:
    common = 2 * max(scales[:2])
    scaled = [
        x << bits - 1 if bits and 2 * scale == common else _times(call, x << bits, scale / common)
        for x, scale in zip(terms, scales, strict=False)
    ]
    return common / (1 << bits), scaled


def _add(call: ops.Call, scales: Scales, x: Value, y: Value) -> Value:
    combine = ints.add if isinstance(call.op, ops.Add) else ints.subtract
    if len(set(scales)) == 1:
        return combine(x, y)
    step, terms = _on_common_scale(call, scales, 20 if call.result.is_bytes else 15, x, y)
    return _times(call, combine(*terms), step / scales[2])


def _squared_difference(call: ops.Call, scales: Scales, x: Value, y: Value) -> Value:
    step, terms = _on_common_scale(call, scales, 7 * call.result.is_bytes, x, y)
    return _times(call, ints.square(ints.subtract(*terms)), step * step / scales[2])


def _mul(call: ops.Call, scales: Scales, x: Value, y: Value) -> Value:
    return _times(call, ints.multiply(x, y), scales[0] * scales[1] / scales[2])


def _requantize(call: ops.Call, scales: Scales, x: Value) -> Value:
    return _times(call, x, scales[0] / scales[-1])


def _leaky_relu(call: ops.Call, scales: Scales, x: Value) -> Value:
    below = _times(call, x, scales[0] * call.op.alpha / scales[1])
    return select(ints.less(x, 0), below, _requantize(call, scales, x))


def _prelu(call: ops.Call, scales: Scales, x: Value, slope: Value) -> Value:
    return select(ints.less(x, 0), _mul(call, scales, x, slope), _requantize(call, scales, x))


def _sigmoid(call: ops.Call, scales: Scales, x: Value) -> Value:
    """Returns the logistic or the tanh of an int16, from a table.

    The table's operand counts thirds of 2⁻¹², and x is brought to that scale by a multiplier of 15
    bits.
    """
    is_tanh, power = isinstance(call.op, ops.Tanh), fixed.power_of_two(scales[0])
    if power in (-12, -12 + is_tanh):
        x = ints.multiply(x, 3 << power + 12)
    else:
        multiplier, shift = scales[0] * 4096 * 3, 0
        while multiplier <= 32767 / 2 and shift <= 30:
            multiplier, shift = 2 * multiplier, shift + 1
        x = ints.shift_signed(ints.add(ints.multiply(x, int(multiplier)), 1 << shift >> 1), shift)
    return fixed.tanh(x) if is_tanh else fixed.logistic(x)


@dataclass(frozen=True)
class WideSoftmax:
    """Works out a softmax of int16, in three steps around a maximum and a sum."""

    multiplier: int
    exponent: int

    def power(self, x: Value, greatest: Value) -> Value:
        shifts = max(self.exponent, 0), max(-self.exponent, 0)
        below = fixed.rescale(ints.subtract(x, greatest), self.multiplier, *shifts)
        return fixed.interpolated("exponentials", _corners()[0], ints.add(below, 32767))

    def inverse(self, total: Value) -> Value:
        leading = total << ints.subtract(31, fixed.bit_length(total))
        fraction = ints.subtract(ints.add(leading, 1 << 13) >> 14, 3 << 15)
        return fixed.interpolated("reciprocals", _corners()[1], fraction)

    def share(self, power: Value, inverse: Value, total: Value) -> Value:
        places = ints.subtract(fixed.bit_length(total), 1)
        return clamp(fixed.shift_round(ints.multiply(power, inverse), places), 0, 32767)


def wide_softmax(call: ops.Call) -> WideSoftmax | None:
    tensors = (*call.operands, call.result)
    if type(call.op) is not ops.Softmax or {t.dtype for t in tensors} != {"int16"}:
        return None
    if not all(map(_is_counted, tensors)) or call.result.shape[call.op.axis] > 1 << 16:
        return None
    scales, zeros = _steps(call, tensors)
    ratio = scales[0] * call.op.beta / (10 / 65535)
    suits = 0 < ratio < 1 << 14 and not any(zeros) and fixed.power_of_two(scales[1]) == -15
    return WideSoftmax(*fixed_point(ratio)) if suits else None


@functools.cache
def _corners() -> tuple[Array, Array]:
    """Returns the tables that interpolate e^x from −10 to 0, and 1 / (1 + x) from 0 to 1."""
    reciprocals = fixed.corners_of(lambda x: 1 / float(np.float32(1 + x)), 1, -32768)
    return fixed.corners_of(math.exp, 10, 32767), reciprocals


_BYTE_FORMS: dict[type[Operator], Form] = {
    ops.HighByte: lambda x: ints.shift_signed(x, 8),
    ops.LowByte: lambda x: ints.subtract(x & 255, 128),
    ops.JoinSums: lambda high, low: ints.add(high << 8, low),
}
_KERNELS: dict[type[Operator], Form] = {
    **dict.fromkeys((ops.Add, ops.Sub), _add),
    **dict.fromkeys((ops.Quantize, ops.Clip), _requantize),
    **dict.fromkeys((ops.Logistic, ops.Tanh), _sigmoid),
    ops.Mul: _mul,
    ops.SquaredDifference: _squared_difference,
    ops.Abs: lambda call, scales, x: _requantize(call, scales, ints.magnitude(x)),
    ops.LeakyRelu: _leaky_relu,
    ops.Prelu: _prelu,
}
