"""Lowers resizing and mirrors, whose results take lines of their operand in some order."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tpugen.compiler.expressions import fixed
from tpugen.compiler.expressions import integers as ints
from tpugen.compiler.expressions.values import Value
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array
from tpugen.compiler.graph.meanings.integer import SHARE_BITS, bilinear_lines
from tpugen.compiler.kernels import Lazy, View
from tpugen.compiler.lower.context import Context


def mirrored(context: Context, call: ops.Call[ops.Pad]) -> Lazy:
    """Lowers any padding that repeats the operand's own values."""
    call.op.check(call)
    source = context.view(call.operands[0])
    target, cuts = context.target(call.result, source.order), []
    for size, widths in zip(source.shape, call.op.widths, strict=True):
        lines = np.pad(np.arange(size), widths, call.op.mode)
        cuts.append(list(_progressions(np.c_[np.arange(len(lines)), lines])))
    for parts in itertools.product(*cuts):
        new, old = zip(*parts, strict=True)
        context.write(Lazy.of(_taken(source, old)), _taken(target, new))
    return Lazy.of(target)


def bilinear(context: Context, call: ops.Call[ops.ResizeBilinear]) -> Lazy:
    """Lowers a bilinear resize an axis at a time, and rounds only after both.

    Lines that blend their inputs in the same shares go together.
    """
    call.op.check(call)
    source = context.view(call.operands[0])
    for axis, dtype in ((1, "int32"), (2, call.result.dtype)):
        shape = (*call.result.shape[: axis + 1], *source.shape[axis + 1 :])
        target, alike = context.fresh(dtype, shape), defaultdict(list)
        for number, (low, high, share) in enumerate(zip(*bilinear_lines(call, axis), strict=True)):
            alike[int(share)].append((number, low, high))
        for share, lines in alike.items():

            def blend(x: Value, y: Value, share: int = share, ends: bool = axis == 2) -> Value:
                mixed = ints.add(x << SHARE_BITS, ints.multiply(ints.subtract(y, x), share))
                return fixed.shift_round(mixed, 2 * SHARE_BITS) if ends else mixed

            for own in _progressions(np.array(lines)):
                new, *old = ([*(np.arange(n) for n in shape[:axis]), each] for each in own)
                operands = (Lazy.of(_taken(source, places)) for places in old)
                context.write(context.apply(blend, *operands, dtype=dtype), _taken(target, new))
        source = target
    return Lazy.of(source)


def _progressions(rows: Array) -> Iterator[Array]:
    """Cuts `rows` into runs whose columns change by equal steps, and yields each run's columns."""
    while len(rows):
        bends = np.flatnonzero(np.diff(rows, 2, axis=0).any(axis=1))
        count = bends[0] + 2 if len(bends) else len(rows)
        yield rows[:count].T
        rows = rows[count:]


def _taken(view: View, places: Sequence[Array]) -> View:
    """Returns the view at `places`, which has evenly spaced indices for each of its first axes."""
    shape, strides, skip = list(view.shape), list(view.strides), 0
    for axis, own in enumerate(places):
        skip += int(own[0]) * strides[axis]
        shape[axis], strides[axis] = len(own), int(own[:2][-1] - own[0]) * strides[axis]
    return view.restrided(shape, strides, skip)
