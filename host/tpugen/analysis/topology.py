"""Turns a list of layer shapes into a graph. Its weights are zeros, as cycles do not need them."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence

from tpugen.analysis.topology_file import Gemm, Layer
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import (
    MAX_SKETCHED_ELEMENTS,
    Graph,
    Node,
    Quantization,
    Tensor,
    check_size,
    zeros,
)

_UNIT = Quantization((1.0,), (0,))
Shape = tuple[int, ...]


def topology_graph(layers: Iterable[Layer]) -> Graph:
    """Builds the graph of these layers.

    A layer reads the result of the layer before if that has the right shape, or else a new input.
    """
    tensors: dict[str, Tensor] = {}
    nodes, inputs, seen, last = [], [], Counter[str](), Tensor("", (), "int8")
    heads = (
        layer for layer in layers for _ in range(layer.batch if isinstance(layer, Gemm) else 1)
    )
    for layer in heads:
        name = layer.name
        while name in tensors:
            seen[layer.name] += 1
            name = f"{layer.name} ({seen[layer.name] + 1})"
        op, source, weights, result = _product(layer, last.shape)
        # Layers' names are stripped, so none can be one of these.
        if (operand := last).shape != source:
            operand = Tensor(f" input of {name}", source, "int8", _UNIT)
            inputs.append(operand.name)
        constant, last = _zeros(f" weights of {name}", weights), Tensor(name, result, "int8", _UNIT)
        tensors |= {tensor.name: tensor for tensor in (operand, constant, last)}
        nodes.append(Node(op, (operand.name, constant.name), (name,)))
    read = {node.inputs[0] for node in nodes}
    outputs = tuple(node.outputs[0] for node in nodes if node.outputs[0] not in read)
    return Graph(tensors, tuple(nodes), tuple(inputs), outputs)


def left_out(layers: Sequence[Layer]) -> tuple[str, ...]:
    """Returns a note on anything that these layers have and their graph lacks, such as sparsity."""
    if not (ratios := [layer.sparsity for layer in layers if layer.sparsity]):
        return ()
    return (
        f"N:M sparsity ({', '.join(dict.fromkeys(ratios))}) in {len(ratios)} of {len(layers)} "
        "layers is left out: the array multiplies every weight, so these are dense figures",
    )


def _zeros(name: str, shape: Shape) -> Tensor:
    check_size(name, shape, MAX_SKETCHED_ELEMENTS)
    return Tensor(name, shape, "int8", _UNIT, zeros(shape, "int8"))


def _product(layer: Layer, last: Shape) -> tuple[ops.Product, Shape, Shape, Shape]:
    """Returns a layer's operator, and the shapes of its input, weights and result.

    `last` is the shape of the result of the layer before.
    """
    if isinstance(layer, Gemm):
        return ops.FullyConnected(), (layer.m, layer.k), (layer.n, layer.k), (layer.m, layer.n)
    window = (layer.filter_height, layer.filter_width)
    stride = (layer.stride, layer.stride_across or layer.stride)
    axes = list(zip((layer.height, layer.width), window, stride, strict=True))
    # SCALE-Sim rounds up, so its last window may reach past the input.
    size = tuple(-(-(length - taps + step) // step) for length, taps, step in axes)
    image = tuple((n - 1) * step + taps for n, (_, taps, step) in zip(size, axes, strict=True))

    batch, channels, filters = layer.batch, layer.channels, layer.filters
    op, weights = ops.Convolution(stride=stride), (filters, *window, channels)
    if "DP" in layer.name and filters == 1:
        op, filters = ops.DepthwiseConvolution(stride=stride), channels
    elif "DP" in layer.name:  # as in SCALE-Sim, each channel is a layer of its own
        batch, channels, weights = batch * channels, 1, (filters, *window, 1)

    padded = tuple(-(-length // step) for length, step in zip(last[1:3], stride, strict=False))
    if last[::3] == (batch, channels) and padded == size:
        image, op = last[1:3], dataclasses.replace(op, padding="SAME")
    return op, (batch, *image, channels), weights, (batch, *size, filters)
