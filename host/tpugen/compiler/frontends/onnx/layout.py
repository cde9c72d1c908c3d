"""Translates ONNX's operators that move values and leave them as they are."""

import dataclasses
from typing import get_args

import numpy as np

from tpugen.compiler.frontends.onnx import layers
from tpugen.compiler.frontends.onnx.node import Operator, Rule
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Tensor


def _expand(operator: Operator) -> None:
    source, wanted = operator.operand(0), operator.result.shape
    shape = (1,) * (len(wanted) - len(source.shape)) + source.shape
    counts = [after // before for before, after in zip(shape, wanted, strict=True)]
    operator.emit(ops.Repeat(tuple(counts)), [operator.builder.reshaped(source, shape)])


def _transpose(operator: Operator) -> None:
    backwards = list(reversed(range(len(operator.operand(0).shape))))
    operator.emit(ops.Transpose(tuple(operator.get("perm", backwards))))


def _split(operator: Operator) -> None:
    source = operator.operand(0)
    axis = range(len(source.shape))[operator.get("axis", 0)]
    cuts = ops.Slice.cuts(axis, (result.shape[axis] for result in operator.results))
    for cut, result in zip(cuts, operator.results, strict=True):
        operator.builder.emit(cut, [source], result)


def _slice(operator: Operator) -> None:
    starts, ends = operator.get("starts", or_operand=1), operator.get("ends", or_operand=2)
    axes = operator.get("axes", range(len(starts)), or_operand=3)
    steps, shape = operator.get("steps", [1] * len(starts), or_operand=4), operator.operand(0).shape
    slices = [slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the first element, ONNX takes it, and Python does not.
        slices[axis] = slice(0 if start < -shape[axis] else start, end, step)
    operator.set_result((op := ops.Slice(tuple(slices))).shape(operator.operand(0)))
    operator.emit(op)


def _squeeze(operator: Operator) -> None:
    if "axes" in operator.attributes:  # old opsets infer the shape only from sorted ones
        operator.attributes["axes"] = sorted(operator.attributes["axes"])
    operator.emit(ops.Reshape())


def _gather(operator: Operator) -> None:
    (source, indices), axis = operator.given, operator.get("axis", 0)
    size = source.shape[axis]
    if indices.data is not None and ((indices.data < -size) | (indices.data >= size)).any():
        raise operator.node.refusal(f"an index lies outside an axis of {size}")
    if indices.data is None or indices.size > 1:
        return operator.emit(ops.Gather(axis), [source, indices])
    index = range(size)[indices.data.item()]
    operator.emit(ops.Slice.cuts(axis % len(source.shape), [1], index)[0])


def _pad(operator: Operator) -> None:
    """Translates Pad, whose negative pads crop the tensor."""
    source, pads = operator.operand(0), operator.get("pads", or_operand=1)
    widths = np.zeros((len(source.shape), 2), int)
    widths[operator.get("axes", ..., or_operand=3)] = np.reshape(pads, (2, -1)).T
    operator.set_result(source.shape + widths.sum(axis=1))
    if (crops := np.maximum(-widths, 0)).any():
        source = operator.builder.apply(ops.Slice.cropping(crops), source)
    value = operator.get("value", 0.0, or_operand=2)
    if source.is_bytes and (way := source.quantization):
        value = (value - way.zero_points[0]) * way.scales[0]
    if (mode := operator.get("mode", "constant")) not in get_args(ops.PadMode):
        raise operator.node.refusal(f"it has no mode {mode!r}")
    operator.emit(ops.Pad(ops.margins(widths + crops), mode, value), [source])


def _depth_and_space(operator: Operator) -> None:
    (batch, channels, height, width), side = operator.operand(0).shape, operator.get("blocksize")
    blocks_first = operator.get("mode", "DCR") == "DCR"
    if operator.kind == "SpaceToDepth":
        split = [batch, channels, -1, side, width // side, side]
        order = [0, 3, 5, 1, 2, 4] if blocks_first else [0, 1, 3, 5, 2, 4]
    elif blocks_first:
        split, order = [batch, side, side, -1, height, width], [0, 3, 4, 1, 5, 2]
    else:
        split, order = [batch, -1, side, side, height, width], [0, 1, 4, 2, 5, 3]
    operator.emit(ops.Transpose(tuple(order), tuple(split)))


def _concatenate(operator: Operator) -> None:
    """Translates Concat, which joins bytes as they stand, whatever scales they were given."""
    way = operator.result.quantization
    parts = [operator.scaled(part, way) for part in operator.given if part.size]
    operator.emit(ops.Concatenation(range(len(parts[0].shape))[operator.get("axis")]), parts)


def _dropout(operator: Operator) -> None:
    trains = any(operator.get("training_mode", [], or_operand=2))
    if trains and operator.get("ratio", 0.5, or_operand=1):
        raise operator.node.refusal("it must not train; export it for inference")
    operator.emit(ops.Reshape())
    for name in filter(None, operator.node.outputs[1:]):
        if operator.opset < 12:
            raise operator.node.refusal("its mask has no defined value before opset 12")
        kept = np.ones(operator.result.shape, bool)
        operator.builder.tensors[name] = Tensor(name, kept.shape, "bool", data=kept)


def _shape(operator: Operator) -> None:
    sizes = operator.operand(0).shape[operator.get("start", 0) : operator.get("end")]
    result = dataclasses.replace(operator.result, data=np.array(sizes, np.int64))
    operator.builder.tensors[result.name] = result


RULES: dict[str, Rule] = {
    **dict.fromkeys(
        ("Reshape", "Flatten", "Unsqueeze", "Identity"),
        lambda operator: operator.emit(ops.Reshape()),
    ),
    "Squeeze": _squeeze,
    "Dropout": _dropout,
    "Expand": _expand,
    "Transpose": _transpose,
    "Concat": _concatenate,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Pad": _pad,
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _depth_and_space),
    **dict.fromkeys(("Resize", "Upsample"), layers.resized),
    "Shape": _shape,
}
