"""What each TFLite operator becomes in the IR, where axes and sizes are attributes."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from tpugen.compiler.builder import Builder
from tpugen.compiler.frontends import resize
from tpugen.compiler.graph import Node, Tensor
from tpugen.compiler.quantization import rounded_away, to_real


def names_of(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


_ACTIVATIONS = names_of(tflite.ActivationFunctionType)
_PADDINGS = names_of(tflite.Padding)


@dataclass(frozen=True)
class Operator:
    builder: Builder
    node: Node
    operands: list[Tensor]
    results: list[Tensor]
    table: tuple[Any, int]  # its options: the file's bytes, and their place

    def options(self, kind: str) -> Any:
        options = getattr(tflite, f"{kind}Options")()
        options.Init(*self.table)
        return options

    def constant(self, position: int) -> list[Any]:
        """An operand's values, as a flat list."""
        tensor = self.operands[position]
        if tensor.data is None:
            raise self.node.refusal(f"its operand {tensor.name!r} must be a constant")
        return to_real(tensor, tensor.data).ravel().tolist()

    def emit(self, op: str = "", operands: Sequence[Tensor] = (), **attributes: Any) -> None:
        """By default the same operator, of the first operand."""
        (result,) = self.results
        self.builder.emit(op or self.node.op, operands or self.operands[:1], result, **attributes)


def _activation(options: Any) -> dict[str, Any]:
    return {"activation": _ACTIVATIONS[options.FusedActivationFunction()]}


def _window(options: Any) -> dict[str, Any]:
    stride = [options.StrideH(), options.StrideW()]
    return _activation(options) | {"padding": _PADDINGS[options.Padding()], "stride": stride}


def _convolution(options: Any) -> dict[str, Any]:
    return _window(options) | {"dilation": [options.DilationHFactor(), options.DilationWFactor()]}


def _pool(options: Any) -> dict[str, Any]:
    return _window(options) | {"window": [options.FilterHeight(), options.FilterWidth()]}


def _fully_connected(operator: Operator) -> None:
    options = operator.options("FullyConnected")
    if options.WeightsFormat():
        raise operator.node.refusal("its weights are shuffled")
    operator.emit(operands=operator.operands, **_activation(options))


def _batch_matmul(operator: Operator) -> None:
    options, (a, b) = operator.options("BatchMatMul"), operator.operands
    if options.AdjX():
        *batch, rows, cols = range(len(a.shape))
        a = operator.builder.transposed(a, [*batch, cols, rows])
    operator.emit(operands=[a, b], adj_y=options.AdjY())


def _transpose_conv(operator: Operator) -> None:
    _, weights, source, *bias = operator.operands
    operator.emit(operands=[source, weights, *bias], **_window(operator.options("TransposeConv")))


def _reduce(operator: Operator) -> None:
    rank = len(operator.operands[0].shape)
    operator.emit(axes=sorted({range(rank)[axis] for axis in operator.constant(1)}))


def _concatenation(operator: Operator) -> None:
    builder, (result,) = operator.builder, operator.results
    packs = operator.node.op == "PACK"
    options = operator.options("Pack" if packs else "Concatenation")
    axis, parts = range(len(result.shape))[options.Axis()], []
    if not packs and options.FusedActivationFunction():
        raise operator.node.refusal("it has a fused activation, which TFLite's own kernels refuse")
    for part in operator.operands:
        if packs:
            part = builder.reshaped(part, (*part.shape[:axis], 1, *part.shape[axis:]))
        if part.quantization != result.quantization:
            rescaled = builder.like(part, "rescaled", quantization=result.quantization)
            part = builder.emit("REQUANTIZE", [part], rescaled)
        parts.append(part)
    operator.emit("CONCATENATION", parts, axis=axis)


def _split(operator: Operator) -> None:
    op = operator.node.op
    source = operator.operands[op == "SPLIT"]
    axis = (
        operator.options("Unpack").Axis()
        if op == "UNPACK"
        else operator.constant(0 if op == "SPLIT" else 2)[0]
    )
    sizes = [1 if op == "UNPACK" else result.shape[axis] for result in operator.results]
    spans = itertools.pairwise([0, *itertools.accumulate(sizes)])
    for span, result in zip(spans, operator.results, strict=True):
        slices: list[list[int | None]] = [[None] for _ in source.shape]
        slices[axis] = list(span)
        operator.builder.emit("SLICE", [source], result, slices=slices)


def _slice(operator: Operator) -> None:
    spans = zip(operator.constant(1), operator.constant(2), strict=True)
    operator.emit(slices=[[first, None if size < 0 else first + size] for first, size in spans])


def _strided_slice(operator: Operator) -> None:
    options, slices = operator.options("StridedSlice"), []
    bounds = list(zip(*map(operator.constant, (1, 2, 3)), strict=True))
    unnamed = len(operator.operands[0].shape) - len(bounds) + options.NewAxisMask().bit_count()
    for place, (first, stop, step) in enumerate(bounds):
        if options.EllipsisMask() >> place & 1:
            slices += [[None]] * (unnamed + 1)
        elif options.NewAxisMask() >> place & 1:
            continue
        elif options.ShrinkAxisMask() >> place & 1:
            first *= not options.BeginMask() >> place & 1
            slices.append([first, first + 1 or None])
        else:
            stop += first * options.Offset()
            masks = (options.BeginMask(), options.EndMask())
            ends = zip((first, stop), masks, strict=True)
            slices.append([*(None if mask >> place & 1 else end for end, mask in ends), step])
    operator.emit("SLICE", slices=slices)


def _pad(operator: Operator) -> None:
    widths, mode = np.reshape(operator.constant(1), (-1, 2)).tolist(), "constant"
    if operator.node.op == "MIRROR_PAD":
        mode = ("reflect", "symmetric")[operator.options("MirrorPad").Mode()]
    value = operator.constant(2)[0] if operator.operands[2:] else 0
    operator.emit("PAD", widths=widths, mode=mode, value=value)


def _depth_and_space(operator: Operator) -> None:
    batch, height, width, _ = operator.operands[0].shape
    if operator.node.op == "DEPTH_TO_SPACE":
        side = operator.options("DepthToSpace").BlockSize()
        split = [batch, height, width, side, side, -1]
    else:
        side = operator.options("SpaceToDepth").BlockSize()
        split = [batch, height // side, side, width // side, side, -1]
    operator.emit("TRANSPOSE", split=split, order=[0, 1, 3, 2, 4, 5])


def _batch_and_space(operator: Operator) -> None:
    """The converter wraps some dilated convolutions in these two."""
    builder, source, (result,) = operator.builder, operator.operands[0], operator.results
    down, across = [*operator.constant(1), 1][:2]
    widths = [[0, 0], *np.reshape(operator.constant(2), (-1, 2)).tolist(), [0, 0]]
    gathers = operator.node.op == "SPACE_TO_BATCH_ND"
    image = source if gathers else result
    shape = tuple(size + sum(pair) for size, pair in zip(image.shape, widths, strict=True))
    padded, batch, rows = builder.like(image, "padded", shape=shape), shape[0], shape[1] // down
    if gathers:
        builder.emit("PAD", [source], padded, widths=widths, mode="constant")
        split = [batch, rows, down, -1, across, shape[-1]]
        operator.emit("TRANSPOSE", [padded], split=split, order=[2, 4, 0, 1, 3, 5])
    else:
        split = [down, across, batch, rows, -1, shape[-1]]
        builder.emit("TRANSPOSE", [source], padded, split=split, order=[2, 3, 0, 4, 1, 5])
        operator.emit("SLICE", [padded], slices=[[low, -high or None] for low, high in widths])


def _resize(operator: Operator) -> None:
    source, (result,) = operator.operands[0], operator.results
    linear = operator.node.op == "RESIZE_BILINEAR"
    options = operator.options("ResizeBilinear" if linear else "ResizeNearestNeighbor")
    corners, centres = options.AlignCorners(), options.HalfPixelCenters()
    places = []
    for inputs, outputs in zip(source.shape, result.shape, strict=True):
        aligned = corners and outputs > 1
        scale = np.float32(inputs - aligned) / np.float32(max(outputs - aligned, 1))
        places.append((resize.outputs_along(outputs) + centres / 2) * scale)
    if linear:
        positions = [(axis - centres / 2).tolist() for axis in places]
        operator.emit(positions=positions, align_corners=corners, half_pixel_centers=centres)
    else:
        whole = rounded_away if corners else np.floor
        resize.nearest(operator.builder, source, result, [whole(axis) for axis in places])


def _shape(operator: Operator) -> None:
    (result,) = operator.results
    data = np.array(operator.operands[0].shape, result.dtype)
    operator.builder.tensors[result.name] = dataclasses.replace(result, data=data)


def _gather(operator: Operator) -> None:
    options = operator.options("Gather")
    if options.BatchDims():
        raise operator.node.refusal("its batch_dims must be 0")
    operator.emit(operands=operator.operands, axis=options.Axis(), outside="fault")


# These keep their operands, and have their options read.
_OPTIONS: dict[str, tuple[str, Callable[[Any], dict[str, Any]]]] = {
    "CONV_2D": ("Conv2D", _convolution),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2D", _convolution),
    "AVERAGE_POOL_2D": ("Pool2D", _pool),
    "MAX_POOL_2D": ("Pool2D", _pool),
    **{op: (op.title(), _activation) for op in ("ADD", "SUB", "MUL", "DIV")},
    "SOFTMAX": ("Softmax", lambda options: {"beta": options.Beta()}),
    "LEAKY_RELU": ("LeakyRelu", lambda options: {"alpha": options.Alpha()}),
    "GELU": ("Gelu", lambda options: {"approximate": options.Approximate()}),
}
_RULES: dict[str, Callable[[Operator], None]] = {
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "TRANSPOSE_CONV": _transpose_conv,
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), _reduce),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), lambda o: o.emit(axis=o.constant(1)[0])),
    **dict.fromkeys(
        ("RELU", "RELU6", "RELU_N1_TO_1"), lambda o: o.emit("CLIP", activation=o.node.op)
    ),
    "RELU_0_TO_1": lambda operator: operator.emit("CLIP", activation=[0, 1]),
    # The result's own shape says the rest.
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), lambda o: o.emit("RESHAPE")),
    "TRANSPOSE": lambda operator: operator.emit(order=operator.constant(1)),
    **dict.fromkeys(("CONCATENATION", "PACK"), _concatenation),
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _split),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _depth_and_space),
    **dict.fromkeys(("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"), _batch_and_space),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    "SHAPE": _shape,
    "GATHER": _gather,
}


def translate(operator: Operator) -> None:
    """Any other operator passes as it is, and is refused later if the IR has no such name."""
    op = operator.node.op
    if op in _RULES:
        _RULES[op](operator)
    elif op in _OPTIONS:
        kind, read = _OPTIONS[op]
        operator.emit(operands=operator.operands, **read(operator.options(kind)))
    elif len(operator.results) == 1:
        operator.emit(operands=operator.operands)
    else:
        operator.builder.nodes.append(operator.node)
