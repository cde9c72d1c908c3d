"""Translates ONNX's quantised operators.

In ONNX each operator gives its operands' scales, whereas in the IR a tensor carries its own.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tpugen.compiler.frontends.onnx import layers, operators
from tpugen.compiler.frontends.onnx.casts import SHORT_INTEGERS, range_of, saturated
from tpugen.compiler.frontends.onnx.node import Operator, Rule
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Foreign, Node, Quantization, Tensor
from tpugen.compiler.graph.rewrites.computed import Given, emit_product

_SCALED_TYPES = ("int8", "uint8", "int16", "uint16", "int32")  # those that the IR gives scales


def _way(scale: Tensor | None, zero: Tensor | None, axis: int = 0) -> Quantization:
    """Returns the quantisation that a scale and a zero point describe.

    A computed scale gets the stand-in 1, and a computed zero point gets the middle of its type.
    """

    def values(tensor: Tensor | None, default: float) -> tuple[Any, ...]:
        if tensor is None or tensor.data is None:
            return (default,)
        return tuple(tensor.data.ravel().tolist())

    scales, zeros = values(scale, 1.0), values(zero, 128 if zero and zero.dtype == "uint8" else 0)
    return Quantization(scales, zeros, axis * (len(scales + zeros) > 2))


def _given(*scale_and_zero: Tensor | None) -> Given:
    return Given(*(t if t and t.data is None else None for t in scale_and_zero))


def _fixed_way(operator: Operator, position: int, axis: int = 0) -> Quantization:
    scale, zero = operator.operand(position), operator.optional(position + 1)
    if _given(scale, zero) != Given():
        raise operator.node.refusal("its scales and zero points must be constants")
    return _way(scale, zero, axis)


def _is_simple(operator: Operator, dtype: str) -> bool:
    """Returns whether a tensor of the IR can carry the operator's scale.

    If not, the operator is spelt out as arithmetic.
    """
    constant = all(tensor.data is not None for tensor in operator.given[1:])
    return constant and dtype in _SCALED_TYPES and not operator.get("block_size")


def _spread(operator: Operator, position: int) -> Tensor:
    """Returns a scale or a zero point, as floats that broadcast against the first operand."""
    builder, shape = operator.builder, operator.operand(0).shape
    values = operator.cast(operator.operand(position), "float32")
    if values.size == 1:
        return builder.reshaped(values, ())
    axis = range(len(shape))[operator.get("axis", 1)]
    if not (block := min(operator.get("block_size", 0), shape[axis])):
        return builder.reshaped(values, (values.size, *[1] * (len(shape) - 1 - axis)))
    blocks = ops.Repeat(tuple(block if n == axis else 1 for n in range(len(shape))))
    return builder.apply(ops.Slice(tuple(map(slice, shape))), builder.apply(blocks, values))


def _steps(
    operator: Operator, x: Tensor, scale: Tensor, zero: Tensor | float, dtype: str
) -> Tensor:
    """Returns `x` quantised but still in floats, ready to be cast to `dtype`."""
    steps = operator.apply(ops.Div(), x, scale)
    if "float" in dtype:
        return saturated(operator, operator.apply(ops.Add(), steps, zero), dtype)
    whole = operator.apply(ops.Round(), steps)
    return operator.apply(ops.Add(activation=range_of(dtype)), whole, zero)


def _quantize(operator: Operator) -> None:
    source, result = operator.cast(operator.operand(0), "float32"), operator.result
    if _is_simple(operator, result.dtype):
        way = _fixed_way(operator, 1, operator.get("axis", 1))
        operator.results = [dataclasses.replace(result, quantization=way)]
        return operator.emit(ops.Quantize(ties_to_even=True), [source])
    zero = _spread(operator, 2) if operator.optional(2) else 0
    operator.emit(ops.Cast(), [_steps(operator, source, _spread(operator, 1), zero, result.dtype)])


def _dequantize(operator: Operator) -> None:
    source = operator.operand(0)
    if source.dtype in SHORT_INTEGERS:
        source = operator.cast(source, "int8")
    if _is_simple(operator, source.dtype):
        way = _fixed_way(operator, 1, operator.get("axis", 1))
        return operator.emit(ops.Dequantize(), [operator.scaled(source, way)])
    steps = operator.cast(source, "float32")
    if operator.optional(2):
        steps = operator.apply(ops.Sub(), steps, _spread(operator, 2))
    operator.emit(ops.Mul(), [steps, _spread(operator, 1)])


def _quantize_dynamically(operator: Operator) -> None:
    """Translates DynamicQuantizeLinear, which quantises its operand to uint8.

    The range just covers zero and all the values, of every sample in a batch.
    """
    builder, source, apply = operator.builder, operator.operand(0), operator.apply
    every = tuple(range(len(source.shape)))

    def extreme(kind: type[ops.Extreme]) -> Tensor:
        return builder.apply(kind(every, whole_batch=True), source, shape=())

    low = apply(ops.Minimum(), extreme(ops.ReduceMin), 0)
    span = apply(ops.Sub(), apply(ops.Maximum(), extreme(ops.ReduceMax), 0), low)
    is_flat = apply(ops.Equal(), span, 0, dtype="bool")
    names = [name or builder.fresh("unused") for name in operator.node.outputs]
    scales = [is_flat, operator.constant("scale", 1), apply(ops.Div(), span, 255)]
    scale = builder.emit(ops.Select(), scales, Tensor(names[1], (), "float32"))
    offset = _steps(operator, apply(ops.Neg(), low), scale, 0, "uint8")
    zero = builder.emit(ops.Cast(), [offset], Tensor(names[2], (), "uint8"))
    # It gets the zero point that an integer product will ask for, which saves a copy.
    way = _way(None, zero) if source.data is None else None
    result = Tensor(names[0], source.shape, "uint8", way)
    builder.emit(ops.Cast(), [_steps(operator, source, scale, offset, "uint8")], result)


def _product(rule: Any, filter_axis: int) -> Rule:
    """Returns the rule for QLinearConv and ConvInteger, or for QLinearMatMul and MatMulInteger.

    ConvInteger and MatMulInteger have no scales.
    """

    def translate(operator: Operator) -> None:
        at, linear = operator.optional, operator.kind.startswith("QLinear")
        way = _way(at(6), at(7)) if linear else None
        operator.results = [dataclasses.replace(operator.result, quantization=way)]
        ways = [(at(1), at(2)), (at(4), at(5))] if linear else [(None, at(2)), (None, at(3))]
        source = operator.scaled(operator.operand(0), _way(*ways[0]))
        weights = operator.scaled(operator.operand(3 if linear else 1), _way(*ways[1], filter_axis))
        given = [_given(*pair) for pair in (*ways, (at(6), at(7)))]
        emit = functools.partial(emit_product, operator.builder, given=given)
        rule(operator, [source, weights, *filter(None, [at(8)])], emit)

    return translate


def _through_float(op: str, operands: Sequence[int] | None, result: int) -> Rule:
    """Returns the rule for one of ONNX Runtime's own operators: dequantise, `op`, and quantise.

    `operands` has the positions of the operands, each of which is followed by its scale and zero
    point. `result` is the position of the result's scale. If `operands` is None, the operands are
    all that follow the result's scale and zero point.
    """

    def translate(operator: Operator) -> None:
        builder, (name,), reals = operator.builder, operator.node.outputs, []
        if operator.get("channels_last"):
            raise operator.node.refusal("its images must be NCHW")
        for position in operands or range(2, len(operator.operands), 3):
            axis = 0 if operator.get("transB") else 1
            tensor = operator.operand(position)
            tensor = operator.scaled(tensor, _fixed_way(operator, position + 1, axis))
            reals.append(operator.apply(ops.Dequantize(), tensor, dtype="float32"))
        if op == "Gemm" and operator.optional(6):
            steps = np.multiply(_fixed_way(operator, 1).scales, _fixed_way(operator, 4).scales)
            bias = np.array(operator.get("bias", or_operand=6)).reshape(operator.operand(6).shape)
            bias = bias * steps * operator.get("alpha", 1)
            reals.append(builder.constant(f"{name} (bias)", bias.astype(np.float32)))

        quantizes = operator.optional(result) is not None
        node = Node(Foreign(op), (), (builder.fresh(f"{name} (real)") if quantizes else name,))
        attributes = dict(operator.attributes)
        if op == "AveragePool":  # unlike the float one, it counts what `ceil_mode` adds as padding
            attributes["whole_windows"] = 1
        opset, _ = attributes.pop("opset", 17), attributes.pop("channels_last", 0)
        inner = Operator(builder, node, list(reals), attributes, opset)
        operators.RULES[op](inner)
        if quantizes:
            dtype = (operator.optional(result + 1) or operator.operand(0)).dtype
            quantized = Tensor(name, inner.result.shape, dtype, _fixed_way(operator, result))
            real = builder.tensors[node.outputs[0]]
            builder.emit(ops.Quantize(ties_to_even=True), [real], quantized)

    return translate


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
RULES: dict[str, Rule] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_dynamically,
    **dict.fromkeys(("QLinearConv", "ConvInteger"), _product(layers.convolution, 0)),
    **dict.fromkeys(("QLinearMatMul", "MatMulInteger"), _product(layers.matmul, -1)),
    **{f"com.microsoft.QLinear{op}": _through_float(op, [0], 3) for op in _UNARY},
    **{f"com.microsoft.QLinear{op}": _through_float(op, [0, 3], 6) for op in ("Add", "Mul")},
    "com.microsoft.QLinearConcat": _through_float("Concat", None, 0),
    "com.microsoft.QGemm": _through_float("Gemm", [0, 3], 7),
}
