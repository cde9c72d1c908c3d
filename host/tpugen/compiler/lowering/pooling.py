"""Pooling, as depthwise layers with constant weights."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from tpugen.compiler.graph import Node
from tpugen.compiler.layers import Box, Clamp, Layer, overlap
from tpugen.compiler.lowering.context import Context, require_rank
from tpugen.compiler.quantization import channel_parameters, clamp_range, scale_and_zero

MAX_WINDOW = 1 << 20  # elements; beyond it a sum could overflow
# The rescale rounds twice. Three spare bits keep the first rounding from ever moving the second.
_AVERAGE_WEIGHT = 8


def max_pool(context: Context, node: Node) -> Iterator[Layer]:
    for layer in _pool(context, node, weight=1):
        yield dataclasses.replace(layer, maximum=True, pad=-128)


def average_pool(context: Context, node: Node) -> Iterator[Layer]:
    """Padding does not count, so outputs are grouped by how much of the image they see."""
    for layer in _pool(context, node, weight=_AVERAGE_WEIGHT):
        for (rows, ys), (cols, xs) in itertools.product(_by_count(layer, 0), _by_count(layer, 1)):
            ratio = 1 / (_AVERAGE_WEIGHT * rows * cols)
            channels = channel_parameters(node, layer.channels["bias"], ratio)
            yield dataclasses.replace(layer, region=Box(ys, xs, layer.region.cs), channels=channels)


def _by_count(layer: Layer, axis: int) -> Iterator[tuple[int, range]]:
    """Runs of outputs along one axis whose windows hold the same number of real elements."""
    image = range(layer.source.box.shape[axis])

    def count(output: int) -> int:
        start = output * layer.stride[axis] - layer.padding[axis]
        return len(overlap(range(start, start + layer.weights.shape[axis]), image))

    for elements, run in itertools.groupby(range(layer.region.shape[axis]), count):
        outputs = list(run)
        yield elements, range(outputs[0], outputs[-1] + 1)


def _pool(context: Context, node: Node, weight: int) -> Iterator[Layer]:
    """Like TFLite Micro, this works on the int8 values, whatever the two scales."""
    tensor = context.graph.operands(node)[0]
    scale_and_zero(node, tensor)
    require_rank(node, tensor, 4)
    (height, width), channels = node.attributes["window"], tensor.shape[3]
    if height * width > MAX_WINDOW:
        raise node.refusal(f"its window has more than {MAX_WINDOW:,} elements")
    padding = context.padding(node, (height, width), channels)
    for source, target in context.batch(node):
        yield Layer(
            source=source,
            target=target,
            region=target.box,
            weights=np.full((height, width, 1, channels), weight, np.int8),
            channels=channel_parameters(node, np.zeros(channels), 1),
            depthwise=True,
            stride=tuple(node.attributes["stride"]),
            padding=padding,
            clamp=Clamp(0, *clamp_range(node, context.graph.result(node))),
        )
