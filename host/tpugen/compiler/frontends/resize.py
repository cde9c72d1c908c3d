"""Resizes a tensor, once a front end has said where in the input each output lies."""

from collections.abc import Sequence

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Array, Refusal, Tensor

MAX_SIDE = 1 << 16


def outputs_along(size: int) -> Array:
    if size > MAX_SIDE:
        raise Refusal(f"a resized axis has at most {MAX_SIDE:,} elements")
    return np.arange(size, dtype=np.float32)


def nearest(builder: Builder, source: Tensor, result: Tensor, places: Sequence[Array]) -> None:
    """Emits a nearest-neighbour resize.

    An axis whose elements all repeat equally needs only addressing. Any other axis takes a gather.
    """
    picks = [np.clip(p, 0, n - 1).astype(int) for p, n in zip(places, source.shape, strict=True)]
    counts = [1] * len(picks)
    for axis, indices in enumerate(picks):
        size = source.shape[axis]
        if np.array_equal(indices, np.arange(size).repeat(len(indices) // size)):
            counts[axis] = len(indices) // size
        else:
            chosen = builder.constant(f"{result.name} (indices)", indices)
            source = builder.apply(ops.Gather(axis), source, chosen)
    builder.emit(ops.Repeat(tuple(counts)), [source], result)
