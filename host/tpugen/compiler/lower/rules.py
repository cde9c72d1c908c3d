"""Decides which of the core's units, if any, takes an operator, and which rule lowers it."""

import functools
from collections.abc import Callable
from typing import Any

from tpugen.compiler.expressions.integers import RANGES
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Operator
from tpugen.compiler.graph.quantization import has_one_scale
from tpugen.compiler.graph.rewrites.quantize import lacks_range
from tpugen.compiler.kernels import Lazy
from tpugen.compiler.lower import (
    activations,
    floats,
    layout,
    pooling,
    products,
    resampling,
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
from tpugen.compiler.lower.integers import in_integers
from tpugen.compiler.lower.lanes import Rule, finished, in_floats, nearest, on_reals
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.formats import TYPES


def rule_for(call: ops.Call, config: Config) -> Rule | None:
    """Returns the rule that lowers `call`, or None to leave it to the host.

    An operator that only the device can run is refused if this core cannot run it.
    """
    op, slides = call.op, isinstance(call.op, ops.Convolution)
    if isinstance(op, ops.Product) and not call.result.is_real:
        return products.convolution if slides else products.matmul
    if isinstance(op, ops.Product):
        _require_floats(call, config)
        rule: Callable[[Context, ops.Call], Lazy] = floats.convolution if slides else floats.matmul
        return lambda context, call: finished(context, call, rule(context, call))
    if isinstance(op, ops.ScaledMatMul) and has_float_lanes(config):
        return lambda context, call: finished(context, call, floats.scaled_matmul(context, call))
    if isinstance(op, ops.Update):
        return tables.update if has_float_lanes(config) and call.result.dtype in TYPES else None
    if isinstance(op, ops.Collective):
        _require_floats(call, config)
        return functools.partial(on_reals, exchange)
    if isinstance(op, ops.Gather | ops.Scatter):
        return _look_up(call, config)
    if isinstance(op, ops.Movement):
        return _moving(call, config)
    exact = _on_array(call) or (in_integers(call) if has_vector_unit(config) else None)
    return exact or (in_floats(call) if has_float_lanes(config) else None)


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
    """Returns the rule for an operator that only moves data, or None if the core has none.

    Every core moves bytes forwards. The rest takes the vector unit.
    """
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
    return nearest(_ON_BYTES, call.op) if suits else None


_ON_BYTES: dict[type[Operator], Any] = {
    ops.MaxPool: pooling.max_pool,
    ops.AveragePool: pooling.average_pool,
    **dict.fromkeys((ops.Mean, ops.Sum, ops.ReduceMax), pooling.reduction),
    **dict.fromkeys((ops.Add, ops.Sub), activations.add),
}
