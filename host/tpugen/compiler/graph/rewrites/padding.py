"""Folds a PAD of zeros into the convolutions that read it, as they can pad at no cost."""

import dataclasses

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Graph, Node


def fold_padding(graph: Graph) -> Graph:
    pads = {node.outputs[0]: node for node in graph.nodes if isinstance(node.op, ops.Pad)}
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, ops.Convolution) and not node.op.spreads and node.inputs[0] in pads:
            with node.blamed():
                node = _reading_through(node, node.op, ops.Call.of(graph, pads[node.inputs[0]]))
        nodes.append(node)
    return dataclasses.replace(graph, nodes=tuple(nodes)).pruned()


def _reading_through(node: Node, op: ops.Convolution, pad: ops.Call[ops.Pad]) -> Node:
    pad.op.check(pad)
    widths = list(pad.op.widths)
    others = widths.pop(op.channel_axis), widths.pop(0)
    zeros = pad.op.mode == "constant" and not pad.op.value
    same_scale = pad.operands[0].quantization == pad.result.quantization
    if op.padding == "SAME" or np.any(others) or not zeros or not same_scale:
        return node
    widths = np.add([(0, 0), *widths][-2:], op.padding).tolist()
    padded = dataclasses.replace(op, padding=ops.margins(widths))
    return Node(padded, (pad.node.inputs[0], *node.inputs[1:]), node.outputs)
