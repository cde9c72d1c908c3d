"""Lowers the activation unit's operators on bytes: ADD, SUB, MUL by a constant, and tables."""

import dataclasses

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Node, Tensor
from tpugen.compiler.graph.quantization import (
    clamp_range,
    fixed_point,
    has_one_scale,
    scale_and_zero,
)
from tpugen.compiler.graph.rewrites.tables import BYTES
from tpugen.compiler.kernels import Clamp, Lazy, Residual, View
from tpugen.compiler.kernels.copies import copying, side_by_side
from tpugen.compiler.lower.context import Context, innermost
from tpugen.compiler.lower.products import arithmetic
from tpugen.golden.arithmetic import rescale
from tpugen.spec import isa

_HEADROOM = isa.RESIDUAL_SHIFT + 1  # bits that TFLite shifts each term up by


def _table(node: Node, entries: Array) -> View:
    return View.of(f"table of {node}", entries.astype("<i4"))


def lookup(context: Context, call: ops.Call[ops.Tabulated]) -> View:
    """Lowers a function of one byte to a copy through its table. Fusion may remove the copy."""
    source, entries = context.view(call.operands[0]), np.array(call.op.table)
    if np.array_equal(entries, BYTES):
        return source.as_type(call.result.dtype)
    target = context.target(call.result, source.order)
    context.copy(source, target, table=_table(call.node, entries), is_copy=True)
    return target


def add(context: Context, call: ops.Call[ops.Numeric]) -> View:
    """Lowers ADD or SUB to a copy of the newer operand, with the older as its residual.

    Fusion may remove the copy.
    """
    node, result = call.node, call.result
    call.require_shape(np.broadcast_shapes(*(tensor.shape for tensor in call.operands)))
    scales = [scale_and_zero(node, tensor)[0] for tensor in call.operands]
    # The term of the larger scale is only shifted, so if it is subtracted the array negates it.
    negated = isinstance(node.op, ops.Sub) and scales[1] > scales[0]
    first, second = (context.ages.get(tensor.name, -1) for tensor in call.operands)
    own = int(negated or second >= first)
    views = [context.view(tensor).broadcast(result.shape) for tensor in call.operands]
    lead = max((own, 1 - own), key=lambda n: call.operands[n].size)
    target = context.target(result, views[lead].order)
    table, residual = _residual(call, views[1 - own], own, negated)
    gain, offset = (-1, -1) if negated else (1, 0)
    together = [views[own], views[1 - own], target]
    for source, other, image in side_by_side(together, context.config.cols):
        adding = {"table": table, "residual": dataclasses.replace(residual, image=other)}
        context.add(
            copying(context.name, source, image, gain, offset, **adding, is_copy=not negated)
        )
    return target


def _residual(
    call: ops.Call[ops.Numeric], other: View, own: int, negated: bool
) -> tuple[View, Residual]:
    """Returns the table that rescales the term of smaller scale, and the residual's settings.

    TFLite rescales the term of larger scale by exactly a half, which leaves just a shift.
    """
    node, terms = call.node, [scale_and_zero(call.node, tensor) for tensor in call.operands]
    small = int(terms[1][0] <= terms[0][0])
    (small_scale, small_zero), (large_scale, large_zero) = terms[small], terms[1 - small]
    output_scale, output_zero = scale_and_zero(node, call.result)

    values = BYTES.astype(np.int64) - small_zero << _HEADROOM
    entries = rescale(values, *fixed_point(small_scale / large_scale / 2))
    entries *= -1 if isinstance(node.op, ops.Sub) and small else 1
    entries -= (-1 - large_zero if negated else large_zero) << isa.RESIDUAL_SHIFT
    multiplier, exponent = fixed_point(2 * large_scale / ((1 << _HEADROOM) * output_scale))
    if exponent > 0:
        raise node.refusal("its output's scale is over 2^19 times finer than an input's")
    clamp = Clamp(output_zero, *clamp_range(node, call.result, call.op.activation))
    return _table(node, entries), Residual(other, small != own, multiplier, -exponent, clamp)


def _varying_first(call: ops.Call) -> list[Tensor]:
    return sorted(call.operands, key=lambda tensor: tensor.data is not None)


def scales_channels(call: ops.Call) -> bool:
    source, gains = _varying_first(call)
    along_one_axis = gains.is_bytes and gains.data is not None and gains.size in gains.shape
    same_shape = source.shape == call.result.shape and len(gains.shape) <= len(source.shape)
    return along_one_axis and same_shape and all(map(has_one_scale, (source, call.result)))


def multiply(context: Context, call: ops.Call) -> View:
    tensor, gains = _varying_first(call)
    call.require_shape(np.broadcast_shapes(tensor.shape, gains.shape))
    axis = gains.shape.index(gains.size) - len(gains.shape)
    source = context.running_along(Lazy.of(context.view(tensor)), axis)
    target = context.target(call.result, innermost(source.order, axis), run=axis)
    along = context.view(gains)
    product = dataclasses.replace(call, operands=[tensor, gains])
    weights, settings = arithmetic(context, product, along.reshaped(1, 1, 1, -1))
    # The constant's own strides keep its axis apart from the others.
    for _, image, scaled in side_by_side([along.broadcast(target.shape), source, target], None):
        kernel = copying(context.name, image, scaled)
        context.add(dataclasses.replace(kernel, weights=weights, **settings))
    return target
