"""Splits a graph between the device and the host."""

import dataclasses

from tpugen.compiler.graph import Graph, Node
from tpugen.compiler.lowering import RULES
from tpugen.compiler.quantization import scale_and_zero
from tpugen.spec.errors import InputError

_SUPPORTED = ", ".join(op for op in RULES if op != "MATMUL") + " and a final SOFTMAX"
MAX_SOFTMAX_DEPTH = 4095  # more could overflow the fixed-point sum


def split_graph(graph: Graph) -> tuple[Graph, tuple[Node, ...]]:
    """The device's graph, and the nodes that the host runs after it."""
    on_host = tuple(n for n in graph.nodes[-1:] if n.op == "SOFTMAX" and n.outputs == graph.outputs)
    on_device = graph.nodes[: len(graph.nodes) - len(on_host)]
    unsupported = {node.op: node for node in reversed(on_device) if node.op not in RULES}
    if unsupported:
        listed = ", ".join(sorted(map(str, unsupported.values())))
        raise InputError(
            f"unsupported operators: {listed}. Export the model with full int8 quantisation, "
            f"int8 input and output, and only {_SUPPORTED}"
        )
    for node in on_host:
        _check_softmax(graph, node)
    outputs = on_host[0].inputs if on_host else graph.outputs
    return dataclasses.replace(graph, nodes=on_device, outputs=outputs), on_host


def _check_softmax(graph: Graph, node: Node) -> None:
    operands, result = graph.operands(node), graph.result(node)
    if [tensor.shape for tensor in operands] != [result.shape] or not result.shape:
        raise node.refusal("it must have one input, of its output's shape")
    scale, _ = scale_and_zero(node, operands[0])
    if scale_and_zero(node, result) != (1 / 256, -128):
        raise node.refusal("its output must have a scale of 1/256 and a zero point of -128")
    if not scale * node.attributes["beta"] > 2**-26 or result.shape[-1] > MAX_SOFTMAX_DEPTH:
        raise node.refusal(
            f"beta × scale must be over 2^-26, on at most {MAX_SOFTMAX_DEPTH} values"
        )
