"""Lowers a graph's nodes in turn."""

from collections.abc import Callable

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Node, Refusal, Tensor
from tpugen.compiler.kernels import Lazy, Space, View
from tpugen.compiler.lower import layout
from tpugen.compiler.lower.context import Context
from tpugen.compiler.lower.control import Control
from tpugen.compiler.lower.lanes import Rule
from tpugen.compiler.lower.rules import rule_for


def lower_nodes(context: Context, made: Callable[[Tensor], None] = lambda tensor: None) -> None:
    """Lowers every node of the graph. `made` is told of each result before any kernel reads it."""
    graph, shared = context.graph, _shared(context)
    rules = [_planned(context, node) for node in graph.nodes]
    for node, rule in zip(graph.nodes, rules, strict=True):
        context.name = node.outputs[0]
        with node.blamed():
            results = (
                Control(context, node, lower_nodes).results()
                if rule is None
                else [rule(context, ops.Call.of(graph, node))]
            )
            for tensor, result in zip(graph.results(node), results, strict=True):
                _record(context, tensor, result)
                made(tensor)
                own = context.tensors.get(tensor.name)
                if tensor.name in shared and own and own.operations:
                    context.tensors[tensor.name] = context.stored(own, tensor.dtype)


def _planned(context: Context, node: Node) -> Rule | None:
    """Returns a node's rule, or None for a loop or a branch.

    It also notes where the parts of a concatenation will go.
    """
    if isinstance(node.op, ops.Control):
        return None
    with node.blamed():
        rule = rule_for(call := ops.Call.of(context.graph, node), context.config)
        if rule is None:
            raise Refusal("only the host has it, and a loop or a branch runs on the device")
        if rule is layout.assembled:
            for tensor, window in layout.parts_of(call):
                if tensor.name not in context.graph.outputs:
                    context.parents.setdefault(tensor.name, (call.result, window))
    return rule


def _record(context: Context, tensor: Tensor, result: Lazy | View) -> None:
    if isinstance(result, Lazy):
        context.tensors[tensor.name] = result
    elif result.buffer.space is Space.WEIGHTS:
        context.tables[tensor.name] = result
    else:
        context.tensors[tensor.name] = Lazy.of(result)


def _shared(context: Context) -> set[str]:
    """Returns the names of the tensors that several kernels would each work out again."""
    graph, shared = context.graph, set()
    homes: dict[str, str] = {}  # of each tensor: the one in whose kernel it is worked out

    def home(reader: Node, tensor: Tensor) -> str:
        fuses = isinstance(reader.op, ops.Pointwise) and graph.result(reader).shape == tensor.shape
        return homes[reader.outputs[0]] if fuses else reader.outputs[0]

    for tensor in map(graph.result, reversed(graph.nodes)):
        places = {home(n, tensor) if n else tensor.name for n in context.readers[tensor.name]}
        if len(places) > 1:
            shared.add(tensor.name)
        homes[tensor.name] = places.pop() if len(places) == 1 else tensor.name
    return shared
