"""Defines the geometry of sliding windows, and the pooling operators."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from tpugen.compiler.graph.ir import Array, Refusal
from tpugen.compiler.graph.operators.base import Call, Numeric
from tpugen.compiler.graph.operators.layout import Margins

MAX_WINDOW = 1 << 20  # elements; beyond it an average's sum could overflow
UNPADDED: Margins = ((0, 0), (0, 0))


@dataclass(frozen=True)
class Axis:
    """Describes how a window slides along one axis.

    Tap t of window w lies at w × stride + t × dilation − padding, in the wider of the two images.
    That is the input, except for a transposed convolution.
    """

    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    padding: int


class Sliding(Numeric, kw_only=True):
    """A sliding operator moves a window over an image. Its pairs of attributes are (down, across).

    An image is NHWC, or with `channels_first` NCHW or NCW.
    """

    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: Margins | Literal["SAME"] = UNPADDED
    channels_first: bool = False
    spreads: ClassVar[bool] = False  # its windows lie in its output

    @property
    def channel_axis(self) -> int:
        return 1 if self.channels_first else -1

    def channels_last(self, x: Array) -> Array:
        """Returns an image as NHWC, or filters as OHWI.

        An image or a filter of a single dimension gets a height of 1.
        """
        x = np.moveaxis(x, self.channel_axis, -1)
        x = x[:, None] if x.ndim == 3 and self.channels_first else x
        if x.ndim != 4:
            raise Refusal(f"it has a tensor of {x.ndim} dimensions, not 4")
        return x

    def image_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.channels_last(np.broadcast_to(0, shape)).shape


def axes_of(
    call: Call[Sliding], window: tuple[int, ...], channels: int | None = None
) -> list[Axis]:
    """Returns the window's axes, down and across, after checking the output's shape."""
    op, axes = call.op, []
    source, result = (op.image_shape(t.shape) for t in (call.operands[0], call.result))
    if min(*op.stride, *op.dilation, *window) < 1:
        raise call.node.refusal("its strides, dilations and window must be at least 1")
    if window[0] * window[1] > MAX_WINDOW:
        raise call.node.refusal(f"its window has more than {MAX_WINDOW:,} elements")
    for n in range(2):
        wide, stride = (result if op.spreads else source)[n + 1], op.stride[n]
        extent = (window[n] - 1) * op.dilation[n] + 1
        if op.padding == "SAME":
            count = -(-wide // stride)
            before = max((count - 1) * stride + extent - wide, 0) // 2
        else:
            before, count = op.padding[n][0], (wide + sum(op.padding[n]) - extent) // stride + 1
        outputs = wide if op.spreads else count
        axes.append(Axis(source[n + 1], outputs, window[n], stride, op.dilation[n], before))
    shape = [source[0], axes[0].outputs, axes[1].outputs, channels or source[3]]
    if op.channels_first:
        shape = [shape[0], shape[3], *shape[5 - len(call.result.shape) : 3]]
    call.require_shape(shape)
    return axes


def _overlaps(axis: Axis, spreads: bool) -> Iterator[tuple[int, slice, slice]]:
    """Yields each tap along an axis, with the slices of the inputs and outputs that it joins."""
    windows, wide = (axis.inputs, axis.outputs) if spreads else (axis.outputs, axis.inputs)
    for tap in range(axis.taps):
        start = tap * axis.dilation - axis.padding
        first, stop = max(0, -(start // axis.stride)), -((start - wide) // axis.stride)
        if first < (stop := min(stop, windows)):
            pair = slice(start + first * axis.stride, start + (stop - 1) * axis.stride + 1)
            spread, packed = slice(pair.start, pair.stop, axis.stride), slice(first, stop)
            yield (tap, packed, spread) if spreads else (tap, spread, packed)


def taps(op: Sliding, axes: list[Axis], x: Array, y: Array) -> Iterator[tuple[tuple, Array, Array]]:
    """Yields each place in the window, with the views of the input and the output that it joins."""
    down, across = (list(_overlaps(axis, op.spreads)) for axis in axes)
    x, y = op.channels_last(x), op.channels_last(y)
    for row, rows_in, rows_out in down:
        for col, cols_in, cols_out in across:
            yield (row, col), x[:, rows_in, cols_in], y[:, rows_out, cols_out]


class Pool(Sliding):
    window: tuple[int, int]


class MaxPool(Pool, name="MAX_POOL_2D"):
    def on_reals(self, call: Call[Any], x: Array) -> Array:
        axes, largest = axes_of(call, self.window), np.full(call.result.shape, -np.inf, np.float32)
        for _, inputs, outputs in taps(self, axes, x, largest):
            np.maximum(outputs, inputs, out=outputs)
        return largest


class AveragePool(Pool, name="AVERAGE_POOL_2D"):
    """Averages each window, without counting any padding."""

    def on_reals(self, call: Call[Any], x: Array) -> Array:
        axes = axes_of(call, self.window)
        sums, counts = np.zeros((2, *call.result.shape), np.float32)
        for values, totals in ((x, sums), (np.ones_like(x), counts)):
            for _, inputs, outputs in taps(self, axes, values, totals):
                outputs += inputs
        return sums / np.maximum(counts, 1)
