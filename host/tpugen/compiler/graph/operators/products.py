"""Defines convolutions and matrix products."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from tpugen.compiler.graph.ir import Array, Tensor
from tpugen.compiler.graph.operators.base import Call, Numeric, Shape, broadcast
from tpugen.compiler.graph.operators.windows import Sliding, axes_of, taps
from tpugen.compiler.graph.quantization import along_axis


class Product(Numeric):
    """A product multiplies an input by weights, and may add a bias. It always runs on the device.

    The MXU does it, except that the vector unit takes a depthwise convolution of floats. If the
    result is int32 with no scale, it holds the plain sums, made from the bytes less their zero
    points.
    """

    sums: ClassVar[Callable[..., Array]]  # of a call, the input, the weights and the sums' type

    @property
    def channel_axis(self) -> int:
        """Returns the axis along which the channels of the input and the output lie."""
        return -1

    @property
    def filter_axis(self) -> int:
        """Returns the axis of the weights along which the output channels lie."""
        return 0

    def macs(self, operands: Sequence[Tensor], result: Tensor) -> int:
        return result.size // result.shape[self.channel_axis] * operands[1].size

    def compute(self, call: Call[Any], *arrays: Array) -> Array:
        if call.result.dtype == "int32" and not call.result.quantization:
            call = dataclasses.replace(call, operands=list(map(_in_steps, call.operands)))
        return super().compute(call, *arrays)

    def on_reals(self, call: Call[Any], x: Array, weights: Array, *bias: Array) -> Array:
        """Returns the sums of the real values, with any bias added.

        A whole-number bias counts in steps of the sums, whatever scale it has itself.
        """
        # Sums of bytes that are handed over as they stand need more bits than a float32 has.
        dtype = np.float64 if call.result.dtype == "int32" else np.float32
        sums = self.sums(call, x, weights, dtype)
        for tensor in call.operands[2:]:
            values = np.ravel(bias if tensor.is_float else np.asarray(tensor.data))
            if not tensor.is_float:
                values = values * along_axis(call.operands[0], 1)[0]
                values = values * along_axis(call.operands[1], 1)[0]
            np.moveaxis(sums, self.channel_axis, -1)[...] += values.astype(dtype)
        return sums


def _in_steps(tensor: Tensor) -> Tensor:
    way = tensor.quantization and dataclasses.replace(tensor.quantization, scales=(1.0,))
    return dataclasses.replace(tensor, quantization=way)


class Convolution(Sliding, Product, name="CONV_2D"):
    """Convolves images with filters.

    The weights are laid out as the images are, with a filter in place of each sample. Their depth
    sets the number of groups.
    """

    def filters(self, call: Call[Any], weights: Array) -> Array:
        """Checks that the weights suit the input, and returns them in a standard order.

        That order is [y, x, input channel of the group, output channel].
        """
        order = (1, 2, 0, 3) if isinstance(self, DepthwiseConvolution) else (1, 2, 3, 0)
        weights = self.channels_last(weights).transpose(order)
        groups, left = divmod(self.image_shape(call.operands[0].shape)[3], weights.shape[2])
        if left or weights.shape[3] % groups:
            raise call.node.refusal("its input and its weights differ in channels")
        return weights

    def sums(self, call: Call[Any], x: Array, weights: Array, dtype: type) -> Array:
        weights = self.filters(call, weights)
        depth, channels = weights.shape[2:]
        axes = axes_of(call, weights.shape[:2], channels)
        x, sums = self._by_pixel(x), self._by_pixel(np.zeros(call.result.shape, dtype))
        for tap, inputs, outputs in taps(self, axes, x, sums):
            groups = inputs.shape[3] // depth
            rows = inputs.reshape(-1, groups, depth).swapaxes(0, 1)
            products = rows @ weights[tap].reshape(depth, groups, -1).swapaxes(0, 1).astype(dtype)
            outputs += products.swapaxes(0, 1).reshape(outputs.shape)
        return np.ascontiguousarray(sums)

    def _by_pixel(self, x: Array) -> Array:
        """Returns the image with each pixel's channels side by side in memory, as BLAS needs."""
        axis = self.channel_axis
        return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, axis, -1)), -1, axis)


class DepthwiseConvolution(Convolution, name="DEPTHWISE_CONV_2D"):
    filter_axis = -1


class TransposedConvolution(Convolution, name="TRANSPOSE_CONV"):
    spreads = True

    def macs(self, operands: Sequence[Tensor], result: Tensor) -> int:
        return super().macs(operands, operands[0])


class MatrixProduct(Product):
    def matrices(self, call: Call[Any], weights: Array) -> tuple[tuple[int, ...], Array]:
        """Returns the input's shape as [..., M, K], and the weights as [..., K, N].

        It first checks that they suit each other.
        """
        raise NotImplementedError

    def sums(self, call: Call[Any], x: Array, weights: Array, dtype: type) -> Array:
        shape, weights = self.matrices(call, weights)
        return x.reshape(shape).astype(dtype) @ weights


class FullyConnected(MatrixProduct, name="FULLY_CONNECTED"):
    """Multiplies an input of any number of rows of K by weights that are stored as [N, K]."""

    def matrices(self, call: Call[Any], weights: Array) -> tuple[tuple[int, ...], Array]:
        (units, depth), result = weights.shape, call.result
        rows, left = divmod(call.operands[0].size, depth)
        if left or result.shape[-1:] != (units,) or result.size != rows * units:
            raise call.node.refusal(f"its input and output do not suit weights of {units}×{depth}")
        return (rows, depth), weights.T


class MatMul(MatrixProduct, name="BATCH_MATMUL"):
    """Multiplies matrices, whose leading axes broadcast.

    The weights are [..., K, N], or [..., N, K] if `transposed` is set.
    """

    transposed: bool = False

    @property
    def filter_axis(self) -> int:
        return -2 if self.transposed else -1

    def shape(self, a: Tensor, b: Tensor) -> Shape:
        return (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[self.filter_axis])

    def macs(self, operands: Sequence[Tensor], result: Tensor) -> int:
        return result.size * operands[0].shape[-1]

    def matrices(self, call: Call[Any], weights: Array) -> tuple[tuple[int, ...], Array]:
        shape, weights = call.operands[0].shape, np.moveaxis(weights, self.filter_axis, -1)
        if shape[-1] != weights.shape[-2]:
            raise call.node.refusal("its operands differ in depth")
        call.require_shape(self.shape(*call.operands[:2]))
        return shape, weights


class ScaledMatMul(Numeric, name="SCALED_MATMUL"):
    """Multiplies [M, K] floats by [K, N] constant weights of a narrow type.

    Each `group` of rows of the weights has N scales.
    """

    group: int

    def shape(self, x: Tensor, weights: Tensor, scales: Tensor) -> Shape:
        return x.shape[0], weights.shape[1]

    def macs(self, operands: Sequence[Tensor], result: Tensor) -> int:
        return result.size * operands[0].shape[-1]

    def check(self, call: Call[Any]) -> None:
        x, weights, scales = call.operands
        (_, depth), (rows, units) = x.shape, weights.shape
        if depth != rows or scales.shape != (-(-depth // self.group), units):
            raise call.node.refusal("its weights do not suit its input or its scales")
        if weights.data is None:
            raise call.node.refusal("its weights must be constants")
        call.require_shape(self.shape(*call.operands))

    def on_reals(self, call: Call[Any], x: Array, weights: Array, scales: Array) -> Array:
        spread = scales.astype(np.float32).repeat(self.group, axis=0)[: len(weights)]
        return x @ (weights.astype(np.float32) * spread)
