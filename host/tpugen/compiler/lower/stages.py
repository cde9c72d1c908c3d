"""Splits a graph into stages, which the device and the host take in turn."""

import dataclasses
import itertools
from collections.abc import Iterator

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.batching import spans_batch
from tpugen.compiler.graph.entrances import watched_by_host
from tpugen.compiler.graph.ir import Graph, Node
from tpugen.compiler.graph.meanings import rehearse
from tpugen.compiler.graph.rewrites.quantize import is_real
from tpugen.compiler.lower.context import has_float_lanes
from tpugen.compiler.lower.rules import rule_for
from tpugen.spec.config import Config


def with_every_output(graph: Graph, config: Config) -> Graph:
    """Returns the graph with the result of each node as an output too.

    A quantised graph's floats are left out, on a core that leaves those to the host.
    """
    made, floats_too = map(graph.result, graph.nodes), is_real(graph) or config.bf16
    names = tuple(tensor.name for tensor in made if floats_too or not tensor.is_float)
    return dataclasses.replace(graph, outputs=names + graph.outputs)


def split_graph(graph: Graph, config: Config) -> Iterator[tuple[Graph, bool]]:
    """Yields each stage's graph, and whether the device runs it.

    Every node goes as early as it can. An extreme of a whole batch gets a stage of its own, as the
    runtime must attend to it.
    """
    turns: dict[str, int] = {}  # the host has the even ones
    keys, watched = [], watched_by_host(graph)
    for number, node in enumerate(graph.nodes, 1):
        with node.blamed():
            on_device = _runs_on_device(graph, node, config)
        on_device &= node.outputs[0] not in watched
        alone = spans_batch(node)
        turn = max((turns.get(name, 0) for name in node.inputs), default=0)
        turn += (turn + on_device) % 2
        turns |= dict.fromkeys(node.outputs, turn + alone)  # so that its readers come later
        keys.append((turn, number * alone, number))
    readers = graph.readers()
    for (turn, _), run in itertools.groupby(sorted(keys), lambda key: key[:2]):
        part = _part(graph, [graph.nodes[key[2] - 1] for key in run], readers)
        if turn % 2 == 0:
            rehearse(part)
        yield part, turn % 2 == 1


def _runs_on_device(graph: Graph, node: Node, config: Config) -> bool:
    if isinstance(node.op, ops.Control) and not has_float_lanes(config):
        raise node.refusal("a loop or a branch needs the vector unit and bf16; use --preset train")
    return isinstance(node.op, ops.Control) or bool(rule_for(ops.Call.of(graph, node), config))


def _part(graph: Graph, nodes: list[Node], readers: dict[str, list[Node | None]]) -> Graph:
    made = dict.fromkeys(name for node in nodes for name in node.outputs)
    needed = dict.fromkeys(name for node in nodes for name in node.inputs)
    inputs = (name for name in needed if name not in made and graph.tensors[name].data is None)
    outputs = (
        name for name in made if any(not n or n.outputs[0] not in made for n in readers[name])
    )
    # State that another stage reads cannot change in place, and so passes through the host.
    state = {
        old: new
        for old, new in graph.state.items()
        if new in made and all(reader.outputs[0] in made for reader in readers[old] if reader)
    }
    given = tuple(dict.fromkeys([*inputs, *state]))
    return Graph(graph.tensors, tuple(nodes), given, tuple(outputs), state=state)
