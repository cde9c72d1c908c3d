"""Which of the core's units, if any, takes an operator, and the rule that lowers it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tpugen.compiler import expressions
from tpugen.compiler.expressions.fixed import clamp
from tpugen.compiler.expressions.integers import RANGES
from tpugen.compiler.expressions.values import Value
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Operator, Tensor
from tpugen.compiler.graph.meanings import fixed
from tpugen.compiler.graph.quantization import has_one_scale, stored_range
from tpugen.compiler.graph.rewrites.quantize import lacks_range
from tpugen.compiler.kernels import Lazy, View
from tpugen.compiler.lower import (
    activations,
    floats,
    layout,
    pooling,
    products,
    reductions,
    resampling,
    softmax,
    tables,
)
from tpugen.compiler.lower.context import (
    BYTES_FOR_A_BANK,
    Context,
    has_float_lanes,
    has_room_for_floats,
    has_vector_unit,
)
from tpugen.compiler.lower.exchanges import exchange
from tpugen.compiler.lower.scales import is_quantized, quantized, real
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.formats import TYPES

Rule = Callable[[Context, ops.Call], Lazy | View]


def rule_for(call: ops.Call, config: Config) -> Rule | None:
    """None leaves it to the host. What only the device can do is refused if the core cannot."""
    op, slides = call.op, isinstance(call.op, ops.Convolution)
    if isinstance(op, ops.Product) and not call.result.is_real:
        return products.convolution if slides else products.matmul
    if isinstance(op, ops.Product):
        _require_floats(call, config)
        rule: Callable[[Context, ops.Call], Lazy] = floats.convolution if slides else floats.matmul
        return lambda context, call: _finished(context, call, rule(context, call))
    if isinstance(op, ops.Collective):
        _require_floats(call, config)
        return functools.partial(_on_reals, exchange)
    if isinstance(op, ops.Gather | ops.Scatter):
        return _look_up(call, config)
    if isinstance(op, ops.Movement):
        return _moving(call, config)
    exact = _on_array(call) or (_in_integers(call) if has_vector_unit(config) else None)
    return exact or (_in_floats(call) if has_float_lanes(config) else None)


def _require_floats(call: ops.Call, config: Config) -> None:
    node, source = call.node, call.operands[0]
    if not config.bf16 and isinstance(node.op, ops.Collective):
        raise node.refusal("it needs a core with bf16=1 and links; use --preset pod")
    if not config.bf16 and source.is_float:
        raise lacks_range(node)
    if not config.bf16:
        raise node.refusal(f"{source.dtype} needs a core with bf16; use --preset train")
    if not has_room_for_floats(config):
        least = BYTES_FOR_A_BANK * config.banks
        raise InputError(
            f"for floats on a {config.array} array, buffer_bytes must be {least} or more"
        )


def _look_up(call: ops.Call, config: Config) -> Rule | None:
    by_sparse_core = has_room_for_floats(config) and tables.fits(call, config)
    if isinstance(call.op, ops.Scatter) and not by_sparse_core:
        raise call.node.refusal(tables.LIMITS)
    if isinstance(call.op, ops.Scatter):
        return tables.scatter
    by_dma = has_float_lanes(config) and tables.takes_one(call)
    return tables.gather if by_sparse_core or by_dma else None


def _moving(call: ops.Call, config: Config) -> Rule | None:
    """Every core moves bytes forwards. The rest takes the vector unit."""
    op, tensors = call.op, [t for t in (*call.operands, call.result) if t.data is None]
    backwards = isinstance(op, ops.Slice) and any((own.step or 1) < 0 for own in op.slices)
    suits = all(tensor.is_bytes for tensor in tensors) and not backwards
    types = TYPES if config.bf16 else RANGES
    by_lanes = has_vector_unit(config) and all(tensor.dtype in types for tensor in tensors)
    if isinstance(op, ops.Pad) and op.mode != "constant":
        return resampling.mirrored if by_lanes else None
    if not (suits or by_lanes):
        return None
    return layout.view if isinstance(op, ops.View) else layout.assembled


def _on_array(call: ops.Call) -> Rule | None:
    if isinstance(call.op, ops.Mul):
        return activations.multiply if activations.scales_channels(call) else None
    if isinstance(call.op, ops.Tabulated):
        return activations.lookup
    suits = all(map(has_one_scale, (*call.operands, call.result)))
    return _found(_ON_BYTES, call.op) if suits else None


def _in_integers(call: ops.Call) -> Rule | None:
    """What needs none of the vector unit's slots for floats."""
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
    return functools.partial(_on_reals, _found(_ON_REALS, op)) if suits else None


def _is_ordered(tensor: Tensor) -> bool:
    """Whether its integers have the order of the values that they stand for."""
    way = tensor.quantization
    return way is None or (len(way.scales) == len(way.zero_points) == 1 and way.scales[0] > 0)


def _is_whole(op: ops.Pointwise, dtypes: list[str], result: str) -> bool:
    """Whether it has a form for those integers, with no float on the way."""
    if len(dtypes) != op.arity or not op.form_for(dtypes):
        return False
    value = op.expression(dtypes, result, *(Value("load", n) for n in range(op.arity)))
    return all(part.slot in ("load", "constant", "logic") for part in value.parts())


def _in_fixed_point(form: fixed.Form, context: Context, call: ops.Call[ops.Pointwise]) -> Lazy:
    call.op.check(call)
    return context.apply(form, *map(context.lazy, call.operands), dtype=call.result.dtype)


def _choice(context: Context, call: ops.Call) -> Lazy:
    """Among integers of one scale, which stay as they are."""
    rule = floats.whole_max_pool if isinstance(call.op, ops.Pool) else _found(_ON_REALS, call.op)
    x, result = (
        rule(context, call, *map(context.lazy, call.operands)),
        call.result,
    )
    if call.op.activation != ops.UNBOUNDED:
        bounds = stored_range(call.node, result, call.op.activation)
        x = context.apply(lambda value: clamp(value, *bounds), x)
    return dataclasses.replace(context.reshaped(x, result.shape), dtype=result.dtype)


def _search(context: Context, call: ops.Call[ops.Search]) -> Lazy | View:
    """An int64 is the index, and a word of zeros."""
    result = call.result
    found = reductions.search(context, call, context.lazy(call.operands[0]))
    if result.dtype == "int32":
        return context.reshaped(found, result.shape)
    words = context.fresh("int32", (result.size, 2))
    context.write(context.reshaped(found, [result.size]), words[:, 0])
    context.write(Lazy((result.size,), expressions.number(0, "int32"), "int32"), words[:, 1])
    return dataclasses.replace(View.fresh("", "int64", result.shape), buffer=words.buffer)


def _in_floats(call: ops.Call) -> Rule | None:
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
    rule = _found(_ON_REALS, op)
    return functools.partial(_on_reals, rule) if suits and rule else None


def _found(rules: dict[type[Operator], Any], op: Operator) -> Any:
    """That for its own class, or else for the nearest family."""
    return next((rules[kind] for kind in type(op).__mro__ if kind in rules), None)


def _on_reals(rule: Callable[..., Lazy], context: Context, call: ops.Call) -> Lazy:
    return _finished(context, call, rule(context, call, *(real(context, t) for t in call.operands)))


def _finished(context: Context, call: ops.Call, x: Lazy) -> Lazy:
    """In the result's shape and type, and within its activation's bounds."""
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


_ON_BYTES: dict[type[Operator], Any] = {
    ops.MaxPool: pooling.max_pool,
    ops.AveragePool: pooling.average_pool,
    **dict.fromkeys((ops.Mean, ops.Sum, ops.ReduceMax), pooling.reduction),
    **dict.fromkeys((ops.Add, ops.Sub), activations.add),
}
_ON_REALS: dict[type[Operator], Any] = {
    ops.Pointwise: _pointwise,
    **dict.fromkeys((ops.Quantize, ops.Dequantize), _same),
    ops.Reduce: reductions.reduction,
    ops.Search: reductions.search,
    ops.Softmax: reductions.softmax,
    ops.Pool: floats.pool,
    ops.Bitcast: lambda context, call, x: layout.bitcast(context, call),
}
_CHOOSING = (ops.Maximum, ops.Minimum, ops.MaxPool, ops.Extreme)
_FOR_FLOATS = (ops.Mean, ops.Softmax, ops.Pool)  # the others take integers too
# On quantised tensors, these give the host's own bytes by way of real values.
_EXACT_IN_FLOAT = (ops.Quantize, ops.Dequantize, ops.Search, ops.ReduceMin)
