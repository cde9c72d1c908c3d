"""Translates ONNX's layers: products, pooling, resizing, normalisation and softmax."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tpugen.compiler.frontends import resize
from tpugen.compiler.frontends.onnx.node import Operator
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Tensor

Emit = Callable[[ops.Product, Sequence[Tensor], Tensor], Tensor]  # as `Builder.emit` does


def _geometry(operator: Operator, taps: Sequence[int]) -> dict[str, Any]:
    """Returns a sliding window's attributes, with explicit padding and always two dimensions."""
    source, result, rank = operator.operand(0).shape[2:], operator.result.shape[2:], len(taps)
    if rank not in (1, 2):
        raise operator.node.refusal(f"its window has {rank} dimensions, not 1 or 2")
    strides, dilations = (operator.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads, automatic = operator.get("pads", [0] * 2 * rank), operator.get("auto_pad", "NOTSET")
    transposed, padding = operator.kind == "ConvTranspose", [[0, 0]] * (2 - rank)
    for n in range(rank):
        wide, windows = (result[n], source[n]) if transposed else (source[n], result[n])
        total = (windows - 1) * strides[n] + (taps[n] - 1) * dilations[n] + 1 - wide
        before = pads[n]
        if automatic.startswith("SAME") or "output_shape" in operator.attributes:
            spare = max(total + operator.get("output_padding", [0] * rank)[n], 0)
            before = spare // 2 if automatic == "SAME_UPPER" else spare - spare // 2
        padding.append([before, total - before])
    ones = [1] * (2 - rank)
    return {
        "channels_first": True,
        "stride": (*ones, *strides),
        "dilation": (*ones, *dilations),
        "padding": ops.margins(padding),
    }


def convolution(
    operator: Operator, operands: Sequence[Tensor] = (), emit: Emit | None = None
) -> None:
    operands, emit = operands or operator.given, emit or operator.builder.emit
    emit(ops.Convolution(**_geometry(operator, operands[1].shape[2:])), operands, operator.result)


def transposed_convolution(operator: Operator) -> None:
    (source, weights, *bias), builder = operator.given, operator.builder
    (inputs, outputs, *taps), groups = weights.shape, operator.get("group", 1)
    if groups == 1:
        weights = builder.transposed(weights, [1, 0, *range(2, 2 + len(taps))])
    else:
        by_output = ops.Transpose((0, 2, 1, 3), (groups, inputs // groups, outputs, -1))
        shape = (outputs * groups, inputs // groups, *taps)
        weights = builder.apply(by_output, weights, shape=shape)
    if operator.get("auto_pad", "").startswith("SAME") and not operator.get("output_shape"):
        # There `output_padding` may fill the last stride, but never goes beyond it.
        strides = operator.get("strides", [1] * len(taps))
        sizes = np.minimum(operator.result.shape[2:], np.multiply(source.shape[2:], strides))
        operator.set_result((*operator.result.shape[:2], *sizes))
    operator.emit(ops.TransposedConvolution(**_geometry(operator, taps)), [source, weights, *bias])


def matmul(operator: Operator, operands: Sequence[Tensor] = (), emit: Emit | None = None) -> None:
    builder, (a, b) = operator.builder, operands or operator.given
    emit = emit or builder.emit
    if len(a.shape) > 1 and len(b.shape) > 1:
        emit(ops.MatMul(), [a, b], operator.result)
        return
    a = a if len(a.shape) > 1 else builder.reshaped(a, (1, *a.shape))
    b = b if len(b.shape) > 1 else builder.reshaped(b, (*b.shape, 1))
    product = builder.like(operator.result, "product", shape=ops.MatMul().shape(a, b))
    operator.emit(ops.Reshape(), [emit(ops.MatMul(), [a, b], product)])


def gemm(operator: Operator) -> None:
    builder, apply, (a, b, *addend) = operator.builder, operator.apply, operator.given
    product, shape = ops.MatMul(transposed=bool(operator.get("transB"))), operator.result.shape
    if len(a.shape) == 1:
        total = builder.reshaped(apply(product, builder.reshaped(a, (1, *a.shape)), b), shape)
    else:
        total = apply(product, builder.swapped(a) if operator.get("transA") else a, b)
    if (alpha := operator.get("alpha", 1)) != 1:
        total = apply(ops.Mul(), total, alpha)
    beta = operator.get("beta", 1)
    for c in addend if beta else ():
        total = apply(ops.Add(), total, c if beta == 1 else apply(ops.Mul(), c, beta))
    operator.finish(total)


def _pooled_shape(operator: Operator) -> tuple[int, ...]:
    """Returns the shape of a pool's result, as ONNX Runtime has it at every opset.

    No window starts beyond the image's end.
    """
    (batch, channels, *sizes), taps = operator.operand(0).shape, operator.get("kernel_shape")
    rank, automatic = len(taps), operator.get("auto_pad", "NOTSET")
    strides, dilations = (operator.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads, counts = operator.get("pads", [0] * 2 * rank), []
    for n, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        room = size + pads[n] + pads[rank + n] - (taps[n] - 1) * dilations[n] - 1
        if automatic.startswith("SAME"):
            counts.append(-(-size // stride))
        elif operator.get("ceil_mode"):
            last = -(-room // stride)
            counts.append(last + (last * stride < size + pads[n]))
        else:
            counts.append(room // stride + 1)
    return (batch, channels, *counts)


def pool(operator: Operator) -> None:
    source, taps, builder = operator.operand(0), operator.get("kernel_shape"), operator.builder
    if any(operator.node.outputs[1:]):
        raise operator.node.refusal("it must not give the indices of its maxima")
    operator.set_result(_pooled_shape(operator))
    geometry, rank = _geometry(operator, taps), len(taps)
    if operator.get("count_include_pad"):  # what `ceil_mode` adds beyond them seldom counts
        reach = geometry["padding"][-rank:]
        ends = operator.get("pads", [0] * 2 * rank)[rank:]
        whole = operator.get("auto_pad", "").startswith("SAME") or operator.get("whole_windows")
        widths = [[0, 0]] * 2 + [
            [before, max(after, 0) if whole else end]
            for (before, after), end in zip(reach, ends, strict=True)
        ]
        if np.any(widths):
            source = builder.apply(ops.Pad(ops.margins(widths)), source)
            geometry["padding"] = ops.margins([(0, 0), *np.subtract(reach, widths[2:])][-2:])
    kind = ops.MaxPool if operator.kind == "MaxPool" else ops.AveragePool
    operator.emit(kind((taps[0] if rank == 2 else 1, taps[-1]), **geometry), [source])


def _places(mode: str, inputs: int, outputs: int, scale: float) -> Array:
    """Returns where in the input each output of a resize lies, along one axis."""
    x = resize.outputs_along(outputs)
    if scale == 1:
        return x
    centred = (x + 0.5) / scale - 0.5
    ratio = np.float32(scale)  # where rounding settles a tie, these are ONNX Runtime's steps
    offset = inputs / 2 * (1 - outputs / (ratio * inputs))
    return {
        "half_pixel": centred,
        "half_pixel_symmetric": (offset + (x.astype(float) + 0.5) / ratio - 0.5).astype(x.dtype),
        "pytorch_half_pixel": centred * (outputs > 1),
        "align_corners": x * (inputs - 1) / max(outputs - 1, 1),
        "asymmetric": x / scale,
        "tf_half_pixel_for_nn": (x + 0.5) / scale,
    }[mode]


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resized(operator: Operator) -> None:
    source, result, old = operator.operand(0), operator.result, operator.opset < 11
    mode = operator.get("coordinate_transformation_mode", "asymmetric" if old else "half_pixel")
    method, policy = operator.get("mode", "nearest"), operator.get("keep_aspect_ratio_policy")
    is_plain = policy in (None, "stretch") and not operator.get("antialias")
    if method == "cubic" or mode == "tf_crop_and_resize" or not is_plain:
        raise operator.node.refusal(
            "it must be nearest or linear, with no crop, antialiasing or kept aspect ratio"
        )
    if source.shape == result.shape:  # ONNX Runtime then ignores the scales
        return operator.emit(ops.Reshape())
    scales = [after / before for before, after in zip(source.shape, result.shape, strict=True)]
    given = operator.get("scales", [], or_operand=1 if old else 2)
    for axis, scale in zip(operator.get("axes", range(len(given))), given, strict=False):
        scales[axis] = scale
    axes = zip(source.shape, result.shape, scales, strict=True)
    places = [_places(mode, *axis) for axis in axes]
    if method != "nearest":
        return operator.emit(ops.ResizeBilinear(tuple(tuple(axis.tolist()) for axis in places)))
    rule = operator.get("nearest_mode", "round_prefer_floor")
    rules = [("ceil" if scale < 1 else "floor") if old else rule for scale in scales]
    whole = [_ROUNDINGS[name](axis) for name, axis in zip(rules, places, strict=True)]
    resize.nearest(operator.builder, source, result, whole)


def batch_normalization(operator: Operator) -> None:
    """Emits a multiply and an add, which a later pass folds into the product before them."""
    source, *statistics = operator.given
    trains = operator.get("training_mode") or any(operator.node.outputs[1:])
    if trains or any(tensor.data is None for tensor in statistics):
        raise operator.node.refusal("its statistics must be constants; export it for inference")
    shape = statistics[0].shape  # before opset 9 they may be for each place, and not each channel
    shape += (1,) * (len(source.shape) - 1 - len(shape))
    scale, offset, mean, variance = (np.asarray(t.data, float).reshape(shape) for t in statistics)
    with np.errstate(all="ignore"):
        gain = scale / np.sqrt(variance + operator.get("epsilon", 1e-5))
        scaled = operator.apply(ops.Mul(), source, operator.constant("gain", gain))
        operator.emit(ops.Add(), [scaled, operator.constant("offset", offset - mean * gain)])


def layer_normalization(operator: Operator) -> None:
    (source, gain, *offset), apply = operator.given, operator.apply
    average = ops.Mean(tuple(range(len(source.shape))[operator.get("axis", -1) :]))
    centred = apply(ops.Sub(), source, mean := apply(average, source))
    variance = apply(average, apply(ops.Square(), centred))
    scale = apply(ops.Rsqrt(), apply(ops.Add(), variance, operator.get("epsilon", 1e-5)))
    for name, tensor in zip(operator.node.outputs[1:], (mean, scale), strict=False):
        if name:
            operator.builder.emit(ops.Reshape(), [tensor], Tensor(name, tensor.shape, tensor.dtype))
    normal = apply(ops.Mul(), apply(ops.Mul(), centred, scale), gain)
    operator.emit(ops.Add() if offset else ops.Reshape(), [normal, *offset])


def softmax(operator: Operator) -> None:
    """Translates Softmax and LogSoftmax.

    Before opset 13, they work on all the axes from `axis` on, as one.
    """
    source, old = operator.operand(0), operator.opset < 13
    kind = ops.Softmax if operator.kind == "Softmax" else ops.LogSoftmax
    axis = range(len(source.shape))[operator.get("axis", 1 if old else -1)]
    if not old or math.prod(source.shape[axis + 1 :]) == 1:
        return operator.emit(kind(axis))
    rows = operator.builder.reshaped(source, (*source.shape[:axis], math.prod(source.shape[axis:])))
    flat = operator.builder.emit(kind(), [rows], operator.builder.like(rows, kind.name))
    operator.emit(ops.Reshape(), [flat])
