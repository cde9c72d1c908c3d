"""Translates JAX's general products and padding into the IR's plainer ones."""

import math
from collections.abc import Sequence

import numpy as np

from tpugen.compiler.frontends.jax.equation import Equation, Unsupported
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Tensor


def _grouped(e: Equation, x: Tensor, *groups: Sequence[int]) -> Tensor:
    """Returns x with each group of its axes merged into one."""
    moved = e.builder.transposed(x, [axis for group in groups for axis in group])
    return e.builder.reshaped(moved, [math.prod(x.shape[n] for n in group) for group in groups])


def is_plain(e: Equation) -> bool:
    """Returns whether a product's types need no cast.

    They need none if they are all floats, int8 into int32, or all one wider integer type.
    """
    if all(tensor.is_real for tensor in (*e.operands, e.result)):
        return True
    given = {tensor.dtype for tensor in e.operands}
    return e.result.dtype == "int32" if given == {"int8"} else given == {e.result.dtype} != {"bool"}


def dot(e: Equation) -> None:
    (summed, batches), free = e["dimension_numbers"], []
    for x, own, batch in zip(e.operands, summed, batches, strict=True):
        free.append([axis for axis in range(len(x.shape)) if axis not in (*own, *batch)])
    a = _grouped(e, e.operands[0], batches[0], free[0], summed[0])
    b = _grouped(e, e.operands[1], batches[1], summed[1], free[1])
    if a.is_real or a.dtype == "int8":
        return e.emit(ops.Reshape(), e.step(ops.MatMul(), a, b))
    # The array has no wider integers, so the vector unit multiplies and adds.
    terms = (
        e.builder.reshaped(a, (*a.shape, 1)),
        e.builder.reshaped(b, (b.shape[0], 1, *b.shape[1:])),
    )
    e.emit(ops.Reshape(), e.step(ops.Sum((2,)), e.step(ops.Mul(), *terms)))


def transpose(e: Equation) -> None:
    """Translates `transpose`.

    Gradients often transpose a product. Exchanging its operands then saves moving the sums.
    """
    nodes, tensors, order = e.builder.nodes[-2:], e.builder.tensors, list(e["permutation"])
    if order == [1, 0] and [node.op for node in nodes] == [ops.MatMul(), ops.Reshape()]:
        (product, reshape), x = nodes, e.operands[0]
        chained = (reshape.inputs, reshape.outputs) == (product.outputs, (x.name,))
        if chained and tensors[product.outputs[0]].shape == (1, *x.shape):
            b, a = (e.builder.swapped(tensors[name]) for name in product.inputs)
            return e.emit(ops.Reshape(), e.step(ops.MatMul(), a, b))
    e.emit(ops.Transpose(tuple(map(int, order))))


def padded(e: Equation, x: Tensor, widths: Sequence[Sequence[int]], fill: float = 0) -> Tensor:
    """Pads x. For each axis, `widths` has the padding before it, after it and between elements."""
    apply = e.builder.apply
    if any(gap for _, _, gap in widths):
        single = e.builder.reshaped(x, [n for size in x.shape for n in (size, 1)])
        gaps = ops.margins((0, n) for _, _, gap in widths for n in (0, gap))
        x = apply(ops.Pad(gaps, value=fill), single)
        x = e.builder.reshaped(x, map(math.prod, zip(x.shape[::2], x.shape[1::2], strict=True)))
    margins = np.array([(before, after - gap) for before, after, gap in widths], int).reshape(-1, 2)
    x = apply(ops.Pad(ops.margins(np.maximum(margins, 0)), value=fill), x)
    return apply(ops.Slice.cropping(np.maximum(-margins, 0)), x)


def convolution(e: Equation) -> None:
    """Translates `conv_general_dilated`.

    A convolution with gaps between its inputs and no stride becomes a transposed one, with its taps
    reversed.
    """
    (x, weights), (*orders, result_order) = e.operands, e["dimension_numbers"]
    if len(x.shape) not in (3, 4):
        raise Unsupported("in more than two dimensions")
    x, weights = map(e.builder.transposed, (x, weights), orders)
    stride, dilation, gaps = (
        (int([1, *e[name]][-2]), int(e[name][-1]))
        for name in ("window_strides", "rhs_dilation", "lhs_dilation")
    )
    ends = np.array([(0, 0), *e["padding"]][-2:])
    reaches = np.subtract([1, *weights.shape[2:]][-2:], 1) * dilation
    ends_of_spread = reaches[:, None] - ends
    how: dict = {"dilation": dilation, "channels_first": True}
    op: ops.Convolution
    if max(gaps) > 1 and max(stride) == 1 and ends_of_spread.min() >= 0:
        backwards = (slice(None), slice(None), *[slice(None, None, -1)] * (len(x.shape) - 2))
        weights = e.builder.apply(ops.Slice(backwards), weights)
        op = ops.TransposedConvolution(stride=gaps, padding=ops.margins(ends_of_spread), **how)
    else:
        kept = np.maximum(ends, 0) * (max(gaps) == 1)
        margins = np.c_[ends - kept, np.subtract(gaps, 1)][4 - len(x.shape) :].tolist()
        x = padded(e, x, [(0, 0, 0), (0, 0, 0), *margins])
        op = ops.Convolution(stride=stride, padding=ops.margins(kept), **how)
    shape = tuple(e.result.shape[axis] for axis in result_order)
    sums = e.builder.emit(op, [x, weights], e.builder.like(e.result, "sums", shape=shape))
    e.emit(ops.Transpose(tuple(np.argsort(result_order).tolist())), sums)
