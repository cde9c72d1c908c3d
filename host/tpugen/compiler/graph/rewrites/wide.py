"""Builds the products and means whose operand or result is an int16.

The MXU multiplies only bytes, so it takes the high and the low bytes in two passes, and gives plain
sums. The steps after that are those of TFLite Micro.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Array, Node, Quantization, Refusal, Tensor
from tpugen.compiler.graph.quantization import (
    Bounds,
    fixed_points,
    mean_multiplier,
    scales_and_zeros,
    steps_of,
)
from tpugen.spec.vector import HALF_BITS

_STACKED_ROWS = 32  # so few wait for their weights, which both passes had better share
_SPARE_BITS = 3  # they keep a rescale's first rounding from moving its second
_MOST_AVERAGED = 4095  # for which that holds


def is_wide(*tensors: Tensor) -> bool:
    return any(tensor.dtype == "int16" and tensor.quantization for tensor in tensors)


def emit_wide(
    builder: Builder, op: ops.Primitive, operands: Sequence[Tensor], result: Tensor
) -> Tensor:
    """Emits a product, an average pool, a mean or a sum of int16, as steps on plain integers.

    Any other operator is emitted as it is.
    """
    steps = Steps(builder, result)
    if isinstance(op, ops.Product):
        return steps.product(op, *operands)
    if isinstance(op, ops.AveragePool):
        return steps.average(op, *operands)
    if isinstance(op, ops.Mean | ops.Sum):
        return steps.reduction(op, *operands)
    return builder.emit(op, operands, result)


class Steps:
    """Emits the steps on plain integers that make `result`."""

    def __init__(self, builder: Builder, result: Tensor) -> None:
        self._builder, self._result = builder, result
        self._node = Node(ops.RescaleSums(), (), (result.name,))  # for refusals to name

    def product(self, op: ops.Product, source: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
        node, channels = self._node, self._result.shape[op.channel_axis]
        if weights.data is None or weights.dtype != "int8":
            raise Refusal("with int16 values, its weights must be int8 constants")
        if any(t.data is None or t.size != channels or t.is_real for t in bias) or bias[1:]:
            raise Refusal(f"its bias must be {channels} whole constants")
        scales, _ = scales_and_zeros(node, weights)
        if len(scales) not in (1, channels):
            raise Refusal(f"its weights have {len(scales)} scales for {channels} channels")
        ratios = steps_of(node, source)[0] * scales / steps_of(node, self._result)[0]
        if source.is_bytes:
            return self.rescaled(self.sums(op, source, weights, *bias), ratios, op.activation)
        offsets = sum((np.ravel(np.asarray(t.data)) for t in bias), np.zeros(channels, np.int64))
        high, low = self._two_passes(op, source, weights, offsets)
        if bias and bias[0].dtype == "int32":  # TFLite Micro then sums in that type
            return self.rescaled(self.step(ops.JoinSums(), high, low), ratios, op.activation)
        multipliers, exponents = fixed_points(node, ratios)
        if exponents.max() > 7:
            raise Refusal(f"its scales multiply by {ratios.max():g}; the limit is 2^7")
        short = np.minimum(multipliers + (1 << 15) >> 16, 32767)
        scale = self.constant(15 - exponents << HALF_BITS | short)
        rescale = ops.RescaleWide(activation=op.activation)
        return self._builder.emit(rescale, [high, low, scale], self._result)

    def average(self, op: ops.AveragePool, source: Tensor) -> Tensor:
        if math.prod(op.window) > _MOST_AVERAGED:
            raise Refusal(f"with int16 values, its window may hold at most {_MOST_AVERAGED:,}")
        sliding = ops.DepthwiseConvolution(stride=op.stride, padding=op.padding)
        ones = self.constant(np.ones((1, *op.window, depth := source.shape[3])), "int8")
        total = self.step(ops.JoinSums(), *self._two_passes(sliding, source, ones, np.zeros(depth)))
        image = self.constant(np.ones((1, *source.shape[1:3], 1)), "int8")
        window, shape = self.constant(np.ones((1, *op.window, 1)), "int8"), total.shape[1:3]
        counts = self.sums(sliding, image, window, shape=(1, *shape, 1)).data
        multipliers, exponents = fixed_points(self._node, 1 / np.maximum(np.asarray(counts), 1))
        return self._shifted(
            total, multipliers, _SPARE_BITS + 1, _SPARE_BITS + 1 - exponents, op.activation
        )

    def reduction(self, op: ops.Mean | ops.Sum, source: Tensor) -> Tensor:
        (scale, zero), count = steps_of(self._node, source), source.size // self._result.size
        plain = self._builder.relabelled(source, None)
        total = self.step(ops.Sum(op.axes), plain, shape=self._result.shape)
        if zero:
            total = self.step(ops.Sub(), total, self.constant(zero * count))
        ratio = scale / steps_of(self._node, self._result)[0]
        multiplier, exponent = fixed_points(self._node, ratio).tolist()
        if isinstance(op, ops.Mean):
            multiplier, exponent = mean_multiplier(multiplier, exponent, count)
        return self._shifted(total, multiplier, max(exponent, 0), max(-exponent, 0), op.activation)

    def rescaled(self, sums: Tensor, ratios: ArrayLike, bounds: Bounds = ops.UNBOUNDED) -> Tensor:
        multipliers, exponents = fixed_points(self._node, ratios)
        left, right = np.maximum(exponents, 0), np.maximum(-exponents, 0)
        return self._shifted(sums, multipliers, left, right, bounds)

    def sums(self, op: ops.Product, *operands: Tensor, shape: Sequence[int] = ()) -> Tensor:
        op = dataclasses.replace(op, activation=ops.UNBOUNDED)
        return self.step(op, *operands, shape=shape or self._result.shape)

    def step(
        self, op: ops.Primitive, *operands: Tensor, shape: Sequence[int] = (), dtype: str = "int32"
    ) -> Tensor:
        form = {"shape": tuple(shape or op.shape(*operands)), "dtype": dtype, "quantization": None}
        return self._builder.emit(op, operands, self._builder.like(self._result, op.name, **form))

    def constant(self, values: ArrayLike, dtype: str = "int32") -> Tensor:
        array = np.asarray(values).astype(dtype)
        array = array.reshape(()) if array.shape == (1,) else array
        return self._builder.constant(f"{self._result.name} (constant)", array)

    def _shifted(
        self,
        sums: Tensor,
        multipliers: ArrayLike,
        left: ArrayLike,
        right: ArrayLike,
        bounds: Bounds,
    ) -> Tensor:
        operands = [sums, *map(self.constant, (multipliers, left, right))]
        return self._builder.emit(ops.RescaleSums(activation=bounds), operands, self._result)

    def _two_passes(
        self, op: ops.Product, source: Tensor, weights: Tensor, offsets: Array
    ) -> list[Tensor]:
        """Returns the sums of the high bytes and those of the low bytes.

        The `offsets` are split between the two.
        """
        if source.dtype != "int16" or steps_of(self._node, source)[1]:
            raise Refusal(f"{source.name!r} must be int8, or int16 with a zero point of 0")
        filters = np.moveaxis(np.asarray(weights.data, np.int64), op.filter_axis, 0)
        filters = filters.reshape(len(filters), -1)
        if (np.abs(offsets) / 256 + 256 * (np.abs(filters).sum(axis=1) + 1)).max() >= 1 << 31:
            raise Refusal("its bias and its weights could make sums of over 40 bits")
        high, low = (self.step(b, source, dtype="int8") for b in (ops.HighByte(), ops.LowByte()))
        rows = source.size // filters.shape[1]
        has_zeros = weights.quantization and any(weights.quantization.zero_points)
        if isinstance(op, ops.FullyConnected) and rows <= _STACKED_ROWS and not has_zeros:
            planes = (
                self._builder.reshaped(plane, (rows, -(-plane.size // rows)))
                for plane in (high, low)
            )
            stacked = self.step(ops.Concatenation(0), *planes, dtype="int8")
            both = self.sums(op, stacked, weights, shape=(2 * rows, len(filters)))
            cuts = ops.Slice.cuts(0, [rows, rows])
            halves = (self.step(cut, both, shape=self._result.shape) for cut in cuts)
            shares = map(self.constant, np.divmod(offsets + 128 * filters.sum(axis=1), 256))
            return [self.step(ops.Add(), *pair) for pair in zip(halves, shares, strict=True)]
        low = self._builder.relabelled(low, Quantization((1.0,), (-128,)))
        biases = (
            self._builder.constant("bias", x.astype(np.int32)) for x in np.divmod(offsets, 256)
        )
        pairs = zip((high, low), biases, strict=True)
        return [self.sums(op, plane, weights, bias) for plane, bias in pairs]
