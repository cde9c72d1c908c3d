"""Folds what follows a float product into it: a batch norm, a bias, an activation."""

import dataclasses

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Array, Graph, Node, Quantization, Tensor
from tpugen.compiler.graph.quantization import from_real, to_real

_CLAMPING = (ops.Product, ops.Add, ops.Sub, ops.Mul, ops.Pool)


def fold_affine(graph: Graph) -> Graph:
    builder, readers = Builder(graph.tensors.values()), graph.readers()
    places: dict[str, int] = {}  # of the nodes that may yet take on their one reader
    for node in graph.nodes:
        place = next((places[name] for name in node.inputs if name in places), None)
        with node.blamed(), np.errstate(all="ignore"):
            merged = None if place is None else _merged(builder, builder.nodes[place], node)
        if place is None or merged is None:
            place = len(builder.nodes)
            builder.nodes.append(node)
        else:
            builder.nodes[place] = node = merged
        result = graph.result(node)
        unclamped = isinstance(node.op, _CLAMPING) and node.op.activation == ops.UNBOUNDED
        if unclamped and result.is_float and len(readers[result.name]) == 1:
            places[result.name] = place
    return builder.rewritten(graph)


def _merged(builder: Builder, maker: Node, node: Node) -> Node | None:
    if not (isinstance(maker.op, ops.Numeric) and isinstance(node.op, ops.Numeric)):
        return None
    op = dataclasses.replace(maker.op, activation=node.op.activation)
    merged = Node(op, maker.inputs, node.outputs)
    if isinstance(node.op, ops.Clip):
        return merged
    if not isinstance(op, ops.Product):
        return None
    if (change := _change(builder, maker, node, op.channel_axis)) is None:
        return None
    (gain, offset), (_, weights, *bias) = change, (builder.tensors[n] for n in maker.inputs)
    if not all(map(_is_real_constant, bias)):
        return None
    if (gain != 1).any():
        if not (scaled := _scaled(builder, weights, gain, op.filter_axis)):
            return None
        weights = scaled
    offset = offset + sum(np.ravel(np.asarray(tensor.data)) * gain for tensor in bias)
    total = builder.constant(f"{node.outputs[0]} (bias)", offset)
    return dataclasses.replace(merged, inputs=(maker.inputs[0], weights.name, total.name))


def _scaled(builder: Builder, weights: Tensor, gain: Array, axis: int) -> Tensor | None:
    """Returns the weights times each channel's gain, or None if they cannot take it.

    Weights that the model had quantised must stay whole steps, so their scales take the gain.
    """
    if not _is_real_constant(weights):
        return None
    values = np.moveaxis(np.moveaxis(np.asarray(weights.data), axis, -1) * gain, -1, axis)
    if way := weights.quantization:
        if not gain.all() or (len(way.scales) > 1 and (way.axis - axis) % values.ndim):
            return None
        scales = np.abs(gain * np.array(way.scales, np.float32))
        way = Quantization(tuple(scales.tolist()), way.zero_points, axis)
        whole = dataclasses.replace(weights, dtype="int8", quantization=way)
        if not np.allclose(to_real(whole, from_real(whole, values)), values, atol=0):
            return None
    return builder.constant(weights.name, values, way)


def _change(builder: Builder, maker: Node, node: Node, axis: int) -> tuple[Array, Array] | None:
    """Returns the gain and the offset that `node` gives each channel, if that is all it does."""
    if not isinstance(node.op, ops.Add | ops.Sub | ops.Mul | ops.Div):
        return None
    made, swapped = builder.tensors[maker.outputs[0]], node.inputs[0] != maker.outputs[0]
    other = builder.tensors[node.inputs[not swapped]]
    if not _is_real_constant(other) or builder.tensors[node.outputs[0]].shape != made.shape:
        return None
    spread = np.moveaxis(np.array(other.data, ndmin=len(made.shape)), axis, -1)
    if spread.size != spread.shape[-1] or (swapped and isinstance(node.op, ops.Div)):
        return None
    ones = np.ones(made.shape[axis], np.float32)
    values, sign = spread.ravel() * ones, -1 if swapped else 1
    return {
        ops.Add: (ones, values),
        ops.Sub: (sign * ones, -sign * values),
        ops.Mul: (values, 0 * ones),
        ops.Div: (1 / values, 0 * ones),
    }[type(node.op)]


def _is_real_constant(tensor: Tensor) -> bool:
    return tensor.is_float and tensor.data is not None
