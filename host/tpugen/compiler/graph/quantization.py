"""Turns scales and zero points into the integers that TFLite Micro derives from them."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tpugen.compiler.graph.ir import Array, Node, Quantization, Tensor
from tpugen.golden.arithmetic import wrap
from tpugen.spec import isa

Bounds = tuple[float, float]  # the least and the greatest real value
_WAY_OUT = "convert the model with full int8 quantisation"


def fixed_point(real: float) -> tuple[int, int]:
    """Returns a multiplier M and an exponent e, with `real` ≈ M × 2^(e − 31).

    M is at least 2³⁰, unless `real` is too small to matter.
    """
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(fraction * (1 << 31) + 0.5)
    if multiplier == 1 << 31:
        multiplier, exponent = 1 << 30, exponent + 1
    return (multiplier, exponent) if exponent >= -31 else (0, 0)


def fixed_points(node: Node, ratios: ArrayLike) -> Array:
    """Returns the ratios' fixed-point multipliers and exponents, each in the shape of `ratios`."""
    if not np.max(ratios) < 1 << 30:
        raise node.refusal(f"its scales multiply by {np.max(ratios):g}; the limit is 2^30")
    return np.array([fixed_point(r) for r in np.ravel(ratios)]).T.reshape(2, *np.shape(ratios))


def mean_multiplier(multiplier: int, exponent: int, count: int) -> tuple[int, int]:
    """Returns a multiplier and an exponent that also divide by `count`, as TFLite Micro's do."""
    spare = min(count.bit_length() - 1, 31 + exponent)
    return (multiplier << spare) // count, exponent - spare


def channel_parameters(node: Node, bias: ArrayLike, ratios: ArrayLike) -> NDArray[np.void]:
    """Returns each channel's bias, and the rescale that multiplies by its ratio."""
    return packed_channels(bias, *fixed_points(node, np.ravel(ratios)))


def packed_channels(bias: ArrayLike, multipliers: ArrayLike, powers: ArrayLike) -> NDArray[np.void]:
    channels, exponents = np.zeros(np.size(bias), isa.CHANNEL_PARAMETERS), np.asarray(powers)
    channels["bias"] = wrap(bias)
    channels["multiplier"] = multipliers
    channels["shift"] = np.where(exponents > 0, exponents | isa.SHIFT_LEFT, -exponents)
    return channels


def flipped(values: Array, dtype: str = "int8") -> Array:
    """Converts bytes between uint8 and int8, either way, and leaves other types as they are.

    The device holds a uint8 as an int8 that is 128 less.
    """
    if {values.dtype.name, dtype} != {"int8", "uint8"}:
        return values
    return np.asarray(values.view(np.uint8) ^ 0x80).view(dtype)


def scales_and_zeros(node: Node, tensor: Tensor) -> tuple[Array, Array]:
    """Returns the scales and zero points of a tensor of bytes, as the device holds the tensor."""
    if not tensor.is_bytes:
        raise node.refusal(f"{tensor.name!r} is {tensor.dtype}, not int8 or uint8; {_WAY_OUT}")
    if tensor.quantization is None:
        raise node.refusal(f"{tensor.name!r} has no quantisation scale; {_WAY_OUT}")
    scales = np.array(tensor.quantization.scales, float)
    zeros = np.array(tensor.quantization.zero_points) - 128 * (tensor.dtype == "uint8")
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise node.refusal(f"{tensor.name!r} has a scale that is not a positive number")
    if zeros.min() < -128 or zeros.max() > 127:
        raise node.refusal(f"{tensor.name!r} has a zero point outside {tensor.dtype}")
    return scales, zeros


def scale_and_zero(node: Node, tensor: Tensor) -> tuple[float, int]:
    scales, zeros = scales_and_zeros(node, tensor)
    if len(scales) != 1 or len(set(zeros)) != 1:
        raise node.refusal(f"{tensor.name!r} must have one scale and one zero point")
    return float(scales[0]), int(zeros[0])


def steps_of(node: Node, tensor: Tensor) -> tuple[float, int]:
    """Returns the scale and the zero point of integers of any width, as they are stored."""
    way = tensor.quantization
    if tensor.is_bytes:
        scale, zero = scale_and_zero(node, tensor)
        return scale, zero + 128 * (tensor.dtype == "uint8")
    if tensor.is_real or not way or len(way.scales) != 1 or not 0 < way.scales[0] < math.inf:
        raise node.refusal(f"{tensor.name!r} must be integers with one positive scale")
    return way.scales[0], way.zero_points[0]


def has_one_scale(tensor: Tensor) -> bool:
    way = tensor.quantization
    return tensor.is_bytes and way is not None and len(way.scales) == len(way.zero_points) == 1


def rounded_away(values: Array) -> Array:
    """Rounds to the nearest whole number, with ties away from zero."""
    return np.trunc(values.astype(float) + np.copysign(0.5, values))


def stored_range(node: Node, output: Tensor, activation: Bounds) -> tuple[int, int]:
    """Returns the bounds of a fused activation, in the output's own type."""
    (scale, zero_point), limits = steps_of(node, output), np.iinfo(output.dtype)
    with np.errstate(over="ignore"):
        steps = np.array(activation, np.float32) / np.float32(scale)
    low, high = np.clip(rounded_away(steps) + zero_point, limits.min, limits.max)
    return int(low), int(high)


def clamp_range(node: Node, output: Tensor, activation: Bounds) -> tuple[int, int]:
    """Returns the bounds of a fused activation on bytes, as the device holds them."""
    low, high = (
        n - 128 * (output.dtype == "uint8") for n in stored_range(node, output, activation)
    )
    return low, high


def along_axis(tensor: Tensor, rank: int) -> tuple[Array, Array]:
    """Returns the tensor's scales and zero points, shaped to broadcast against it."""
    way = tensor.quantization or Quantization((1.0,), (0,))

    def shaped(values: Array) -> Array:
        return values[0] if len(values) == 1 else values.reshape(-1, *[1] * (~way.axis % rank))

    return shaped(np.array(way.scales, np.float32)), shaped(np.array(way.zero_points))


def to_real(tensor: Tensor, values: Array) -> Array:
    if tensor.is_float or tensor.quantization is None:
        return values
    scales, zeros = along_axis(tensor, values.ndim)
    return np.asarray((values.astype(np.int64) - zeros).astype(np.float32) * scales)


def _converted(values: Array, dtype: np.dtype) -> Array:
    """Converts values to another type.

    A float truncates and saturates on its way to an integer, and an integer wraps.
    """
    if not np.issubdtype(values.dtype, np.number):  # ml_dtypes' types convert only to numpy's own
        values = values.astype(np.float32 if "float" in values.dtype.name else np.int32)
    if values.dtype.kind != "f" or dtype.kind not in "iu":
        return values.astype(dtype)
    limits, reals = np.iinfo(dtype), np.nan_to_num(values.astype(float))
    above = reals >= limits.max  # a float cannot hold the largest of 64 bits, so it cannot clip
    whole = np.where(above, 0, np.maximum(reals, limits.min)).astype(dtype)
    return np.where(above, dtype.type(limits.max), whole)


def from_real(tensor: Tensor, values: Array, *, ties_to_even: bool = False) -> Array:
    """Converts real values to the tensor's type and scale.

    Quantised values saturate, and NaN becomes the zero point.
    """
    if tensor.is_float or tensor.quantization is None:
        return _converted(np.asarray(values), np.dtype(tensor.dtype))
    scales, zeros = along_axis(tensor, np.ndim(values))
    steps, limits = np.nan_to_num(np.asarray(values / scales)), np.iinfo(tensor.dtype)
    whole = np.rint(steps) if ties_to_even else rounded_away(steps)
    return np.asarray(np.clip(whole + zeros, limits.min, limits.max)).astype(tensor.dtype)
