"""Cuts a sliding window's operator into contractions that each slide a plain, dense window."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Refusal
from tpugen.compiler.graph.operators import Axis, Call, axes_of
from tpugen.compiler.kernels import Contraction, Lazy, View
from tpugen.compiler.lower.context import Context, innermost


class Group(NamedTuple):
    """Holds some input channels, the output channels that they feed, and their weights."""

    inputs: slice
    outputs: slice
    weights: View


@dataclass(frozen=True)
class _Phase:
    """Describes every so many outputs along an axis, which see every so many inputs.

    A tap of −1 stands for a weight of zero.
    """

    inputs: slice
    outputs: slice
    taps: tuple[int, ...] | None
    stride: int
    padding: int


def _dilated(axis: Axis) -> Iterator[_Phase]:
    step = axis.dilation if axis.taps > 1 else 1
    for first in range(min(step, axis.outputs)):
        skipped, start = divmod(first * axis.stride - axis.padding, step)
        if start >= axis.inputs:  # it sees only padding
            skipped, start = axis.inputs, 0
        inputs, outputs = slice(start, None, step), slice(first, None, step)
        yield _Phase(inputs, outputs, None, axis.stride, -skipped)


def _transposed(axis: Axis) -> Iterator[_Phase]:
    for first in range(min(axis.stride, axis.outputs)):
        places = (first + axis.padding - tap * axis.dilation for tap in range(axis.taps))
        reaches = (divmod(place, axis.stride) for place in places)
        taps = {place: tap for tap, (place, left) in enumerate(reaches) if not left} or {0: -1}
        if max(taps) - min(taps) > 1 << 10:
            raise Refusal("its dilated window is too wide")
        kernel = tuple(taps.get(place, -1) for place in range(min(taps), max(taps) + 1))
        yield _Phase(slice(None), slice(first, None, axis.stride), kernel, 1, -min(taps))


def slide(
    context: Context, call: Call[ops.Sliding], image: View, groups: list[Group], **settings: Any
) -> tuple[View, Iterator[Contraction]]:
    """Returns the place of a sliding operator's result, and the kernels that fill it.

    `image` is the input, with its channels as a run. Each array among `settings` has an entry for
    each output channel. Floats give their sums, in fp32.
    """
    axes = axes_of(call, groups[0].weights.shape[:2], groups[-1].outputs.stop)
    order = innermost(range(len(call.result.shape)), call.op.channel_axis)
    if call.result.is_real:
        result = context.fresh("float32", call.result.shape, order)
    else:
        result = context.target(call.result, order, run=call.op.channel_axis)
    source, target = (v.through(call.op.channels_last) for v in (image, result))
    down, across = map(_transposed if call.op.spreads else _dilated, axes)
    by_output: dict = {name: v for name, v in settings.items() if isinstance(v, np.ndarray)}
    batch = 0 if source.shape[0] == 1 else slice(None)  # one image needs no such axis

    def kernel(y: _Phase, x: _Phase, group: Group) -> Contraction:
        own = settings | {n: v[group.outputs] for n, v in by_output.items()}
        taps = y.taps and x.taps and _taps(context, group.weights, y.taps, x.taps, own)
        return Contraction(
            name=context.name,
            source=source[batch, y.inputs, x.inputs, group.inputs],
            weights=taps or group.weights,
            target=target[batch, y.outputs, x.outputs, group.outputs],
            stride=(y.stride, x.stride),
            padding=(y.padding, x.padding),
            **own,
        )

    parts = itertools.product(down, across, groups)
    return result, itertools.starmap(kernel, parts)


def _taps(
    context: Context, weights: View, ys: tuple[int, ...], xs: tuple[int, ...], settings: dict
) -> View:
    if weights.is_constant:
        padded = np.pad(weights.array, ((0, 1), (0, 1), (0, 0), (0, 0)))
        return context.constant(padded[np.ix_(ys, xs)])
    zeros = settings.get("weight_zeros", np.zeros(weights.shape[-1]))
    nothing = context.constant(zeros.astype(weights.dtype)).broadcast(weights.shape[2:])
    chosen = context.fresh(weights.dtype, (len(ys), len(xs), *weights.shape[2:]))
    for (row, y), (col, x) in itertools.product(enumerate(ys), enumerate(xs)):
        tap = weights[y, x] if min(y, x) >= 0 else nothing
        if weights.dtype == "int8":
            context.copy(tap, chosen[row, col])
        else:
            context.write(Lazy.of(tap), chosen[row, col])
    return chosen
