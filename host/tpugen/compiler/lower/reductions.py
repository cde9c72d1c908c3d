"""Lowers what the vector unit works out along axes: reductions, softmax and searches."""

import contextlib
import functools
import math
from collections.abc import Sequence

import numpy as np

from tpugen.compiler import expressions
from tpugen.compiler.expressions import Reduction, exponentials, integers
from tpugen.compiler.expressions.values import Value, equal, exp, select
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.kernels import Lazy, NoView
from tpugen.compiler.lower.context import Context
from tpugen.spec import vector

_FUSED = 4  # operations on integers; more are better done with every lane, or in an epilogue
_STAGED_ELEMENTS = 1024  # for each lane, in a tile from outside the buffer


def _extreme(greatest: bool) -> Reduction:
    return Reduction.MAXIMUM if greatest else Reduction.MINIMUM


def reduction(context: Context, call: ops.Call[ops.Reduce], x: Lazy) -> Lazy:
    if x.dtype in integers.RANGES and x.operations > _FUSED:
        x = context.stored(x)
    if isinstance(call.op, ops.Extreme):
        return reduced(context, x, call.op.axes, _extreme(isinstance(call.op, ops.ReduceMax)))
    total = reduced(context, x, call.op.axes, Reduction.SUM)
    if not isinstance(call.op, ops.Mean):
        return total
    return context.apply(lambda value: value / (x.size // total.size), total)


def softmax(context: Context, call: ops.Call[ops.Softmax], x: Lazy) -> Lazy:
    axes, beta = [call.op.axis], call.op.beta
    x = context.once(x if beta == 1 else context.apply(lambda value: value * beta, x))
    below = context.apply(Value.__sub__, x, reduced(context, x, axes, Reduction.MAXIMUM))
    powers = context.apply(exp, below)
    if isinstance(call.op, ops.LogSoftmax):
        total = context.apply(exponentials.log, reduced(context, powers, axes, Reduction.SUM))
        return context.apply(Value.__sub__, below, total)
    powers = context.stored(powers)
    return context.apply(Value.__truediv__, powers, reduced(context, powers, axes, Reduction.SUM))


def search(context: Context, call: ops.Call[ops.Search], x: Lazy) -> Lazy:
    """Finds the least index that holds the extreme or a NaN, or with `last` the greatest."""
    x, axis = context.once(x), call.op.axis % len(x.shape)
    extreme = reduced(context, x, [axis], _extreme(isinstance(call.op, ops.ArgMax)))
    indices = np.arange(x.shape[axis], dtype=np.int32)
    places = Lazy.of(context.constant(indices.reshape(-1, *[1] * (len(x.shape) - 1 - axis))))
    choice = _extreme(call.op.last)

    def candidate(value: Value, best: Value, place: Value) -> Value:
        nowhere = choice.start("int32")
        if x.dtype in integers.RANGES:
            return select(integers.same(value, best), place, nowhere)
        return select(equal(value, best), place, select(equal(value, value), nowhere, place))

    candidates = context.apply(candidate, x, extreme, places, dtype="int32")
    return reduced(context, candidates, [axis], choice)


def reduced(context: Context, source: Lazy, axes: Sequence[int], how: Reduction) -> Lazy:
    """Reduces `source` along `axes`, which stay with a size of 1.

    The result is an fp32, or an integer of 32 bits.
    """
    if source.dtype == "uint32":
        flip = integers.TOP * (how is not Reduction.SUM)
        total = reduced(
            context, context.apply(lambda x: x ^ flip, source, dtype="int32"), axes, how
        )
        return context.apply(lambda x: x ^ flip, total, dtype="uint32")
    source = context.cast(source, expressions.working_type(source.dtype))
    axes = sorted((axis % len(source.shape) for axis in axes), key=source.order.index)
    shape = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
    kept = [size for axis, size in enumerate(source.shape) if axis not in axes]
    source = source.through(lambda x: np.moveaxis(x, axes, range(len(kept), len(shape))))
    with contextlib.suppress(NoView):
        source = source.through(lambda x: x.reshape(*kept, -1))
    while len(source.shape) > len(kept):
        source = _along_last(context, source, how)
    return context.reshaped(source, shape)


def _along_last(context: Context, source: Lazy, how: Reduction) -> Lazy:
    """Reduces `source` along its last axis, which it drops.

    Lanes and sublanes never meet, so a long axis is dealt out to them, and reduced twice.
    """
    (*others, length), lanes = source.shape, max(context.config.vector_lanes, 1)
    if length == 1:
        return source.through(lambda x: x[..., 0])
    ways, order = 1, [axis for axis in source.order if axis < len(others)]
    if across_lanes := length >= 4 * lanes and any(view.runs_along(-1) for view in source.views):
        block = vector.SUBLANES * lanes
        ways = block if math.prod(others) < vector.SUBLANES and length >= 4 * block else lanes
    # A tile of one element, with all its steps and streams, must fit in the least scratch.
    longest = min(vector.MAX_COUNT, context.config.buffer_bytes // (64 * vector.STREAMS))
    if source.size > _STAGED_ELEMENTS * lanes:  # or a tile would have room for only some lanes
        streams = sum(view.size * view.itemsize <= view.buffer.nbytes for view in source.views)
        longest = min(longest, _STAGED_ELEMENTS // vector.SUBLANES // (streams + 1))
    ways *= -(-length // (ways * longest))
    if ways == 1:
        context.write(source, target := context.fresh(source.dtype, others, order), how)
        return Lazy.of(target)
    even = length - length % ways
    dealt = source.through(lambda x: x[..., :even].reshape(*others, -1, ways).swapaxes(-1, -2))
    order.insert(len(others) if across_lanes else 0, len(others))
    context.write(dealt, partial := context.fresh(source.dtype, [*others, ways], order), how)
    total = _along_last(context, Lazy.of(partial), how)
    if even == length:
        return total
    rest = _along_last(context, source.through(lambda x: x[..., even:]), how)
    return context.apply(functools.partial(how.combine, source.dtype), total, rest)
