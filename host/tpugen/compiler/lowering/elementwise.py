"""ADD and RESHAPE."""

import dataclasses
import math
from collections.abc import Generator, Iterator

import numpy as np

from tpugen.compiler.graph import Node, Tensor
from tpugen.compiler.layers import Clamp, Image, Layer, Residual, Storage
from tpugen.compiler.lowering.context import Context, require_shape
from tpugen.compiler.quantization import (
    channel_parameters,
    clamp_range,
    fixed_point,
    scale_and_zero,
)
from tpugen.golden.arithmetic import rescale
from tpugen.spec import isa

_HEADROOM = isa.RESIDUAL_SHIFT + 1  # bits that TFLite shifts each term up by


def reshape(context: Context, node: Node) -> list[Layer]:
    """No data moves: the result is another name for the same bytes."""
    source, result = context.graph.operands(node)[0], context.graph.result(node)
    if (source.dtype, result.dtype) != ("int8", "int8"):
        raise node.refusal("it is not int8; convert the model with full int8 quantisation")
    if source.size != result.size:
        raise node.refusal(f"it turns {source.size} elements into {result.size}")
    context.storages[result.name] = context.storage(source)
    return []


def add(context: Context, node: Node) -> Iterator[Layer]:
    """A copy of the newer operand, with the older as its residual. Fusion may remove the copy."""
    result, operands = context.graph.result(node), context.graph.operands(node)
    for tensor in (*operands, result):
        scale_and_zero(node, tensor)
    try:
        require_shape(node, result, np.broadcast_shapes(*(tensor.shape for tensor in operands)))
    except ValueError:
        raise node.refusal("the shapes of its inputs and output do not broadcast") from None

    ages = list(context.storages)
    older, newer = sorted(operands, key=lambda t: ages.index(t.name) if t.name in ages else -1)
    target = context.rows(result, math.prod(result.shape[-1:]))
    residual = yield from _broadcast(context, node, older, result.shape)
    own = yield from _broadcast(context, node, newer, result.shape)
    yield dataclasses.replace(
        _copy(node, target.within(own), target),
        residual=_residual(node, newer, older, result, target.within(residual)),
        is_copy=True,
    )


def _copy(node: Node, source: Image, target: Image) -> Layer:
    return Layer(
        source=source,
        target=target,
        region=target.box,
        weights=np.ones((1, 1, 1, target.channels), np.int8),
        channels=channel_parameters(node, np.zeros(target.channels), 1),
        depthwise=True,
    )


def _broadcast(
    context: Context, node: Node, tensor: Tensor, shape: tuple[int, ...]
) -> Generator[Layer, None, Storage]:
    """Repeat the tensor up to `shape`, an axis at a time, by copies with a stride of zero."""
    storage = context.storage(tensor)
    current = [1] * (len(shape) - len(tensor.shape)) + list(tensor.shape)
    for axis, size in enumerate(shape):
        if current[axis] != size:
            outer, inner = math.prod(current[:axis]), math.prod(current[axis + 1 :])
            source = Image(storage, outer, 1, inner)
            storage, current[axis] = Storage(tensor.name, outer * size * inner), size
            copy = _copy(node, source, Image(storage, outer, size, inner))
            yield dataclasses.replace(copy, stride=(1, 0))
    return storage


def _residual(node: Node, own: Tensor, other: Tensor, result: Tensor, image: Image) -> Residual:
    """TFLite rescales the term of larger scale by exactly a half, which leaves just a shift."""
    terms = [scale_and_zero(node, own), scale_and_zero(node, other)]
    looked_up = terms[1][0] < terms[0][0]
    (small_scale, small_zero), (large_scale, large_zero) = terms[::-1] if looked_up else terms
    output_scale, output_zero = scale_and_zero(node, result)

    values = np.arange(isa.TABLE_ENTRIES).astype(np.int8).astype(np.int64)
    table = rescale(values - small_zero << _HEADROOM, *fixed_point(small_scale / large_scale / 2))
    entries = (table - (large_zero << isa.RESIDUAL_SHIFT)).astype("<i4").tobytes()
    multiplier, exponent = fixed_point(2 * large_scale / ((1 << _HEADROOM) * output_scale))
    if exponent > 0:
        raise node.refusal("its output's scale is over 2^19 times finer than an input's")
    clamp = Clamp(output_zero, *clamp_range(node, result))
    storage = Storage(f"table of {node}", len(entries), entries)
    return Residual(image, storage, looked_up, multiplier, -exponent, clamp)
