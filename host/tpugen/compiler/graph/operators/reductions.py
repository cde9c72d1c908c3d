"""Defines the operators on real values that work along axes."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tpugen.compiler.graph.ir import Array, Tensor
from tpugen.compiler.graph.operators.base import Call, Numeric, Shape, require_host_size


class Reduce(Numeric):
    axes: tuple[int, ...]
    function: ClassVar[Callable[..., Array]]

    def shape(self, x: Tensor) -> Shape:
        """Returns the shape with each reduced axis of size 1. A result may also lack those axes."""
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))

    def on_reals(self, call: Call[Any], x: Array) -> Array:
        return type(self).function(x, self.axes)


class Sum(Reduce, name="SUM"):
    function = np.sum


class Mean(Reduce, name="MEAN"):
    function = np.mean


class Extreme(Reduce):
    whole_batch: bool = False  # it is that of all the samples of an open batch


class ReduceMax(Extreme, name="REDUCE_MAX"):
    function = np.max


class ReduceMin(Extreme, name="REDUCE_MIN"):
    function = np.min


class Search(Numeric):
    """Finds the first index of an extreme along an axis, or the last if `last` is set."""

    axis: int
    last: bool = False

    def on_reals(self, call: Call[Any], x: Array) -> Array:
        find = np.argmax if isinstance(self, ArgMax) else np.argmin
        if self.last:
            return x.shape[self.axis] - 1 - find(np.flip(x, self.axis), self.axis)
        return find(x, self.axis)


class ArgMax(Search, name="ARG_MAX"):
    pass


class ArgMin(Search, name="ARG_MIN"):
    pass


def _float_exponential(x: Array) -> Array:
    """Returns e^x, rounded as glibc's `expf` rounds it.

    That function takes a power of 2 in steps of 1/32, and multiplies it by Arm's cubic.
    """
    twos = np.maximum(x, -128, dtype=float) * 1.4426950408889634  # log2(e)
    nearest = np.rint(32 * twos) / 32
    cubic = [0.05550361559341535, 0.2402284522445722, 0.6931471806916203, 1]
    return (np.polyval(cubic, twos - nearest) * np.exp2(nearest)).astype(np.float32)


class Softmax(Numeric, name="SOFTMAX"):
    axis: int = -1
    beta: float = 1

    def on_reals(self, call: Call[Any], x: Array) -> Array:
        x = (x - x.max(self.axis, keepdims=True)) * self.beta
        if isinstance(self, LogSoftmax):
            return x - np.log(np.exp(x).sum(self.axis, keepdims=True))
        # Rounded and summed as TFLite Micro and the C runtime do it.
        powers = np.exp(x) if x.dtype == np.float64 else _float_exponential(x)
        return powers / np.take(np.cumsum(powers, self.axis), [-1], self.axis)


class LogSoftmax(Softmax, name="LOG_SOFTMAX"):
    pass


class ResizeBilinear(Numeric, name="RESIZE_BILINEAR"):
    """Resizes a tensor by linear interpolation at `positions`.

    TFLite's kernels on bytes work the positions out again, from options that only TFLite has.
    """

    positions: tuple[tuple[float, ...], ...]  # for each axis, where in the input each output lies
    align_corners: bool | None = None
    half_pixel_centers: bool = False

    def check(self, call: Call[Any]) -> None:
        """Checks the result's shape, and that the host has room for the steps between.

        The resize goes an axis at a time, so it may pass through the larger size of every axis.
        """
        call.require_shape(list(map(len, self.positions)))
        require_host_size(call.node, np.maximum(call.operands[0].shape, call.result.shape).tolist())

    def on_reals(self, call: Call[Any], x: Array) -> Array:
        for axis, positions in enumerate(self.positions):
            places = np.clip(positions, 0, x.shape[axis] - 1)
            share = (places % 1).astype(np.float32).reshape(-1, *[1] * (x.ndim - 1 - axis))
            low, high = (x.take(whole(places).astype(int), axis) for whole in (np.floor, np.ceil))
            x = low * (1 - share) + high * share
        return x
