"""What each of ONNX's float and layout operators becomes in the IR."""

import dataclasses
import itertools
import math
from collections.abc import Callable

import numpy as np

from tpugen.compiler.frontends import onnx_layers
from tpugen.compiler.frontends.onnx_node import Operator

Rule = Callable[[Operator], None]


def _plain(op: str, **defaults: float) -> Rule:
    return lambda o: o.emit(op, o.given, **{name: o.get(name, n) for name, n in defaults.items()})


def _chain(op: str) -> Rule:
    """Of any number of operands."""

    def rule(operator: Operator) -> None:
        total, *others = operator.given
        for other in others[:-1]:
            shape = np.broadcast_shapes(total.shape, other.shape)
            partial = operator.builder.like(operator.result, op, shape=shape)
            total = operator.builder.emit(op, [total, other], partial)
        operator.emit(op if others else "RESHAPE", [total, *others[-1:]])

    return rule


def _clip(operator: Operator) -> None:
    low = operator.get("min", -math.inf, or_operand=1)
    high = operator.get("max", math.inf, or_operand=2)
    if way := operator.result.quantization:  # the bounds are then of the bytes themselves
        low, high = ((bound - way.zero_points[0]) * way.scales[0] for bound in (low, high))
    operator.emit("CLIP", activation=[low, high])


def _reduce(op: str) -> Rule:
    def rule(operator: Operator) -> None:
        every = range(len(operator.operand(0).shape))
        axes = every[2:] if "Global" in operator.node.op else operator.get("axes", or_operand=1)
        if not axes and operator.get("noop_with_empty_axes"):
            return operator.emit("RESHAPE")
        operator.emit(op, axes=sorted({every[axis] for axis in axes or every}))

    return rule


def _search(op: str) -> Rule:
    return lambda o: o.emit(op, axis=o.get("axis", 0), last=o.get("select_last_index", 0))


def _comparison(op: str, *, swapped: bool = False) -> Rule:
    return lambda o: o.emit(op, o.given[:: -1 if swapped else 1])


def _expand(operator: Operator) -> None:
    source, wanted = operator.operand(0), operator.result.shape
    shape = (1,) * (len(wanted) - len(source.shape)) + source.shape
    counts = [after // before for before, after in zip(shape, wanted, strict=True)]
    operator.emit("REPEAT", [operator.builder.reshaped(source, shape)], counts=counts)


def _transpose(operator: Operator) -> None:
    backwards = list(reversed(range(len(operator.operand(0).shape))))
    operator.emit("TRANSPOSE", order=operator.get("perm", backwards))


def _split(operator: Operator) -> None:
    source, axis = operator.operand(0), operator.get("axis", 0)
    ends = itertools.accumulate(result.shape[axis] for result in operator.results)
    for span, result in zip(itertools.pairwise([0, *ends]), operator.results, strict=True):
        slices: list[list[int | None]] = [[None] for _ in source.shape]
        slices[axis] = list(span)
        operator.builder.emit("SLICE", [source], result, slices=slices)


def _slice(operator: Operator) -> None:
    starts, ends = operator.get("starts", or_operand=1), operator.get("ends", or_operand=2)
    axes = operator.get("axes", range(len(starts)), or_operand=3)
    steps = operator.get("steps", [1] * len(starts), or_operand=4)
    slices: list[list[int | None]] = [[None] for _ in operator.operand(0).shape]
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        slices[axis] = bounds
    operator.emit("SLICE", slices=slices)


def _gather(operator: Operator) -> None:
    (source, indices), axis = operator.given, operator.get("axis", 0)
    if indices.data is None or indices.size > 1:
        return operator.emit("GATHER", [source, indices], axis=axis)
    index = range(source.shape[axis])[indices.data.item()]
    slices: list[list[int | None]] = [[None] for _ in source.shape]
    slices[axis] = [index, index + 1]
    operator.emit("SLICE", slices=slices)


def _pad(operator: Operator) -> None:
    """Negative pads crop."""
    source, pads = operator.operand(0), operator.get("pads", or_operand=1)
    widths = np.zeros((len(source.shape), 2), int)
    widths[operator.get("axes", ..., or_operand=3)] = np.reshape(pads, (2, -1)).T
    if (crops := np.maximum(-widths, 0)).any():
        shape = tuple((source.shape - crops.sum(axis=1)).tolist())
        slices = [[before, -after or None] for before, after in crops.tolist()]
        cropped = operator.builder.like(source, "cropped", shape=shape)
        source = operator.builder.emit("SLICE", [source], cropped, slices=slices)
    value = operator.get("value", 0.0, or_operand=2)
    if source.is_bytes and (way := source.quantization):
        value = (value - way.zero_points[0]) * way.scales[0]
    mode = operator.get("mode", "constant")
    operator.emit("PAD", [source], widths=(widths + crops).tolist(), mode=mode, value=value)


def _depth_and_space(operator: Operator) -> None:
    (batch, channels, height, width), side = operator.operand(0).shape, operator.get("blocksize")
    blocks_first = operator.get("mode", "DCR") == "DCR"
    if operator.node.op == "SpaceToDepth":
        split = [batch, channels, -1, side, width // side, side]
        order = [0, 3, 5, 1, 2, 4] if blocks_first else [0, 1, 3, 5, 2, 4]
    elif blocks_first:
        split, order = [batch, side, side, -1, height, width], [0, 3, 4, 1, 5, 2]
    else:
        split, order = [batch, -1, side, side, height, width], [0, 1, 4, 2, 5, 3]
    operator.emit("TRANSPOSE", split=split, order=order)


def _concatenate(operator: Operator) -> None:
    """It joins the bytes as they stand, whatever scales other operators gave them."""
    builder, way, parts = operator.builder, operator.result.quantization, []
    for part in operator.given:
        if part.is_bytes and part.quantization != way:
            part = builder.emit("RESHAPE", [part], builder.like(part, "bytes", quantization=way))
        parts.append(part)
    operator.emit("CONCATENATION", parts, axis=range(len(parts[0].shape))[operator.get("axis")])


def _dropout(operator: Operator) -> None:
    if any(operator.get("training_mode", [], or_operand=2)) or any(operator.node.outputs[1:]):
        raise operator.node.refusal(
            "it must neither train nor give a mask; export it for inference"
        )
    operator.emit("RESHAPE")


def _shape(operator: Operator) -> None:
    sizes = operator.operand(0).shape[operator.get("start", 0) : operator.get("end")]
    result = dataclasses.replace(operator.result, data=np.array(sizes, np.int64))
    operator.builder.tensors[result.name] = result


def _on_plain_numbers(rule: Rule) -> Rule:
    """ONNX's arithmetic on integers ignores scales, wraps and truncates, and the IR's does not."""

    def checked(operator: Operator) -> None:
        if not (first := operator.operand(0)).is_float:
            raise operator.node.refusal(f"{first.name!r} is {first.dtype}, and must be a float")
        rule(operator)

    return checked


def _cast(operator: Operator) -> None:
    builder, source = operator.builder, operator.operand(0)
    if source.is_bytes:
        source = builder.emit("RESHAPE", [source], builder.like(source, "bytes", quantization=None))
    builder.emit("CAST", [source], dataclasses.replace(operator.result, quantization=None))


_SAME_NAMES = "Add Sub Mul Div Pow PRelu Abs Neg Sqrt Reciprocal Exp Log Sin Cos Floor Ceil"
_ARITHMETIC: dict[str, Rule] = {
    **{
        name: _plain(name.upper()) for name in f"{_SAME_NAMES} Round Sign Erf Tanh Softplus".split()
    },
    "Sum": _chain("ADD"),
    "Max": _chain("MAXIMUM"),
    "Min": _chain("MINIMUM"),
    "Relu": lambda operator: operator.emit("CLIP", activation="RELU"),
    "Sigmoid": _plain("LOGISTIC"),
    "HardSwish": _plain("HARD_SWISH"),
    "HardSigmoid": _plain("HARD_SIGMOID", alpha=0.2, beta=0.5),
    "LeakyRelu": _plain("LEAKY_RELU", alpha=0.01),
    "Elu": _plain("ELU", alpha=1.0),
    "Gelu": lambda operator: operator.emit(
        "GELU", approximate=operator.get("approximate") == "tanh"
    ),
    "Conv": onnx_layers.convolution,
    "ConvTranspose": onnx_layers.transposed_convolution,
    "MatMul": onnx_layers.matmul,
    "Gemm": onnx_layers.gemm,
    "AveragePool": onnx_layers.pool,
    "BatchNormalization": onnx_layers.batch_normalization,
    "LayerNormalization": onnx_layers.layer_normalization,
    **dict.fromkeys(("Softmax", "LogSoftmax"), onnx_layers.softmax),
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), _reduce("MEAN")),
    "ReduceSum": _reduce("SUM"),
}
RULES: dict[str, Rule] = {name: _on_plain_numbers(rule) for name, rule in _ARITHMETIC.items()} | {
    "Clip": _clip,
    "Equal": _comparison("EQUAL"),
    "Less": _comparison("LESS"),
    "LessOrEqual": _comparison("LESS_EQUAL"),
    "Greater": _comparison("LESS", swapped=True),
    "GreaterOrEqual": _comparison("LESS_EQUAL", swapped=True),
    "Where": _plain("SELECT_V2"),
    "Expand": _expand,
    "ReduceMin": _reduce("REDUCE_MIN"),
    "Cast": _cast,
    "MaxPool": onnx_layers.pool,
    **dict.fromkeys(("ReduceMax", "GlobalMaxPool"), _reduce("REDUCE_MAX")),
    "ArgMax": _search("ARG_MAX"),
    "ArgMin": _search("ARG_MIN"),
    **dict.fromkeys(
        ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"),
        lambda operator: operator.emit("RESHAPE"),
    ),
    "Dropout": _dropout,
    "Transpose": _transpose,
    "Concat": _concatenate,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Pad": _pad,
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _depth_and_space),
    **dict.fromkeys(("Resize", "Upsample"), onnx_layers.resized),
    "Shape": _shape,
}
