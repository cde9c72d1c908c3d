"""ONNX's quantised operators. There each gives its operands' scales; in the IR a tensor has one."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tpugen.compiler.frontends import onnx_layers, onnx_operators
from tpugen.compiler.frontends.onnx_node import Operator
from tpugen.compiler.frontends.onnx_operators import Rule
from tpugen.compiler.graph import Node, Quantization, Tensor

_UNIT = Quantization((1.0,), (0,))


def _way(scale: Tensor | None, zero: Tensor | None, axis: int = 0) -> Quantization:
    def values(tensor: Tensor | None, default: float) -> tuple[Any, ...]:
        if tensor is None or tensor.data is None:
            return (default,)
        return tuple(tensor.data.ravel().tolist())

    scales, zeros = values(scale, 1.0), values(zero, 0)
    late = [t.name if t and t.data is None else None for t in (scale, zero)]
    return Quantization(scales, zeros, axis * (len(scales + zeros) > 2), (late[0], late[1]))


def _fixed_way(operator: Operator, scale: int, axis: int = 0) -> Quantization:
    way = _way(operator.operand(scale), operator.optional(scale + 1), axis)
    if any(way.given_by) or operator.get("block_size"):
        raise operator.node.refusal("its scale and zero point must be constants, and not in blocks")
    return way


def _scaled(operator: Operator, tensor: Tensor, way: Quantization) -> Tensor:
    """The same bytes, with this scale."""
    builder = operator.builder
    if tensor.quantization == way:
        return tensor
    if tensor.data is not None:
        return builder.constant(tensor.name, tensor.data, way)
    touched = any(tensor.name in (*node.inputs, *node.outputs) for node in builder.nodes)
    if builder.tensors[tensor.name].quantization == _UNIT and not touched:  # an input of the model
        builder.tensors[tensor.name] = dataclasses.replace(tensor, quantization=way)
        return builder.tensors[tensor.name]
    return builder.emit("RESHAPE", [tensor], builder.like(tensor, "scaled", quantization=way))


def _quantize(operator: Operator) -> None:
    way = _fixed_way(operator, 1, operator.get("axis", 1))
    result = dataclasses.replace(operator.result, quantization=way)
    operator.builder.emit("QUANTIZE", [operator.operand(0)], result, ties_to_even=True)


def _dequantize(operator: Operator) -> None:
    way = _fixed_way(operator, 1, operator.get("axis", 1))
    operator.emit("DEQUANTIZE", [_scaled(operator, operator.operand(0), way)])


def _product(rule: Any, filter_axis: int) -> Rule:
    """QLinearConv and QLinearMatMul, or ConvInteger and MatMulInteger, which have no scales."""

    def translate(operator: Operator) -> None:
        at, linear = operator.optional, operator.node.op.startswith("QLinear")
        way = _way(at(6), at(7)) if linear else None
        operator.results = [dataclasses.replace(operator.result, quantization=way)]
        ways = [(at(1), at(2)), (at(4), at(5))] if linear else [(None, at(2)), (None, at(3))]
        source = _scaled(operator, operator.operand(0), _way(*ways[0]))
        weights = _scaled(
            operator, operator.operand(3 if linear else 1), _way(*ways[1], filter_axis)
        )
        rule(operator, [source, weights, *filter(None, [at(8)])])

    return translate


def _through_float(op: str, operands: Sequence[int] | None, result: int) -> Rule:
    """ONNX Runtime's own operators: `op` between a dequantisation and a quantisation.

    The numbers are the positions of the operands, each followed by its scale and zero point, and
    of the result's scale. With no `operands`, they are all that follow the result's.
    """

    def translate(operator: Operator) -> None:
        builder, (name,), reals = operator.builder, operator.node.outputs, []
        if operator.get("channels_last"):
            raise operator.node.refusal("its images must be NCHW")
        for position in operands or range(2, len(operator.operands), 3):
            axis = 0 if operator.get("transB") else 1
            tensor = operator.operand(position)
            tensor = _scaled(operator, tensor, _fixed_way(operator, position + 1, axis))
            real = builder.like(tensor, "real", dtype="float32", quantization=None)
            reals.append(builder.emit("DEQUANTIZE", [tensor], real))
        if op == "Gemm" and operator.optional(6):
            steps = np.multiply(_fixed_way(operator, 1).scales, _fixed_way(operator, 4).scales)
            bias = np.array(operator.get("bias", or_operand=6)).reshape(operator.operand(6).shape)
            bias = bias * steps * operator.get("alpha", 1)
            reals.append(builder.constant(f"{name} (bias)", bias.astype(np.float32)))

        quantizes = operator.optional(result) is not None
        node = Node(op, (), (builder.fresh(f"{name} (real)") if quantizes else name,))
        attributes = dict(operator.attributes)
        opset, _ = attributes.pop("opset", 17), attributes.pop("channels_last", 0)
        inner = Operator(builder, node, list(reals), attributes, opset, operator.infer)
        onnx_operators.RULES[op](inner)
        if quantizes:
            dtype = (operator.optional(result + 1) or operator.operand(0)).dtype
            quantized = Tensor(name, inner.result.shape, dtype, _fixed_way(operator, result))
            builder.emit(
                "QUANTIZE", [builder.tensors[node.outputs[0]]], quantized, ties_to_even=True
            )

    return translate


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
RULES: dict[str, Rule] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    **dict.fromkeys(("QLinearConv", "ConvInteger"), _product(onnx_layers.convolution, 0)),
    **dict.fromkeys(("QLinearMatMul", "MatMulInteger"), _product(onnx_layers.matmul, -1)),
    **{f"com.microsoft.QLinear{op}": _through_float(op, [0], 3) for op in _UNARY},
    **{f"com.microsoft.QLinear{op}": _through_float(op, [0, 3], 6) for op in ("Add", "Mul")},
    "com.microsoft.QLinearConcat": _through_float("Concat", None, 0),
    "com.microsoft.QGemm": _through_float("Gemm", [0, 3], 7),
}
