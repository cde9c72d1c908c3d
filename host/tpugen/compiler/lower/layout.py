"""Lowers layout operators. Most move no data, and only address the same bytes in another way."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from tpugen.compiler.expressions import number
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Refusal, Tensor
from tpugen.compiler.kernels import Lazy, NoView, View
from tpugen.compiler.lower.context import Context, Window, held, written
from tpugen.spec.formats import TYPES, Format


def view(context: Context, call: ops.Call[ops.View]) -> Lazy:
    call.op.check(call)
    x, shape = context.lazy(call.operands[0]), call.result.shape
    if (seen := context.moved(x, call.op.view)).size != call.result.size:
        raise Refusal(f"it turns {seen.size} elements into {call.result.size}")
    with contextlib.suppress(NoView):
        return seen.through(lambda array: array.reshape(shape))
    target = context.fresh(held(x), shape, x.order if isinstance(call.op, ops.Repeat) else None)
    context.write(seen, target.reshaped(*seen.shape))
    return written(target, x)


def bitcast(context: Context, call: ops.Call[ops.Bitcast]) -> Lazy:
    """Lowers a bitcast. A word stays in its register, and a narrower type is stored first."""
    x, result = context.lazy(call.operands[0]), call.result
    if x.operations and TYPES[x.dtype] == TYPES[result.dtype] == Format.WORD:
        return Lazy(x.shape, x.value, result.dtype)
    source = context.in_order(x, x.dtype).as_type(result.dtype)
    return Lazy.of(
        source.restrided(result.shape, View.fresh("", result.dtype, result.shape).strides)
    )


def parts_of(call: ops.Call[ops.Pad | ops.Concatenation]) -> Iterator[tuple[Tensor, Window]]:
    """Yields each operand of a CONCATENATION or a PAD, with its place in the result.

    It first checks that the operands fit.
    """
    if isinstance(call.op, ops.Pad):
        call.op.check(call)
        if np.min(call.op.widths, initial=0) < 0:
            raise Refusal("its padding must not be negative")
        yield call.operands[0], _inside(call.op.widths, call.operands[0].shape)
        return
    call.require_shape(call.op.shape(*call.operands))
    axis = call.op.axis % len(call.result.shape)
    ends = [0, *itertools.accumulate(tensor.shape[axis] for tensor in call.operands)]
    for tensor, span in zip(call.operands, itertools.pairwise(ends), strict=True):
        yield tensor, (*[slice(None)] * axis, slice(*span))


def assembled(context: Context, call: ops.Call[ops.Pad | ops.Concatenation]) -> Lazy:
    """Copies the parts that were not made in place, and fills any border."""
    largest = max(call.operands, key=lambda tensor: (tensor.data is None, tensor.size))
    if largest.shape == call.result.shape:
        return context.lazy(largest)
    whole = context.target(call.result, context.lazy(largest).order)
    for tensor, window in parts_of(call):
        if (part := context.lazy(tensor)).view != whole[window]:
            context.write(part, whole[window])
    if isinstance(call.op, ops.Pad):
        _fill_borders(context, whole, call.op.widths, call.op.stored_value(call.result).item())
    return Lazy.of(whole)


def padded(
    context: Context, source: Lazy, widths: Sequence[Sequence[int]], fill: float, dtype: str
) -> Lazy:
    """Returns `source` with a border of `fill` around it. A negative width crops."""
    source = source.through(ops.Slice.cropping(np.maximum(np.negative(widths), 0)).view)
    if not (margins := np.maximum(widths, 0)).any():
        return source
    target = context.fresh(dtype, (source.shape + margins.sum(axis=1)).tolist(), source.order)
    _fill_borders(context, target, margins.tolist(), fill)
    context.write(source, target[_inside(margins.tolist(), source.shape)])
    return written(target, source)


def _inside(widths: Sequence[Sequence[int]], shape: Sequence[int]) -> Window:
    return tuple(slice(first, first + n) for (first, _), n in zip(widths, shape, strict=True))


def _fill_borders(
    context: Context, whole: View, widths: Sequence[Sequence[int]], fill: float
) -> None:
    dtype = held(Lazy.of(whole))
    for axis in whole.order:
        (before, after), size, ahead = widths[axis], whole.shape[axis], [slice(None)] * axis
        for span in filter(None, (range(before), range(size - after, size))):
            border = whole[*ahead, span]
            context.write(Lazy(border.shape, number(fill, dtype), dtype), border)
        whole = whole[*ahead, before : size - after]
