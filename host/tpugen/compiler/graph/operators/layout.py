"""Defines the operators that move values and leave them as they are."""

import itertools
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from tpugen.compiler.graph.ir import Array, Tensor
from tpugen.compiler.graph.operators.base import Call, Primitive, Shape
from tpugen.compiler.graph.quantization import from_real

Margins = tuple[tuple[int, int], ...]  # before and after, for each axis
PadMode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


def margins(pairs: Any) -> Margins:
    return tuple((int(before), int(after)) for before, after in pairs)


class Movement(Primitive):
    """A movement's result holds values of its operands, and so can have the same scale."""


class View(Movement):
    """A view is an operator whose meaning is a numpy view, so the device does it by addressing."""

    def view(self, x: Array) -> Array:
        return x[...]

    def shape(self, x: Tensor) -> Shape:
        return self.view(np.broadcast_to(False, x.shape)).shape

    def compute(self, call: Call[Any], x: Array) -> Array:
        return self.view(x)


class Reshape(View, name="RESHAPE"):
    """Gives its operand the result's shape. It may also give the same bytes another scale."""


class Transpose(View, name="TRANSPOSE"):
    order: tuple[int, ...]
    split: tuple[int, ...] | None = None  # a shape that the operand takes first

    def view(self, x: Array) -> Array:
        return x.reshape(self.split or x.shape).transpose(self.order)


class Slice(View, name="SLICE"):
    slices: tuple[slice, ...]  # of the first axes

    @classmethod
    def cuts(cls, axis: int, sizes: Iterable[int], start: int = 0) -> list["Slice"]:
        """Returns slices of the given sizes, which follow one another along an axis."""
        spans = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=start))
        return [cls((*[slice(None)] * axis, slice(*span))) for span in spans]

    @classmethod
    def cropping(cls, widths: Any) -> "Slice":
        return cls(tuple(slice(before, -after or None) for before, after in margins(widths)))

    def view(self, x: Array) -> Array:
        index: Any = (*self.slices, ...)
        return x[index]


class Repeat(View, name="REPEAT"):
    """Repeats each element along each axis, as often as `counts` says."""

    counts: tuple[int, ...]

    def shape(self, x: Tensor) -> Shape:
        return tuple(size * count for size, count in zip(x.shape, self.counts, strict=True))

    def check(self, call: Call[Any]) -> None:
        call.require_shape(self.shape(*call.operands))

    def view(self, x: Array) -> Array:
        pairs = list(zip(x.shape, self.counts, strict=True))
        return np.broadcast_to(np.expand_dims(x, tuple(range(1, 2 * x.ndim, 2))), np.ravel(pairs))


class Bitcast(Primitive, name="BITCAST"):
    """Gives the same bytes the type and the shape of its result. Neither type may be uint8."""

    def compute(self, call: Call[Any], x: Array) -> Array:
        return np.ascontiguousarray(x).reshape(-1).view(call.result.dtype)


class Concatenation(Movement, name="CONCATENATION"):
    axis: int

    def shape(self, *parts: Tensor) -> Shape:
        return np.concatenate([np.empty(part.shape, "V0") for part in parts], self.axis).shape

    def compute(self, call: Call[Any], *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


class Pad(Movement, name="PAD"):
    widths: Margins
    mode: PadMode = "constant"
    value: float = 0  # a real one

    def shape(self, x: Tensor) -> Shape:
        return tuple(size + sum(pair) for size, pair in zip(x.shape, self.widths, strict=True))

    def check(self, call: Call[Any]) -> None:
        call.require_shape(self.shape(call.operands[0]))

    def stored_value(self, result: Tensor) -> Array:
        return from_real(result, np.array(self.value, np.float32 if result.quantization else None))

    def compute(self, call: Call[Any], x: Array) -> Array:
        if self.mode == "constant":
            return np.pad(x, self.widths, constant_values=self.stored_value(call.result))
        return np.pad(x, self.widths, self.mode)
