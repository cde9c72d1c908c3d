"""Orders the two layers before an ADD so that the longer one comes last, and hides the addition."""

import dataclasses

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Graph


def longer_last(graph: Graph) -> Graph:
    """Puts the longer of the two layers before each ADD of bytes last.

    Such an ADD is fused into the layer before it, and halves the pace at which that layer drains.
    """
    nodes = list(graph.nodes)
    for number, add in enumerate(nodes[2:]):
        first, second = pair = nodes[number : number + 2]
        adds_bytes = isinstance(add.op, ops.Add) and graph.result(add).is_bytes
        are_terms = {*first.outputs, *second.outputs} == set(add.inputs)
        if adds_bytes and are_terms and first.outputs[0] not in second.inputs:
            nodes[number : number + 2] = sorted(pair, key=graph.macs_of)
    return dataclasses.replace(graph, nodes=tuple(nodes))
