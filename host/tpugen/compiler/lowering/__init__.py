"""Turns each operator into layers. Nothing here depends on the size of the hardware."""

from collections.abc import Callable, Iterable

from tpugen.compiler.graph import Graph, Node
from tpugen.compiler.layers import Layer, Network
from tpugen.compiler.lowering import convolution, elementwise, pooling
from tpugen.compiler.lowering.context import Context

# Each operator's rule, and the numbers of operands that it may have.
RULES: dict[str, tuple[Callable[[Context, Node], Iterable[Layer]], tuple[int, ...]]] = {
    "ADD": (elementwise.add, (2,)),
    "AVERAGE_POOL_2D": (pooling.average_pool, (1,)),
    "CONV_2D": (convolution.conv_2d, (2, 3)),
    "DEPTHWISE_CONV_2D": (convolution.depthwise_conv_2d, (2, 3)),
    "FULLY_CONNECTED": (convolution.fully_connected, (2, 3)),
    "MATMUL": (convolution.matmul, (2,)),
    "MAX_POOL_2D": (pooling.max_pool, (1,)),
    "RESHAPE": (elementwise.reshape, (1,)),
}


def lower(graph: Graph) -> Network:
    context = Context(graph)
    inputs = {name: context.storage(graph.tensors[name]) for name in graph.inputs}
    layers: list[Layer] = []
    for node in graph.nodes:
        rule, operand_counts = RULES[node.op]
        if len(node.inputs) not in operand_counts:
            raise node.refusal(f"it has {len(node.inputs)} inputs")
        layers += rule(context, node)
    outputs = {name: context.storage(graph.tensors[name]) for name in graph.outputs}
    return Network(layers, inputs, outputs)
