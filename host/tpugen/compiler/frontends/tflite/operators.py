"""Says what TFLite's arithmetic becomes in the IR, where axes and sizes are attributes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from tpugen.compiler.frontends.tflite.node import Operator, Rule, activation_of
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Quantization, Tensor
from tpugen.compiler.graph.quantization import has_one_scale, scale_and_zero

_PADDINGS = {tflite.Padding.SAME: "SAME", tflite.Padding.VALID: ops.UNPADDED}
_ASSUMED_SCALES = {
    (ops.Logistic, "int8"): Quantization((1 / 256,), (-128,)),
    (ops.Tanh, "int8"): Quantization((1 / 128,), (0,)),
    (ops.Logistic, "int16"): Quantization((2**-15,), (0,)),
    (ops.Tanh, "int16"): Quantization((2**-15,), (0,)),
    (ops.Softmax, "uint8"): Quantization((1 / 256,), (0,)),
}


def _sliding(options: Any) -> dict[str, Any]:
    """Returns the attributes that all sliding windows have."""
    return {
        "stride": (options.StrideH(), options.StrideW()),
        "padding": _PADDINGS[options.Padding()],
        "activation": activation_of(options),
    }


def _slid(operator: Operator, op: ops.Sliding, window: Sequence[int]) -> list[int]:
    """Returns the batch, height and width of a sliding window's result."""
    batch, *sides, _ = operator.image(operator.source)
    if op.padding != "SAME":
        sides = (sides - np.subtract(window, 1) * op.dilation).tolist()
    return [batch, *-(np.negative(sides) // np.maximum(op.stride, 1))]


def _convolution(kind: type[ops.Convolution], table: str, operator: Operator) -> None:
    options, weights = operator.options(table), operator.image(operator.operands[1])
    op = kind(dilation=(options.DilationHFactor(), options.DilationWFactor()), **_sliding(options))
    shape = [*_slid(operator, op, weights[1:3]), weights[op.filter_axis]]
    operator.emit(op, operator.operands, shape)


def _transpose_conv(operator: Operator) -> None:
    _, weights, source, *bias = operator.operands
    op = ops.TransposedConvolution(**_sliding(operator.options("TransposeConv")))
    if (shape := operator.constant(0))[0] != source.shape[0]:
        raise operator.node.refusal(f"it cannot turn a batch of {source.shape[0]} into {shape}")
    operator.emit(op, [source, weights, *bias], shape)


def _pool(kind: type[ops.Pool], operator: Operator) -> None:
    options = operator.options("Pool2D")
    op = kind((options.FilterHeight(), options.FilterWidth()), **_sliding(options))
    source = operator.as_result(operator.source)
    operator.emit(op, [source], [*_slid(operator, op, op.window), source.shape[3]])


def _fully_connected(operator: Operator) -> None:
    options, (source, weights, *_) = operator.options("FullyConnected"), operator.operands
    if options.WeightsFormat():
        raise operator.node.refusal("its weights are shuffled")
    (units, depth), activation = weights.shape, activation_of(options)
    rows = source.shape[:-1] if options.KeepNumDims() else [max(source.size // depth, 1)]
    builder, result = operator.builder, operator.shaped([*rows, units])
    if result.dtype != "uint8" or not all(map(has_one_scale, (source, weights, result))):
        op = ops.FullyConnected(activation=activation)
        return operator.emit(op, operator.operands, result.shape)
    # LiteRT rounds the sums once, in a double. The device would round twice, so the host does it.
    steps = [scale_and_zero(operator.node, tensor)[0] for tensor in (source, weights, result)]
    sums = builder.like(result, "sums", dtype="int32", quantization=None)
    operator.emit(ops.FullyConnected(), operator.operands, sums.shape, sums)
    rescale = ops.Rescale(steps[0] * steps[1] / steps[2], activation=activation)
    builder.emit(rescale, [builder.tensors[sums.name]], result)


def _batch_matmul(operator: Operator) -> None:
    options, (a, b) = operator.options("BatchMatMul"), operator.operands
    a = operator.builder.swapped(a) if options.AdjX() else a
    operator.emit(ops.MatMul(options.AdjY()), [a, b])


def _reduce(kind: type[ops.Reduce], operator: Operator) -> None:
    chooses = issubclass(kind, ops.Extreme)
    source = operator.as_result(operator.source) if chooses else operator.source
    axes = sorted(set(map(operator.axis, operator.constant(1)))) if source.shape else []
    keeps = operator.options("Reducer").KeepDims()
    shape = [1 if n in axes else x for n, x in enumerate(source.shape) if keeps or n not in axes]
    changes = axes or source.quantization != operator.result.quantization
    operator.emit(kind(tuple(axes)) if changes else ops.Reshape(), [source], shape)


def _search(kind: type[ops.Search], operator: Operator) -> None:
    source, axis = operator.source, operator.axis(operator.constant(1)[0])
    operator.emit(kind(axis), [source], (*source.shape[:axis], *source.shape[axis + 1 :]))


def _plain(kind: Callable[[], ops.Primitive], operator: Operator) -> None:
    operator.emit(kind())


def _activated(kind: type[ops.Pointwise], table: str, operator: Operator) -> None:
    operator.emit(kind(activation=activation_of(operator.options(table))))


def _assuming(
    operator: Operator, way: Quantization | None, op: ops.Primitive, source: Tensor
) -> None:
    """Emits a kernel of TFLite's that takes its result to have the scale `way`, whatever it has."""
    if way == operator.result.quantization:
        return operator.emit(op, [source], source.shape)
    made = operator.builder.like(operator.shaped(source.shape), "assumed", quantization=way)
    operator.emit(ops.Reshape(), [operator.builder.emit(op, [source], made)], made.shape)


def _relu6(operator: Operator) -> None:
    lead = operator.source if operator.source.dtype in ("int8", "int16") else operator.result
    _assuming(operator, lead.quantization, ops.Clip(activation=(0, 6)), operator.source)


def _negate(operator: Operator) -> None:
    if operator.source.dtype != "int8":
        return operator.emit(ops.Neg())
    _assuming(operator, None, ops.Neg(), operator.builder.relabelled(operator.source, None))


def _bounded(op: ops.Primitive, operator: Operator) -> None:
    way = _ASSUMED_SCALES.get((type(op), operator.result.dtype), operator.result.quantization)
    _assuming(operator, way, op, operator.source)


def _choice(op: ops.Pointwise, operator: Operator) -> None:
    """Emits MAXIMUM, MINIMUM or SELECT_V2, which choose among bytes and leave them as they are."""
    *condition, x, y = operator.operands
    operator.emit(op, [*condition, operator.as_result(x), operator.as_result(y)])


def _not_equal(operator: Operator) -> None:
    equal = operator.builder.apply(ops.Equal(), *operator.operands, like=operator.result)
    operator.emit(ops.Equal(), [equal, operator.builder.constant("false", np.array(False))])


def _detect(operator: Operator) -> None:
    """Translates TFLite_Detection_PostProcess, by cutting its four results from one table."""
    builder = operator.builder
    given = flexbuffers.Loads(operator.stored.custom_options)

    def option(name: str) -> Any:
        if name not in given:
            raise operator.node.refusal(f"it lacks the option {name}")
        return given[name]

    op = ops.Detect(
        classes=int(option("num_classes")),
        most=int(option("max_detections")),
        classes_per_box=int(option("max_classes_per_detection")),
        most_per_class=int(given.get("detections_per_class", 100)),
        class_by_class=bool(given.get("use_regular_nms")),
        least_score=float(option("nms_score_threshold")),
        most_overlap=float(option("nms_iou_threshold")),
        scales=tuple(float(option(f"{name}_scale")) for name in "yxhw"),
    )
    rows = op.most * op.classes_per_box
    table = builder.like(operator.shaped((1, rows, 7), operator.results[0]), "detections")
    ops.require_host_size(operator.node, table.shape)
    op.check(ops.Call(operator.node, operator.operands, table))
    table = builder.emit(op, operator.operands, table)
    cuts = [(rows, 0, 4), (rows, 4, 5), (rows, 5, 6), (1, 6, 7)]
    shapes = [(1, rows, 4), (1, rows), (1, rows), (1,)]
    for (count, *columns), shape, result in zip(cuts, shapes, operator.results, strict=True):
        cut = ops.Slice((slice(None), slice(count), slice(*columns)))
        operator.emit(cut, [table], shape, result)


RULES: dict[str, Rule] = {name: partial(_plain, kind) for name, kind in ops.IN_TFLITE.items()} | {
    "CONV_2D": partial(_convolution, ops.Convolution, "Conv2D"),
    "DEPTHWISE_CONV_2D": partial(_convolution, ops.DepthwiseConvolution, "DepthwiseConv2D"),
    "TRANSPOSE_CONV": _transpose_conv,
    "AVERAGE_POOL_2D": partial(_pool, ops.AveragePool),
    "MAX_POOL_2D": partial(_pool, ops.MaxPool),
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "MEAN": partial(_reduce, ops.Mean),
    "SUM": partial(_reduce, ops.Sum),
    "REDUCE_MAX": partial(_reduce, ops.ReduceMax),
    "REDUCE_MIN": partial(_reduce, ops.ReduceMin),
    "ARG_MAX": partial(_search, ops.ArgMax),
    "ARG_MIN": partial(_search, ops.ArgMin),
    "ADD": partial(_activated, ops.Add, "Add"),
    "SUB": partial(_activated, ops.Sub, "Sub"),
    "MUL": partial(_activated, ops.Mul, "Mul"),
    "DIV": partial(_activated, ops.Div, "Div"),
    "LOGISTIC": partial(_bounded, ops.Logistic()),
    "TANH": partial(_bounded, ops.Tanh()),
    "SOFTMAX": lambda o: _bounded(ops.Softmax(beta=o.options("Softmax").Beta()), o),
    "LOG_SOFTMAX": lambda o: o.emit(ops.LogSoftmax(), shape=o.source.shape),
    "NEG": _negate,
    "LEAKY_RELU": lambda o: o.emit(ops.LeakyRelu(o.options("LeakyRelu").Alpha())),
    "GELU": lambda o: o.emit(ops.Gelu(o.options("Gelu").Approximate())),
    "RELU": lambda o: o.emit(ops.Clip(activation=(0, math.inf))),
    "RELU_N1_TO_1": lambda o: o.emit(ops.Clip(activation=(-1, 1))),
    "RELU_0_TO_1": lambda o: o.emit(ops.Clip(activation=(0, 1))),
    "RELU6": _relu6,
    "MAXIMUM": partial(_choice, ops.Maximum()),
    "MINIMUM": partial(_choice, ops.Minimum()),
    "SELECT_V2": partial(_choice, ops.Select()),
    "GREATER": lambda o: o.emit(ops.Less(), o.operands[::-1]),
    "GREATER_EQUAL": lambda o: o.emit(ops.LessEqual(), o.operands[::-1]),
    "NOT_EQUAL": _not_equal,
    "TFLite_Detection_PostProcess": _detect,
}
