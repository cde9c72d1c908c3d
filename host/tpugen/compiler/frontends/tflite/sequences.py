"""Translates TFLite's operators for streams and sequences: variables, loops, LSTM and SVDF."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import tflite

from tpugen.compiler.frontends.recurrent import MAX_STEPS, Layer, Weights
from tpugen.compiler.frontends.tflite.node import Operator, Rule, activation_of
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Quantization, Tensor
from tpugen.compiler.graph.quantization import along_axis, steps_of, to_real
from tpugen.compiler.graph.rewrites.wide import Steps

# Where an LSTM has its operands, with a gate's beside the other three.
_OF_INPUT, _OF_HIDDEN, _BIASES, _STATE = range(1, 5), range(5, 9), range(12, 16), range(18, 20)


def _handle(operator: Operator) -> None:
    options = operator.options("VarHandle")
    container, name = (
        (text or b"").decode(errors="replace")
        for text in (options.Container(), options.SharedName())
    )
    operator.variables.handles[operator.result.name] = container, name
    operator.builder.tensors[operator.result.name] = operator.result


def _key(operator: Operator) -> tuple[str, str]:
    if operator.source.name not in operator.variables.handles:
        raise operator.node.refusal("its first operand must come from a VAR_HANDLE")
    return operator.variables.handles[operator.source.name]


def _read(operator: Operator) -> None:
    key, result = _key(operator), operator.result
    like = dataclasses.replace(result, name=operator.builder.fresh(key[1] or "variable"))
    if (value := operator.variables.read(key, like)).dtype != result.dtype:
        raise operator.node.refusal(f"its variable is {value.dtype}, not {result.dtype}")
    operator.emit(ops.Reshape(), [value], value.shape)


def _call_once(operator: Operator) -> None:
    operator.variables.require_untouched()
    operator.call(operator.options("CallOnce").InitSubgraphIndex(), [])
    operator.variables.settle()


def _while(operator: Operator) -> None:
    """Unrolls a WHILE loop.

    Each turn has its own operators, so the number of turns must follow from constants.
    """
    options, values = operator.options("While"), operator.operands
    for _ in range(MAX_STEPS + 1):
        (goes_on,) = operator.call(options.CondSubgraphIndex(), values)
        if goes_on.data is None:
            raise operator.node.refusal("its count of turns must not depend on the model's inputs")
        if not goes_on.data.item():
            break
        values = operator.call(options.BodySubgraphIndex(), values)
    else:
        raise operator.node.refusal(f"it takes more than {MAX_STEPS:,} turns")
    for value, result in zip(values, operator.results, strict=True):
        if value.dtype == "resource":
            operator.variables.handles[result.name] = operator.variables.handles[value.name]
            operator.builder.tensors[result.name] = result
        else:
            operator.emit(ops.Reshape(), [value], value.shape, result)


def _lstm(operator: Operator) -> None:
    options, builder = operator.options("UnidirectionalSequenceLSTM"), operator.builder
    given = dict(zip(operator.stored.places, operator.operands, strict=True))
    if given.keys() != {0, *_OF_INPUT, *_OF_HIDDEN, *_BIASES, *_STATE}:
        raise operator.node.refusal("it must have four gates, and no peephole, projection or norm")
    if options.FusedActivationFunction() != tflite.ActivationFunctionType.TANH:
        raise operator.node.refusal("its activation must be TANH")
    of_input, of_hidden, bias = (
        _gates(operator, [given[n] for n in own]) for own in (_OF_INPUT, _OF_HIDDEN, _BIASES)
    )
    layer = Layer(builder, operator.result, Weights([of_input, bias], [of_hidden]))
    time_axis = int(not options.TimeMajor())
    sequence = builder.transposed(operator.source, (time_axis, 1 - time_axis, 2))
    shape = sequence.shape[1], of_hidden.shape[1]
    if any(given[n].size != math.prod(shape) for n in _STATE):
        raise operator.node.refusal(f"its state does not suit a batch of {shape[0]}")
    hidden, cell = (builder.reshaped(given[n], shape) for n in _STATE)
    clip = options.CellClip() if options.CellClip() > 0 else math.inf
    if cell.quantization and clip < math.inf:
        scale, _ = steps_of(operator.node, cell)
        clip = clip // scale * scale
    outputs, cell = layer.lstm(sequence, hidden, cell, clip)
    for place, last in zip(_STATE, (outputs[-1], cell), strict=True):
        operator.assign(place, last)
    operator.emit(ops.Reshape(), [layer.stacked(outputs, time_axis)])


def _gates(operator: Operator, parts: Sequence[Tensor]) -> Tensor:
    """Joins the gates' weights or biases into one constant, in which each keeps its own scale."""
    if any(part.data is None or part.dtype != parts[0].dtype for part in parts):
        raise operator.node.refusal(
            "its weights and its biases must be constants, each of one type"
        )
    if operator.result.is_real:
        values = np.concatenate([to_real(part, np.asarray(part.data)) for part in parts])
        return operator.builder.constant(parts[0].name, values)
    scales, zeros = (
        tuple(np.concatenate([np.resize(x, parts[0].shape[0]) for x in own]).tolist())
        for own in zip(*(along_axis(part, 1) for part in parts), strict=True)
    )
    values = np.concatenate([np.asarray(part.data) for part in parts])
    return operator.builder.constant(parts[0].name, values, Quantization(scales, zeros))


def _svdf(operator: Operator) -> None:
    """Translates SVDF, in which each filter keeps its last features and weighs them in time.

    Each unit of the result is the sum of `rank` filters.
    """
    builder, options = operator.builder, operator.options("SVDF")
    source, of_input, in_time, *bias, state = operator.operands
    (filters, memory), batch, rank = in_time.shape, source.shape[0], options.Rank()
    result = operator.shaped((batch, filters // rank))
    if filters % rank or state.size != batch * filters * memory:
        raise operator.node.refusal(f"its state and its rank do not suit {filters} filters")
    feature = builder.like(state, "feature", shape=(batch, filters))
    past = builder.reshaped(state, (batch, filters, memory))
    if result.is_real:
        feature = builder.emit(ops.FullyConnected(), [source, of_input], feature)
    else:
        feature = _feature(operator, feature)
    older = [builder.apply(ops.Slice.cuts(2, [memory - 1], 1)[0], past)] if memory > 1 else []
    newest = builder.reshaped(feature, (batch, filters, 1))
    operator.assign(4, window := builder.apply(ops.Concatenation(2), *older, newest))
    by_unit = (batch, filters // rank, rank * memory)
    if result.is_real:
        weights = builder.constant(in_time.name, to_real(in_time, operator.array(2)))
        terms = builder.reshaped(builder.apply(ops.Mul(), window, weights), by_unit)
        total = builder.apply(ops.Sum((2,)), terms, shape=result.shape)
        kind = ops.Add if bias else ops.Clip
        return operator.emit(kind(activation=activation_of(options)), [total, *bias])
    steps, (_, zero) = Steps(builder, result), steps_of(operator.node, state)
    wide = steps.step(ops.Cast(), builder.relabelled(window, None))
    wide = steps.step(ops.Sub(), wide, steps.constant(zero)) if zero else wide
    terms = steps.step(ops.Mul(), wide, builder.constant(in_time.name, operator.array(2)))
    total = steps.step(ops.Sum((2,)), builder.reshaped(terms, by_unit), shape=result.shape)
    if bias:
        total = steps.step(ops.Add(), total, steps.constant(operator.array(3)))
    steps.rescaled(total, _ratio(operator, state, in_time, result))  # TFLite adds no activation
    return None


def _feature(operator: Operator, feature: Tensor) -> Tensor:
    """Emits the newest feature of a quantised SVDF.

    TFLite Micro clamps the feature, and only then adds the zero point.
    """
    builder, (source, weights, *_) = operator.builder, operator.operands
    centred = builder.like(feature, "centred", quantization=None)
    steps, (_, zero) = Steps(builder, centred), steps_of(operator.node, feature)
    sums = steps.sums(ops.FullyConnected(), source, weights)
    made = steps.rescaled(sums, _ratio(operator, source, weights, feature))
    if zero:
        made = steps.step(ops.Add(), made, steps.constant(zero), dtype=feature.dtype)
    return builder.emit(ops.Reshape(), [made], feature)


def _ratio(operator: Operator, *tensors: Tensor) -> float:
    first, second, result = (np.float32(steps_of(operator.node, t)[0]) for t in tensors)
    return float(first * second / result)


RULES: dict[str, Rule] = {
    "VAR_HANDLE": _handle,
    "READ_VARIABLE": _read,
    "ASSIGN_VARIABLE": lambda o: o.variables.assign(_key(o), o.operands[1]),
    "CALL_ONCE": _call_once,
    "WHILE": _while,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "SVDF": _svdf,
}
EFFECTS = ("ASSIGN_VARIABLE", "CALL_ONCE", "WHILE")  # they matter even if no output needs them
