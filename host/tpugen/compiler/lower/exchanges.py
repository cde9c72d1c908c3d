"""Lowers collectives to exchanges over the links."""

from tpugen.compiler.expressions import working_type
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.kernels import Exchange, Lazy, Role, View
from tpugen.compiler.lower.context import Context
from tpugen.spec.parties import Party
from tpugen.spec.topology import Topology


def exchange(context: Context, call: ops.Call[ops.Collective], x: Lazy) -> Lazy:
    op, whole = call.op, Topology.parse(call.op.pod)
    whole.require_ports(context.config)
    pod = Party.of(whole, op.axes, op.groups)
    if isinstance(op, ops.AllGather | ops.AllToAll):
        source = context.in_order(x, call.result.dtype)
        target = context.fresh(call.result.dtype, call.result.shape)
    else:
        source = _addends(context, x, pod.chips)
        in_place = isinstance(op, ops.AllReduce) and source is not x.view
        target = source if in_place else context.fresh(source.dtype, [call.result.size])
    given = source.reshaped(1 if isinstance(op, ops.AllGather) else pod.chips, -1)
    made = target.reshaped(1 if isinstance(op, ops.ReduceScatter) else pod.chips, -1)
    context.add(Exchange(context.name, op, pod, given, made))
    return Lazy.of(target.reshaped(-1)[: call.result.size,])


def _addends(context: Context, x: Lazy, chips: int) -> View:
    """Returns `x` as fp32 or int32 that a sum may spoil, in an equal block for each chip.

    A view in the host's window may be used as it is, since the sum only ever gets a copy of it.
    """
    view, spare, dtype = x.view, -x.size % chips, working_type(x.dtype)
    usable = view and view.is_run and view.dtype == dtype
    if view and usable and not spare and view.buffer.role is not Role.SCRATCH:
        return view
    padded = context.fresh(dtype, [x.size + spare])
    context.write(x, padded[: x.size,].reshaped(*x.shape))
    return padded
