"""Scales and zero points become the integers that TFLite Micro derives from them."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tpugen.compiler.graph import Node, Tensor
from tpugen.golden.arithmetic import wrap
from tpugen.spec import isa

_REAL_RANGES = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
}
_WAY_OUT = "convert the model with full int8 quantisation"


def fixed_point(real: float) -> tuple[int, int]:
    """(M, e) with `real` ≈ M × 2^(e − 31), and M from 2³⁰ up unless it is too small to matter."""
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(fraction * (1 << 31) + 0.5)
    if multiplier == 1 << 31:
        multiplier, exponent = 1 << 30, exponent + 1
    return (multiplier, exponent) if exponent >= -31 else (0, 0)


def channel_parameters(node: Node, bias: ArrayLike, ratios: ArrayLike) -> NDArray[np.void]:
    """For each channel: its bias, and the rescale that multiplies by its ratio."""
    bias, ratios = np.broadcast_arrays(bias, ratios)
    multipliers, exponents = np.array([fixed_point(ratio) for ratio in ratios]).T
    if exponents.max() > 30:
        raise node.refusal(f"its scales multiply by {ratios.max():g}; the limit is 2^30")
    channels = np.zeros(len(bias), isa.CHANNEL_PARAMETERS)
    channels["bias"] = wrap(bias)
    channels["multiplier"] = multipliers
    channels["shift"] = np.where(exponents > 0, exponents | isa.SHIFT_LEFT, -exponents)
    return channels


def scales_of(node: Node, tensor: Tensor) -> tuple[float, ...]:
    """The scales of an int8 tensor."""
    if tensor.dtype != "int8":
        raise node.refusal(f"{tensor.name!r} is {tensor.dtype}, not int8; {_WAY_OUT}")
    if tensor.quantization is None:
        raise node.refusal(f"{tensor.name!r} has no quantisation scale; {_WAY_OUT}")
    if not all(0 < scale < math.inf for scale in tensor.quantization.scales):
        raise node.refusal(f"{tensor.name!r} has a scale that is not a positive number")
    return tensor.quantization.scales


def scale_and_zero(node: Node, tensor: Tensor) -> tuple[float, int]:
    """Those of an int8 activation."""
    scales = scales_of(node, tensor)
    zero_point = tensor.quantization.zero_points[0] if tensor.quantization else 0
    if len(scales) != 1 or not -128 <= zero_point <= 127:
        raise node.refusal(f"{tensor.name!r} must have one scale, and a zero point within int8")
    return scales[0], zero_point


def clamp_range(node: Node, output: Tensor) -> tuple[int, int]:
    """The int8 bounds of the node's fused activation."""
    activation = node.attributes["activation"]
    if activation not in _REAL_RANGES:
        raise node.refusal(f"its fused activation is {activation}, not {', '.join(_REAL_RANGES)}")
    scale, zero_point = scale_and_zero(node, output)
    with np.errstate(over="ignore"):
        steps = (np.array(_REAL_RANGES[activation], np.float32) / np.float32(scale)).astype(float)
    low, high = np.clip(np.trunc(steps + np.copysign(0.5, steps)) + zero_point, -128, 127)
    return int(low), int(high)
