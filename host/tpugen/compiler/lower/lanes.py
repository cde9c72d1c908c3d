"""Holds the vector unit's rules for real values, and for plain integers."""

import functools
from collections.abc import Callable
from typing import Any

from tpugen.compiler import expressions
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Operator
from tpugen.compiler.kernels import Lazy, View
from tpugen.compiler.lower import (
    floats,
    layout,
    reductions,
)
from tpugen.compiler.lower.context import (
    Context,
)
from tpugen.compiler.lower.scales import is_quantized, quantized, real
from tpugen.spec.formats import TYPES

Rule = Callable[[Context, ops.Call], Lazy | View]


def in_floats(call: ops.Call) -> Rule | None:
    op, tensors = call.op, [t for t in (*call.operands, call.result) if t.data is None]
    if not all(tensor.dtype in TYPES for tensor in tensors):
        return None
    if any(map(is_quantized, tensors)):
        suits = type(op) is ops.Softmax or isinstance(op, _EXACT_IN_FLOAT)
        suits &= call.result.is_bytes or not is_quantized(call.result)
        suits &= not (isinstance(op, ops.Quantize) and is_quantized(call.operands[0]))
    elif isinstance(op, ops.Pointwise):
        suits = op.form_for([tensor.dtype for tensor in call.operands]) is not None
    else:
        suits = not isinstance(op, _FOR_FLOATS) or any(t.is_real for t in call.operands)
    rule = nearest(ON_REALS, op)
    return functools.partial(on_reals, rule) if suits and rule else None


def nearest(rules: dict[type[Operator], Any], op: Operator) -> Any:
    """Returns the rule for the operator's own class, or else for its nearest base class."""
    return next((rules[kind] for kind in type(op).__mro__ if kind in rules), None)


def on_reals(rule: Callable[..., Lazy], context: Context, call: ops.Call) -> Lazy:
    return finished(context, call, rule(context, call, *(real(context, t) for t in call.operands)))


def finished(context: Context, call: ops.Call, x: Lazy) -> Lazy:
    """Returns `x` in the result's shape and type, and within its activation's bounds."""
    result = call.result
    bounds = call.op.activation if isinstance(call.op, ops.Numeric) else ops.UNBOUNDED
    x = context.reshaped(x, result.shape)
    x = context.cast(x, "float32" if is_quantized(result) else result.dtype)
    if bounds != ops.UNBOUNDED:
        x = context.apply(lambda value: expressions.clip(value, *bounds, x.dtype), x)
    if is_quantized(result):
        to_even = isinstance(call.op, ops.Quantize) and call.op.ties_to_even
        return quantized(context, x, result, ties_to_even=to_even)
    if isinstance(call.op, ops.Cast) and result.is_real and not result.is_float:
        return context.stored(x, result.dtype)  # it is the store that rounds
    return x


def _pointwise(context: Context, call: ops.Call[ops.Pointwise], *operands: Lazy) -> Lazy:
    call.op.check(call)
    function = functools.partial(call.op.expression, [x.dtype for x in operands], call.result.dtype)
    return context.apply(function, *operands, dtype=call.result.dtype)


def _same(context: Context, call: ops.Call, x: Lazy) -> Lazy:
    return x


ON_REALS: dict[type[Operator], Any] = {
    ops.Pointwise: _pointwise,
    **dict.fromkeys((ops.Quantize, ops.Dequantize), _same),
    ops.Reduce: reductions.reduction,
    ops.Search: reductions.search,
    ops.Softmax: reductions.softmax,
    ops.Pool: floats.pool,
    ops.Bitcast: lambda context, call, x: layout.bitcast(context, call),
}
_FOR_FLOATS = (ops.Mean, ops.Softmax, ops.Pool)  # the others take integers too
# On quantised tensors, these give the host's own bytes by way of real values.
_EXACT_IN_FLOAT = (ops.Quantize, ops.Dequantize, ops.Search, ops.ReduceMin)
