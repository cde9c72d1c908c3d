"""Takes from loops and branches the results that nothing reads, and what only those need."""

import dataclasses
from collections.abc import Collection, Sequence

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Graph, Node

Places = set[int]  # among a node's operands or results, or a subgraph's inputs or outputs


def trim_control(graph: Graph) -> Graph:
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if wanted := {place for place, name in enumerate(node.outputs) if name in needed}:
            nodes.append(node := _trimmed(node, wanted))
            needed.update(node.inputs)
    return dataclasses.replace(graph, nodes=tuple(nodes[::-1])).pruned()


def _trimmed(node: Node, wanted: Places) -> Node:
    op = node.op
    match op:
        case ops.Scan(body, _, first, carries):
            body, read, wanted = _loop(body, range(first, first + carries), wanted)
            op = dataclasses.replace(
                op,
                body=_taking(body, read),
                invariants=sum(place < first for place in read),
                carries=sum(place < carries for place in wanted),
            )
        case ops.While(condition, body, first):
            condition, tested = _giving(condition, {0})
            wanted |= {place - first for place in tested if place >= first}
            body, read, wanted = _loop(body, range(first, len(node.inputs)), wanted)
            read |= tested
            op = ops.While(_taking(condition, read), _taking(body, read), len(read) - len(wanted))
        case ops.Switch(branches):
            parts = [_giving(branch, wanted) for branch in branches]
            read = {place for _, own in parts for place in own}
            op = ops.Switch(tuple(_taking(branch, read) for branch, _ in parts))
            read = {0, *(place + 1 for place in read)}
        case _:
            return node
    return Node(op, _chosen(node.inputs, read), _chosen(node.outputs, wanted))


def _loop(body: Graph, carries: range, wanted: Places) -> tuple[Graph, Places, Places]:
    """Returns a loop's trimmed body, and the places of the inputs and outputs that it keeps.

    The body must give every carry that it reads.
    """
    while True:
        part, read = _giving(body, wanted)
        fed = {number for number, place in enumerate(carries) if place in read}
        if fed <= wanted:
            return part, read | {place for n, place in enumerate(carries) if n in wanted}, wanted
        wanted = wanted | fed


def _giving(graph: Graph, outputs: Places) -> tuple[Graph, Places]:
    """Returns the graph with only the given outputs, and the inputs that it then reads."""
    part = trim_control(dataclasses.replace(graph, outputs=_chosen(graph.outputs, outputs)))
    readers = part.readers()
    return part, {place for place, name in enumerate(part.inputs) if name in readers}


def _taking(graph: Graph, inputs: Places) -> Graph:
    return dataclasses.replace(graph, inputs=_chosen(graph.inputs, inputs)).pruned()


def _chosen(names: Sequence[str], places: Collection[int]) -> tuple[str, ...]:
    return tuple(name for place, name in enumerate(names) if place in places)
