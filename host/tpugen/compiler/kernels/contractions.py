"""Defines the MXU's kernel: a window slides over an image, and each sum passes an epilogue."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tpugen.compiler.graph.ir import Array
from tpugen.compiler.kernels.maps import Map
from tpugen.compiler.kernels.views import View
from tpugen.golden.arithmetic import wrap
from tpugen.spec import isa

YX = tuple[int, int]
Shape = tuple[int, int, int]


class Box(NamedTuple):
    """Spans rows, columns and channels: of an image, or of a window and its input channels."""

    ys: range
    xs: range
    cs: range

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Box":
        return cls(*map(range, shape[-3:]))

    @property
    def shape(self) -> Shape:
        return len(self.ys), len(self.xs), len(self.cs)

    @property
    def size(self) -> int:
        return len(self.ys) * len(self.xs) * len(self.cs)


def steps_of(image: View) -> YX:
    """Returns the bytes from row to row of an image, and from pixel to pixel.

    An image of one row, or of one column, is treated as if it had more.
    """
    (height, width, channels), (down, across, _) = image.shape[-3:], image.strides[-3:]
    pixel_bytes = channels * image.itemsize
    across = across if width > 1 else pixel_bytes
    return down if height > 1 else (width - 1) * across + pixel_bytes, across


def has_dense_rows(image: View) -> bool:
    return steps_of(image)[1] == image.shape[-1] * image.itemsize


@dataclass(frozen=True)
class Clamp:
    zero_point: int = 0
    low: int = -128
    high: int = 127


@dataclass(frozen=True)
class Residual:
    """Describes a second image, which is added to a contraction's results on their way out.

    One of the two terms comes from the contraction's table.
    """

    image: View
    looked_up: bool  # whether that term is this image's, not the contraction's own
    multiplier: int
    shift: int
    clamp: Clamp


class Addend(NamedTuple):
    """Describes one of the products that add up to a contraction.

    With a `level`, every input reads as that value.
    """

    weights: View | Array
    level: int | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Contraction:
    """Slides a window of `weights` over `source`, and puts the results in `target`.

    `source` and `target` are [..., y, x, channel], and `weights` is [..., y, x, input, output].
    Weights that the whole batch shares may lack its axes.

    The weights of a depthwise contraction have a single input: each output channel reads its own
    channel, and those past the source's last read the next pixels. A target of four-byte items
    takes the sums as they are.

    With integer sums, `channels` holds a bias and a rescale for each output channel. Such sums
    count inputs from `pad`, and computed weights from `weight_zeros`. Constant weights may take
    nine bits.
    """

    name: str
    source: View
    weights: View
    target: View
    depthwise: bool = False
    maximum: bool = False
    stride: YX = (1, 1)
    padding: YX = (0, 0)  # above and to the left
    pad: int = 0
    weight_zeros: Array | None = None
    channels: NDArray[np.void] | None = None
    clamp: Clamp = Clamp()
    table: View | None = None  # that each result, or a term of the residual's sum, is looked up in
    residual: Residual | None = None
    is_copy: bool = False  # without its table, it would change nothing
    epilogue: Map | None = None  # the only reader of `target`, which then needs no place
    is_packed: bool = False  # its weights fit in four bits, and lie two to a byte
    leaves_gaps: bool = False  # between its chunks, in which the vector unit does other work

    @property
    def reads(self) -> list[View]:
        """Returns the views that the contraction reads.

        Constant weights are not among them, as they stream from weight memory.
        """
        after = self.epilogue.reads if self.epilogue else []
        return [
            self.source,
            *([self.weights] if self.is_pushed else []),
            *([self.residual.image] if self.residual else []),
            *([self.table] if self.table else []),
            *(view for view in after if view.buffer is not self.target.buffer),
        ]

    @property
    def writes(self) -> list[View]:
        return self.epilogue.writes if self.epilogue else [self.target]

    @property
    def images(self) -> list[View]:
        return [self.source, self.target, *([self.residual.image] if self.residual else [])]

    @property
    def is_float(self) -> bool:
        return self.channels is None

    @property
    def mode(self) -> isa.Mode:
        """Returns the mode in which the activation unit treats the sums."""
        if self.residual:
            return isa.Mode.ADD_SWAPPED if self.residual.looked_up else isa.Mode.ADD
        if self.target.itemsize > 1:
            return isa.Mode.RAW
        return isa.Mode.LOOKUP if self.table else isa.Mode.REQUANTIZE

    @property
    def is_pushed(self) -> bool:
        """Returns whether the weights are computed, and so come through the unified buffer."""
        return not self.weights.is_constant

    @property
    def batch(self) -> tuple[int, ...]:
        return self.target.shape[:-3]

    def wants_company(self, rows: int) -> bool:
        """Returns whether each image is of floats, and too small to keep the array busy alone.

        The array has `rows` rows. Only the images of a batch that shares its weights count.
        """
        is_small = self.outputs.size < 4 * rows * len(self.outputs.cs)
        return self.is_float and is_small and bool(self.batch) and self.shares_weights

    def weights_of(self, index: tuple[int | range, ...]) -> View:
        """Returns the weights for the image at `index` in the batch."""
        return self.weights if self.shares_weights else self.weights[index]

    @property
    def shares_weights(self) -> bool:
        return len(self.weights.shape) == 4

    @functools.cached_property
    def outputs(self) -> Box:
        return Box.of(self.target.shape)

    @functools.cached_property
    def window(self) -> Box:
        return Box.of(self.weights.shape[:-1])

    @property
    def fold(self) -> int:
        """Returns the number of pixels that one tap reads."""
        return self.target.shape[-1] // self.source.shape[-1] if self.depthwise else 1

    @functools.cached_property
    def is_uniform(self) -> bool:
        """Returns whether the contraction does the same to every channel, as pooling does."""
        alike = self.channels is not None and (self.channels == self.channels[0]).all()
        return bool(self.depthwise and not self.weights.strides[-1] and alike)

    @functools.cached_property
    def terms(self) -> int:
        """Returns the most addends that any part of the contraction has."""
        return len(self.addends(self.weights, self.outputs.cs))

    def addends(self, weights: View, channels: range) -> list[Addend]:
        """Returns the products that add up to the contraction, for a part of its weights.

        There may be several, as the array multiplies only int8, and subtracts nothing.
        """
        if not self.is_pushed:
            return list(map(Addend, [weights.array] if self.is_float else _as_bytes(weights.array)))
        addends = [Addend(weights)]
        if self.pad:
            addends += [Addend(weights, int(level)) for level in _as_bytes(np.array(-self.pad))]
        if self.weight_zeros is not None and (zeros := self.weight_zeros[channels]).any():
            addends += [Addend(np.broadcast_to(z, weights.shape)) for z in _as_bytes(-zeros)]
        return addends

    def parameters(self, index: tuple[int | range, ...], channels: range) -> Array:
        """Returns the rows of biases and scales that the weight stream has for `channels`.

        The bias makes whatever correction for the zero points no addend makes.
        """
        own = np.array(np.asarray(self.channels)[channels.start : channels.stop])
        if self.pad and not self.maximum:
            if self.weight_zeros is None:
                total = self.weights_of(index)[:, :, :, channels].array.sum((0, 1, 2), np.int64)
            else:
                total = -self.window.size * self.weight_zeros[channels].astype(np.int64)
            own["bias"] = wrap(own["bias"] - self.pad * total)
        return own.view(np.int8).reshape(-1, isa.PARAMETER_ROWS).T

    def reach(self, outputs: Box, taps: Box) -> Box:
        """Returns the input under these taps of these outputs. It may reach into the padding."""
        channels = outputs.cs[: self.source.shape[-1]] if self.depthwise else taps.cs
        return Box(self.span(0, outputs.ys, taps.ys), self.span(1, outputs.xs, taps.xs), channels)

    def span(self, axis: int, outputs: range, taps: range) -> range:
        """Returns the inputs under these taps of these outputs along one axis, padding included."""
        first, final = (outputs[n] * self.stride[axis] + taps[n] for n in (0, -1))
        pixels = self.fold if axis else 1
        return range(first - self.padding[axis], final - self.padding[axis] + pixels)


def _as_bytes(values: Array) -> list[Array]:
    """Returns the fewest arrays of int8 that add up to `values`."""
    if values.dtype == np.int8:
        return [values]
    count = max(-(-int(values.max()) // 127), -(int(values.min()) // 128), 1)
    rests = (values - np.clip(values, -128 * n, 127 * n) for n in range(count))
    return [np.clip(rest, -128, 127).astype(np.int8) for rest in rests]
