"""Finds the entrances of a graph: the places where a user's inputs become bytes.

They are the last places at which an unfit input can be noticed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Graph, Node


@dataclass(frozen=True)
class Entrance:
    """An entrance is a QUANTIZE of an input, or of what is made from inputs without a product."""

    node: Node
    origins: tuple[str, ...]  # those inputs
    is_late: bool  # whether it also depends on what only a run can work out


def entrances(graph: Graph) -> Iterator[Entrance]:
    origins = {name: {name} for name in graph.given}
    early = {*graph.given, *(t.name for t in graph.tensors.values() if t.data is not None)}
    for node in graph.nodes:
        own = {origin for name in node.inputs for origin in origins.get(name, ())}
        if not own or isinstance(node.op, ops.Product):
            continue
        is_early = early.issuperset(node.inputs)
        quantizes = isinstance(node.op, ops.Quantize) and graph.operands(node)[0].is_float
        if quantizes and not graph.result(node).is_real:
            yield Entrance(node, tuple(sorted(own)), not is_early)
        else:
            origins |= dict.fromkeys(node.outputs, own)
            early.update(node.outputs if is_early else ())


def watched_by_host(graph: Graph) -> set[str]:
    """Returns the names of the results of the late entrances, which the host must watch.

    It leaves out the entrances whose inputs are all quantised already.
    """
    return {
        entrance.node.outputs[0]
        for entrance in entrances(graph)
        if entrance.is_late and not all(graph.tensors[n].quantization for n in entrance.origins)
    }
