"""Defines the pointwise operators that change a type or a scale."""

import dataclasses
from typing import Any

import numpy as np

from tpugen.compiler.graph import quantization
from tpugen.compiler.graph.ir import Array, Tensor
from tpugen.compiler.graph.operators.base import Call
from tpugen.compiler.graph.operators.pointwise import Forms, Pointwise, Unary
from tpugen.golden.arithmetic import rescale


class Unscaled(Pointwise):
    """An unscaled operator works on values as they are stored, whatever their tensors' scales."""

    def compute(self, call: Call[Any], *arrays: Array) -> Array:
        plain = dataclasses.replace(call.result, quantization=None)
        return quantization.from_real(plain, self.forms.numpy(*arrays))


class Cast(Unscaled, Unary, name="CAST", tflite="CAST", onnx="Cast", jax="convert_element_type"):
    forms = Forms(np.asarray, lambda x: x, lambda x: x, closed=True)


class Quantize(Unary, name="QUANTIZE", tflite="QUANTIZE"):
    ties_to_even: bool = False

    def stored(self, result: Tensor, values: Array) -> Array:
        return quantization.from_real(result, values, ties_to_even=self.ties_to_even)


class Dequantize(Unary, name="DEQUANTIZE", tflite="DEQUANTIZE"):
    pass


class Requantize(Unary, name="REQUANTIZE"):
    """Rescales bytes in the way that TFLite's concatenation of uint8 rescales its operands."""


class Tabulated(Unscaled, Unary, name="LOOKUP"):
    """Looks each byte up in a table.

    The table's indices and its entries are both bytes in the form in which the device holds them.
    """

    table: tuple[int, ...]

    def compute(self, call: Call[Any], *arrays: Array) -> Array:
        entries = np.array(self.table, np.int8)[quantization.flipped(arrays[0])]
        return quantization.flipped(np.asarray(entries), call.result.dtype)


class Rescale(Unscaled, Unary, name="RESCALE"):
    """Turns a product's sums into bytes, with one rounding."""

    ratio: float

    def compute(self, call: Call[Any], *arrays: Array) -> Array:
        _, zero = quantization.scale_and_zero(call.node, call.result)
        return _as_bytes(call, quantization.rounded_away(arrays[0] * self.ratio) + zero)


class ScaleSums(Unscaled, name="SCALE_SUMS"):
    """Turns a product's sums into bytes, by the same steps as the activation unit.

    Its operands are the sums, then the scales of the input, the weights and the result, and then
    the result's zero point.
    """

    in_float32: bool  # the first two scales are multiplied so, as LiteRT has it for uint8
    arity, harmless = 5, 1

    def compute(self, call: Call[Any], *arrays: Array) -> Array:
        sums, *scales, zero = arrays
        for tensor, scale in zip(call.operands[1:], scales, strict=False):
            if not (np.isfinite(scale) & (scale > 0)).all():
                raise call.node.refusal(f"{tensor.name!r} is a scale that is not a positive number")
        source, weights, result = (scale.astype(float) for scale in scales)
        step = np.float32(source * weights) if self.in_float32 else source * weights
        steps = rescale(sums, *quantization.fixed_points(call.node, step / result))
        return _as_bytes(call, steps + quantization.flipped(zero))


def _as_bytes(call: Call[Pointwise], values: Array) -> Array:
    clamped = np.clip(values, *quantization.clamp_range(call.node, call.result, call.op.activation))
    return quantization.flipped(np.asarray(clamped, np.int8), call.result.dtype)
