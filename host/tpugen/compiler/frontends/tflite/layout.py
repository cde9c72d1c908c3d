"""Translates TFLite's operators that move values."""

import math
from collections.abc import Sequence
from types import EllipsisType

import numpy as np

from tpugen.compiler.frontends import resize
from tpugen.compiler.frontends.tflite.node import Operator, Rule, listed
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Tensor
from tpugen.compiler.graph.quantization import rounded_away, to_real

_MIRRORS: tuple[ops.PadMode, ...] = ("reflect", "symmetric")


def _reshape(operator: Operator) -> None:
    """Translates RESHAPE. A model for TFLite Micro may give the shape nowhere but in the result."""
    source, options = operator.source, operator.options("Reshape")
    if [len(tensor.shape) for tensor in operator.operands[1:]] == [1]:
        asked = operator.constant(1)
    elif options.NewShapeIsNone():
        asked = list(operator.result.shape)
    else:
        asked = list(listed(options.NewShapeAsNumpy()))
    asked = [] if asked == [0] else asked  # as old converters wrote a scalar's
    rest = source.size // (abs(math.prod(asked)) or 1)
    shape = [rest if size == -1 else size for size in asked]
    if math.prod(shape) != source.size or asked.count(-1) > 1:
        raise operator.node.refusal(f"it cannot turn {list(source.shape)} into {asked}")
    operator.emit(ops.Reshape(), [source], shape)


def _squeeze(operator: Operator) -> None:
    sizes = dict(enumerate(operator.source.shape))
    named = map(operator.axis, listed(operator.options("Squeeze").SqueezeDimsAsNumpy()))
    for axis in set(named) or [axis for axis, size in sizes.items() if size == 1]:
        if sizes.pop(axis) != 1:
            raise operator.node.refusal(f"it removes axis {axis}, whose size is not 1")
    operator.emit(ops.Reshape(), [operator.source], sizes.values())


def _expand_dims(operator: Operator) -> None:
    shape = list(operator.source.shape)
    shape.insert(operator.axis(operator.constant(1)[0], len(shape) + 1), 1)
    operator.emit(ops.Reshape(), [operator.source], shape)


def _transpose(operator: Operator) -> None:
    source, order = operator.source, list(map(operator.axis, operator.constant(1)))
    if sorted(order) != list(range(len(source.shape))):
        raise operator.node.refusal(f"{order} is no order of {len(source.shape)} axes")
    operator.emit(ops.Transpose(tuple(order)), [source])


def _pack(operator: Operator) -> None:
    axis = operator.axis(operator.options("Pack").Axis(), len(operator.source.shape) + 1)
    shapes = ((*part.shape[:axis], 1, *part.shape[axis:]) for part in operator.operands)
    _join(operator, list(map(operator.builder.reshaped, operator.operands, shapes)), axis)


def _concatenation(operator: Operator) -> None:
    builder, way = operator.builder, operator.result.quantization
    options, parts = operator.options("Concatenation"), []
    if options.FusedActivationFunction():
        raise operator.node.refusal("it has a fused activation, which TFLite's own kernels refuse")
    for part in operator.operands:
        if part.size and part.quantization != way:
            part = builder.apply(ops.Requantize(), part, quantization=way)
        parts.append(part)
    _join(operator, parts, operator.axis(options.Axis()))


def _join(operator: Operator, parts: Sequence[Tensor], axis: int) -> None:
    if len({(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
        raise operator.node.refusal(f"its operands differ in shape beyond axis {axis}")
    op = ops.Concatenation(axis)
    operator.emit(op, [part for part in parts if part.size], op.shape(*parts))


def _split(operator: Operator) -> None:
    op, count = operator.kind, len(operator.results)
    source = operator.operands[op == "SPLIT"]
    if op == "UNPACK":
        axis, sizes = operator.axis(operator.options("Unpack").Axis()), [1] * count
    elif op == "SPLIT":
        axis = operator.axis(operator.constant(0)[0], len(source.shape))
        sizes = [source.shape[axis] // count] * count
    else:
        axis, asked = operator.axis(operator.constant(2)[0]), operator.constant(1)
        sizes = [source.shape[axis] - sum(asked) - 1 if size == -1 else size for size in asked]
    if sum(sizes) != source.shape[axis] or len(sizes) != count:
        raise operator.node.refusal(f"it cannot cut {source.shape[axis]} into {count} of {sizes}")
    for size, cut, result in zip(sizes, ops.Slice.cuts(axis, sizes), operator.results, strict=True):
        shape = (*source.shape[:axis], *[size] * (op != "UNPACK"), *source.shape[axis + 1 :])
        operator.emit(cut, [source], shape, result)


def _slice(operator: Operator) -> None:
    source, slices = operator.source, []
    for whole, first, size in zip(source.shape, *map(operator.constant, (1, 2)), strict=True):
        stop = whole if size == -1 else first + size
        if not 0 <= first <= stop <= whole:
            raise operator.node.refusal(f"it takes {first} to {stop} of an axis of {whole}")
        slices.append(slice(first, stop))
    operator.emit(ops.Slice(tuple(slices)), [source])


def _strided_slice(operator: Operator) -> None:
    options, source = operator.options("StridedSlice"), operator.source
    index: list[EllipsisType | int | slice | None] = []
    bounds = zip(*map(operator.constant, (1, 2, 3)), strict=True)
    for place, (first, stop, step) in enumerate(bounds):
        from_start, to_end = options.BeginMask() >> place & 1, options.EndMask() >> place & 1
        if options.EllipsisMask() >> place & 1:
            index.append(...)
        elif options.NewAxisMask() >> place & 1:
            index.append(None)
        elif options.ShrinkAxisMask() >> place & 1:
            index.append(0 if from_start else first)
        else:
            stop += first * options.Offset()
            index.append(slice(None if from_start else first, None if to_end else stop, step))
    slices = []
    for entry in index:
        if isinstance(entry, slice):
            slices.append(entry)
        elif isinstance(entry, int):
            slices.append(slice(entry, entry + 1 or None))
        elif entry is ...:
            slices += [slice(None)] * (len(source.shape) - len(index) + index.count(None) + 1)
    shape = np.broadcast_to(0, source.shape)[tuple(index)].shape
    operator.emit(ops.Slice(tuple(slices)), [source], shape)


def _pad(operator: Operator) -> None:
    source, widths = operator.source, ops.margins(operator.array(1).reshape(-1, 2))
    mode: ops.PadMode = "constant"
    if operator.kind == "MIRROR_PAD":
        mode = _MIRRORS[operator.options("MirrorPad").Mode()]
    value = to_real(operator.result, operator.array(2)).item() if operator.operands[2:] else 0
    operator.emit(ops.Pad(widths, mode, value), [source])


def _depth_and_space(operator: Operator) -> None:
    batch, height, width, depth = operator.image(operator.source)
    if operator.kind == "DEPTH_TO_SPACE":
        side = operator.options("DepthToSpace").BlockSize()
        split = [batch, height, width, side, side, -1]
        shape = [batch, height * side, width * side, depth // side**2]
    else:
        side = operator.options("SpaceToDepth").BlockSize()
        split = [batch, height // side, side, width // side, side, -1]
        shape = [batch, height // side, width // side, depth * side**2]
    _require_blocks(operator, operator.source.shape, shape)
    operator.emit(ops.Transpose((0, 1, 3, 2, 4, 5), tuple(split)), [operator.source], shape)


def _batch_and_space(operator: Operator) -> None:
    """Translates SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND.

    The converter wraps some dilated convolutions in these two.
    """
    builder, source, block = operator.builder, operator.source, operator.constant(1)
    (batch, *sides, depth), (down, across) = source.shape, [*block, 1][:2]
    widths = [[0, 0], *operator.array(2).reshape(-1, 2).tolist(), [0, 0]]
    if operator.kind == "SPACE_TO_BATCH_ND":
        padded = builder.apply(ops.Pad(ops.margins(widths)), source, like=operator.result)
        shape = [batch * down * across, *np.floor_divide(padded.shape[1:-1], block).tolist(), depth]
        _require_blocks(operator, padded.shape, shape)
        split = [batch, shape[1], down, -1, across, depth]
        operator.emit(ops.Transpose((2, 4, 0, 1, 3, 5), tuple(split)), [padded], shape)
    else:
        whole = (batch // (down * across), *np.multiply(sides, block).tolist(), depth)
        _require_blocks(operator, source.shape, whole)
        split = [down, across, whole[0], sides[0], -1, depth]
        padded = builder.apply(ops.Transpose((2, 3, 0, 4, 1, 5), tuple(split)), source, shape=whole)
        operator.emit(ops.Slice.cropping(widths), [padded], whole - np.sum(widths, 1))


def _require_blocks(operator: Operator, before: Sequence[int], after: Sequence[int]) -> None:
    if math.prod(before) != math.prod(after):
        raise operator.node.refusal(f"its blocks do not divide {list(before)}")


def _resize(operator: Operator) -> None:
    (batch, _, _, depth), (height, width) = operator.image(operator.source), operator.constant(1)
    result = operator.shaped((batch, height, width, depth))
    source = operator.as_result(operator.source)
    linear = operator.kind == "RESIZE_BILINEAR"
    options = operator.options("ResizeBilinear" if linear else "ResizeNearestNeighbor")
    corners, centres = options.AlignCorners(), options.HalfPixelCenters()
    places = []
    for inputs, outputs in zip(source.shape, result.shape, strict=True):
        aligned = corners and outputs > 1
        scale = np.float32(inputs - aligned) / np.float32(max(outputs - aligned, 1))
        places.append((resize.outputs_along(outputs) + centres / 2) * scale)
    if linear:
        positions = tuple(tuple((axis - centres / 2).tolist()) for axis in places)
        operator.emit(ops.ResizeBilinear(positions, corners, centres), [source], result.shape)
    else:
        whole = rounded_away if corners else np.floor
        resize.nearest(operator.builder, source, result, [whole(axis) for axis in places])


def _gather(operator: Operator) -> None:
    if (options := operator.options("Gather")).BatchDims():
        raise operator.node.refusal("its batch_dims must be 0")
    (source, indices), op = (
        operator.operands,
        ops.Gather(operator.axis(options.Axis()), outside="fault"),
    )
    if indices.data is not None and indices.size == 1:  # as in each turn of a loop
        index, shape = int(indices.data.item()), op.shape(source, indices)
        if (
            0 <= index < source.shape[op.axis]
            and source.quantization == operator.result.quantization
        ):
            return operator.emit(ops.Slice.cuts(op.axis, [1], index)[0], [source], shape)
    return operator.emit(op)


RULES: dict[str, Rule] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": _expand_dims,
    "TRANSPOSE": _transpose,
    "PACK": _pack,
    "CONCATENATION": _concatenation,
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _split),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _depth_and_space),
    **dict.fromkeys(("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"), _batch_and_space),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    "GATHER": _gather,
    "GATHER_ND": lambda operator: operator.emit(ops.GatherNd(outside="fault")),
}
