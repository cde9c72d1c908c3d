"""Translates ONNX's LSTM and GRU."""

import numpy as np

from tpugen.compiler.frontends.onnx.node import Operator
from tpugen.compiler.frontends.recurrent import Layer, Weights
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Tensor

_ORDERS = {"LSTM": [0, 2, 3, 1], "GRU": [0, 1, 2]}  # of ONNX's gates, as a `Layer` takes them
_FUNCTIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"]}
_DIRECTIONS = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}


def recurrent(operator: Operator) -> None:
    builder, directions = operator.builder, _DIRECTIONS[operator.get("direction", "forward")]
    by_batch, sequence = operator.get("layout", 0), operator.operand(0)
    sequence = builder.transposed(sequence, (1, 0, 2)) if by_batch else sequence
    _require_plain(operator, len(directions), sequence.shape[0])
    like = Tensor(next(filter(None, operator.node.outputs)), (), sequence.dtype)
    results = []
    for number, step in enumerate(directions):
        layer = Layer(builder, like, _weights(operator, number))
        own = (
            builder.apply(ops.Slice((slice(None, None, step),)), sequence) if step < 0 else sequence
        )
        hidden, cell = (_first_state(operator, n, number, sequence.shape[1]) for n in (5, 6))
        if operator.kind == "LSTM":
            outputs, cell = layer.lstm(own, hidden, cell)
        else:
            outputs = layer.gru(own, hidden, resets_after=bool(operator.get("linear_before_reset")))
        results.append((layer.stacked(outputs[::step], by_batch), outputs[-1], cell))
    axes = (1 + by_batch, by_batch, by_batch)
    for name, parts, axis in zip(
        operator.node.outputs, zip(*results, strict=True), axes, strict=False
    ):
        if name:
            whole = layer.stacked(parts, axis)
            builder.finish(whole, Tensor(name, whole.shape, whole.dtype))


def _require_plain(operator: Operator, directions: int, steps: int) -> None:
    usual = _FUNCTIONS[operator.kind] * directions
    if operator.get("activations", usual) != usual or operator.get("input_forget"):
        raise operator.node.refusal("its activations and its gates must be the default ones")
    if operator.get("clip") is not None or operator.optional(7):
        raise operator.node.refusal("it must have no clip and no peepholes")
    if set(operator.get("sequence_lens", [steps], or_operand=4)) != {steps}:
        raise operator.node.refusal(f"all its sequences must have {steps} steps")
    if not operator.operand(0).is_float:
        raise operator.node.refusal("it must work on floats")


def _weights(operator: Operator, direction: int) -> Weights:
    order, arrays = _ORDERS[operator.kind], []
    for tensor in (operator.operand(1), operator.operand(2), operator.optional(3)):
        if tensor and tensor.data is None:
            raise operator.node.refusal(
                f"its weights must be constants, and {tensor.name!r} is not"
            )
        arrays += [np.asarray(tensor.data)[direction]] if tensor else []
    arrays[2:] = np.split(arrays[2], 2) if arrays[2:] else []
    ordered = (x.reshape(len(order), -1)[order].reshape(x.shape) for x in arrays)
    name = f"weights of {operator.operand(1).name}"
    tensors = [operator.builder.constant(name, x) for x in ordered]
    return Weights(tensors[::2], tensors[1::2])


def _first_state(operator: Operator, position: int, direction: int, batch: int) -> Tensor:
    shape = batch, operator.operand(2).shape[2]
    if (given := operator.optional(position)) is None:
        return operator.builder.constant("first state", np.zeros(shape, np.float32))
    (cut,) = ops.Slice.cuts(operator.get("layout", 0), [1], direction)
    return operator.builder.apply(cut, given, shape=shape)
