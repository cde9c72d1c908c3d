"""Writes a graph as a TFLite file, so that a model can be made without TensorFlow.

A size of −1 is one that the model leaves open. Attributes are TFLite's options, by their names.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

from tpugen.compiler.graph.ir import Tensor

# Any other operator with attributes has options that are named after it.
_OPTIONS = {
    "BATCH_MATMUL": "BatchMatMulOptions",
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "ReducerOptions"),
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "SVDF": "SVDFOptions",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
}
_PAIRS = {
    "stride": ("StrideH", "StrideW"),
    "dilation": ("DilationHFactor", "DilationWFactor"),
    "window": ("FilterHeight", "FilterWidth"),
}


@dataclass(frozen=True)
class Node:
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Graph:
    """Of TFLite's own operators. An operand that is left out has an empty name."""

    tensors: Mapping[str, Tensor]
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    variables: tuple[str, ...] = ()


def write_tflite(graph: Graph, *, old_codes: bool = True) -> bytes:
    """With `old_codes`, each operator's number is also in the one-byte field that came first."""
    return _Writer(graph).model(old_codes)


def _camel(name: str) -> str:
    return name.title().replace("_", "")


def _stored(tensor: Tensor) -> Any:
    """The data of an int4 tensor is int8, and is stored two values a byte."""
    if tensor.dtype != "int4" or tensor.data is None:
        return tensor.data
    low, high = np.append(tensor.data, [0] * (tensor.size % 2)).astype(np.int8).reshape(-1, 2).T
    return low & 15 | high << 4


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.builder = graph, flatbuffers.Builder()
        self.names, self.ops = list(graph.tensors), sorted({node.op for node in graph.nodes})

    def model(self, old_codes: bool) -> bytes:
        graph = self.graph
        subgraph = self._table(
            "SubGraph",
            Tensors=self._tables([self._tensor(tensor) for tensor in graph.tensors.values()]),
            Operators=self._tables([self._operator(node) for node in graph.nodes]),
            Inputs=self._indices(graph.inputs),
            Outputs=self._indices(graph.outputs),
        )
        codes = [self._code(op, old_codes) for op in self.ops]
        buffers = [self._buffer(None), *(self._buffer(_stored(t)) for t in graph.tensors.values())]
        model = self._table(
            "Model",
            Version=3,
            OperatorCodes=self._tables(codes),
            Subgraphs=self._tables([subgraph]),
            Buffers=self._tables(buffers),
        )
        self.builder.Finish(model, file_identifier=b"TFL3")
        return bytes(self.builder.Output())

    def _code(self, op: str, old_codes: bool) -> int:
        fields = {} if op.isupper() else {"CustomCode": self.builder.CreateString(op)}
        number = getattr(tflite.BuiltinOperator, "CUSTOM" if fields else op)
        fields["DeprecatedBuiltinCode"] = min(number, 127) if old_codes else 0
        version = 2 if op == "BROADCAST_TO" else 1  # its first was withdrawn
        return self._table("OperatorCode", BuiltinCode=number, Version=version, **fields)

    def _tensor(self, tensor: Tensor) -> int:
        fields = {}
        if -1 in tensor.shape:
            fields["ShapeSignature"] = self._vector(tensor.shape, np.int32)
        if tensor.quantization:
            scales = tensor.quantization.scales
            by_channel = len(scales) > 1 and tensor.shape[0] != len(scales)
            fields["Quantization"] = self._table(
                "QuantizationParameters",
                Scale=self._vector(scales, np.float32),
                ZeroPoint=self._vector(tensor.quantization.zero_points, np.int64),
                QuantizedDimension=len(tensor.shape) - 1 if by_channel else 0,
            )
        return self._table(
            "Tensor",
            Name=self.builder.CreateString(tensor.name),
            Shape=self._vector(np.abs(tensor.shape), np.int32),
            Type=getattr(tflite.TensorType, tensor.dtype.upper()),
            IsVariable=tensor.name in self.graph.variables,
            Buffer=self.names.index(tensor.name) + 1,
            **fields,
        )

    def _operator(self, node: Node) -> int:
        fields = {}
        if not node.op.isupper():
            fields["CustomOptions"] = self._vector(flexbuffers.Dumps(node.attributes), np.uint8)
        elif node.attributes:
            kind = _OPTIONS.get(node.op, f"{_camel(node.op)}Options")
            fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, kind)
            fields["BuiltinOptions"] = self._table(kind, **self._options(node))
        return self._table(
            "Operator",
            OpcodeIndex=self.ops.index(node.op),
            Inputs=self._indices(node.inputs),
            Outputs=self._indices(node.outputs),
            **fields,
        )

    def _options(self, node: Node) -> dict[str, Any]:
        options: dict[str, Any] = {}
        for name, value in node.attributes.items():
            if name in _PAIRS:
                options |= zip(_PAIRS[name], value, strict=True)
            elif name == "activation":
                options["FusedActivationFunction"] = getattr(tflite.ActivationFunctionType, value)
            elif name == "padding":
                options["Padding"] = getattr(tflite.Padding, value)
            else:
                is_list = isinstance(value, list)
                options[_camel(name)] = self._vector(value, np.int32) if is_list else value
        if node.op == "DEPTHWISE_CONV_2D":
            source, weights, *_ = (self.graph.tensors[name] for name in node.inputs)
            options["DepthMultiplier"] = weights.shape[3] // source.shape[3]
        return options

    def _buffer(self, data: Any) -> int:
        if data is None:
            return self._table("Buffer")
        self.builder.Prep(16, data.nbytes)
        return self._table("Buffer", Data=self.builder.CreateByteVector(data.tobytes()))

    def _table(self, kind: str, **fields: Any) -> int:
        getattr(tflite, f"{kind}Start")(self.builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(self.builder, value)
        return getattr(tflite, f"{kind}End")(self.builder)

    def _tables(self, offsets: list[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def _vector(self, values: Any, dtype: type) -> int:
        return self.builder.CreateNumpyVector(np.array(values, dtype))

    def _indices(self, names: tuple[str, ...]) -> int:
        return self._vector([self.names.index(name) if name else -1 for name in names], np.int32)
