"""Lowers one stage, from the inputs that the host writes to the outputs that it reads."""

from tpugen.compiler.graph.ir import Graph, Tensor
from tpugen.compiler.graph.rewrites.bags import fuse_bags
from tpugen.compiler.graph.rewrites.order import longer_last
from tpugen.compiler.kernels import Copy, Kernels, Lazy, Role, View
from tpugen.compiler.lower import tables
from tpugen.compiler.lower.context import Context
from tpugen.compiler.lower.fusion import fuse
from tpugen.compiler.lower.nodes import lower_nodes
from tpugen.spec import isa
from tpugen.spec.config import Config


def lower(graph: Graph, config: Config, state: dict[str, View]) -> Kernels:
    """Returns the kernels of one stage.

    `state` has the views of the state that several stages share, and gains any that is new.
    """
    graph = longer_last(fuse_bags(graph))
    context = Context(graph, config)
    exposed = {name: _input(context, graph.tensors[name], state) for name in graph.inputs}
    results = set(graph.outputs) - set(graph.state.values())

    def made(tensor: Tensor) -> None:
        if tensor.name in results:
            exposed[tensor.name] = _output(context, tensor)

    lower_nodes(context, made)
    exposed |= {output: exposed[name] for name, output in graph.state.items()}
    _update_state(context, exposed)
    return Kernels(fuse(context.kernels, config), exposed)


def _input(context: Context, tensor: Tensor, state: dict[str, View]) -> View:
    """Returns the view of an input. One that is only indexed goes straight to weight memory."""
    view = View.fresh(tensor.name, tensor.dtype, tensor.shape)
    view.buffer.role = Role.STATE if tensor.name in context.graph.state else Role.INPUT
    if view.buffer.role is Role.STATE:
        view = state.setdefault(tensor.name, view)
    if tables.only_indexed(context, tensor):
        view = context.tables[tensor.name] = tables.as_table(view)
    else:
        context.tensors[tensor.name] = Lazy.of(view)
    return view


def _output(context: Context, tensor: Tensor) -> View:
    if table := context.tables.get(tensor.name):
        return table
    result = context.tensors[tensor.name]
    view, is_read = result.view, len(context.readers[tensor.name]) > 1
    if view and view.is_run and view.dtype == tensor.dtype:
        free = view.buffer.role in (Role.INPUT, Role.OUTPUT)
        free |= view.buffer.role is Role.SCRATCH and not is_read
        if not (free and view.is_whole):
            own = context.fresh(tensor.dtype, tensor.shape)
            context.add(Copy(context.name, own, view, stores=True))
            view = own
    else:
        view = context.laid_out(result, tensor.dtype)
        if result.operations:
            context.tensors[tensor.name] = Lazy.of(view)
    if view.buffer.role is Role.SCRATCH:
        view.buffer.role = Role.OUTPUT
    return view


def _update_state(context: Context, exposed: dict[str, View]) -> None:
    """Writes each new state over the old, unless it is a table that was changed in place."""
    graph = context.graph
    stale = {n: new for n, new in graph.state.items() if context.tables.get(new) != exposed[n]}
    values = {name: context.lazy(graph.tensors[new]) for name, new in stale.items()}
    for name in [name for name in stale if name in context.tables and not exposed[name].on_host]:
        whole = context.in_order(values.pop(name), exposed[name].dtype)
        context.copy_table(isa.Scatter(), exposed[name], whole)
    context.assign([exposed[name] for name in values], list(values.values()))
