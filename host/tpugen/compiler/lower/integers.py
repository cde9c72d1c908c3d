"""Holds the vector unit's rules that need no floats, and so suit any core that has the unit."""

import dataclasses
import functools

from tpugen.compiler import expressions
from tpugen.compiler.expressions.fixed import clamp
from tpugen.compiler.expressions.integers import RANGES
from tpugen.compiler.expressions.values import Value
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Tensor
from tpugen.compiler.graph.meanings import fixed
from tpugen.compiler.graph.quantization import has_one_scale, stored_range
from tpugen.compiler.kernels import Lazy, View
from tpugen.compiler.lower import (
    floats,
    reductions,
    resampling,
    softmax,
)
from tpugen.compiler.lower.context import (
    Context,
)
from tpugen.compiler.lower.lanes import ON_REALS, Rule, nearest, on_reals
from tpugen.compiler.lower.scales import is_quantized

_CHOOSING = (ops.Maximum, ops.Minimum, ops.MaxPool, ops.Extreme)


def in_integers(call: ops.Call) -> Rule | None:
    """Returns a rule for `call` that needs none of the slots for floats, if there is one."""
    op, operands, result = call.op, call.operands, call.result
    if not all(tensor.dtype in RANGES for tensor in operands):
        return None
    if isinstance(op, ops.Search) and result.dtype in ("int32", "int64") and _is_ordered(*operands):
        return _search
    if form := fixed.form_of(call):
        return functools.partial(_in_fixed_point, form)
    if softmax.fits(call):
        return softmax.softmax
    if isinstance(op, ops.ResizeBilinear):
        is_tflites = op.align_corners is not None and result.dtype == "int8"
        return resampling.bilinear if is_tflites and has_one_scale(result) else None
    if any(map(is_quantized, (*operands, result))):
        is_alike = len({(t.dtype, t.quantization) for t in (*operands, result)}) == 1
        return _choice if is_alike and isinstance(op, _CHOOSING) and _is_ordered(result) else None
    if isinstance(op, ops.Pointwise) and result.dtype in RANGES:
        suits = _is_whole(op, [tensor.dtype for tensor in operands], result.dtype)
    else:
        suits = isinstance(op, ops.Sum | ops.Extreme) and result.dtype in RANGES
    return functools.partial(on_reals, nearest(ON_REALS, op)) if suits else None


def _is_ordered(tensor: Tensor) -> bool:
    """Returns whether a tensor's integers have the order of the values that they stand for."""
    way = tensor.quantization
    return way is None or (len(way.scales) == len(way.zero_points) == 1 and way.scales[0] > 0)


def _is_whole(op: ops.Pointwise, dtypes: list[str], result: str) -> bool:
    """Returns whether `op` has a form for these integer types, with no float on the way."""
    if len(dtypes) != op.arity or not op.form_for(dtypes):
        return False
    value = op.expression(dtypes, result, *(Value("load", n) for n in range(op.arity)))
    return all(part.slot in ("load", "constant", "logic") for part in value.parts())


def _in_fixed_point(form: fixed.Form, context: Context, call: ops.Call[ops.Pointwise]) -> Lazy:
    call.op.check(call)
    return context.apply(form, *map(context.lazy, call.operands), dtype=call.result.dtype)


def _choice(context: Context, call: ops.Call) -> Lazy:
    """Lowers a maximum or a minimum among integers of one scale, which stay as they are."""
    rule = floats.whole_max_pool if isinstance(call.op, ops.Pool) else nearest(ON_REALS, call.op)
    x, result = rule(context, call, *map(context.lazy, call.operands)), call.result
    if call.op.activation != ops.UNBOUNDED:
        bounds = stored_range(call.node, result, call.op.activation)
        x = context.apply(lambda value: clamp(value, *bounds), x)
    return dataclasses.replace(context.reshaped(x, result.shape), dtype=result.dtype)


def _search(context: Context, call: ops.Call[ops.Search]) -> Lazy | View:
    """Lowers a search for an extreme's index. An int64 result is the index and a word of zeros."""
    result = call.result
    found = reductions.search(context, call, context.lazy(call.operands[0]))
    if result.dtype == "int32":
        return context.reshaped(found, result.shape)
    words = context.fresh("int32", (result.size, 2))
    context.write(context.reshaped(found, [result.size]), words[:, 0])
    context.write(Lazy((result.size,), expressions.number(0, "int32"), "int32"), words[:, 1])
    return dataclasses.replace(View.fresh("", "int64", result.shape), buffer=words.buffer)
