"""Reads a TensorFlow Lite flatbuffer into the graph IR."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import tflite

from tpugen.compiler.graph import Graph, Node, Quantization, Tensor
from tpugen.spec.errors import InputError


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


_OPERATORS = _names(tflite.BuiltinOperator)
_ACTIVATIONS = _names(tflite.ActivationFunctionType)
_PADDINGS = _names(tflite.Padding)
_TYPES = _names(tflite.TensorType)


def _activation(options: Any) -> dict[str, Any]:
    return {"activation": _ACTIVATIONS[options.FusedActivationFunction()]}


def _window(options: Any) -> dict[str, Any]:
    stride = [options.StrideH(), options.StrideW()]
    return _activation(options) | {"padding": _PADDINGS[options.Padding()], "stride": stride}


def _convolution(options: Any) -> dict[str, Any]:
    return _window(options) | {"dilation": [options.DilationHFactor(), options.DilationWFactor()]}


def _pool(options: Any) -> dict[str, Any]:
    return _window(options) | {"window": [options.FilterHeight(), options.FilterWidth()]}


_ATTRIBUTES: dict[str, tuple[type, Callable[[Any], dict[str, Any]]]] = {
    "CONV_2D": (tflite.Conv2DOptions, _convolution),
    "DEPTHWISE_CONV_2D": (tflite.DepthwiseConv2DOptions, _convolution),
    "FULLY_CONNECTED": (tflite.FullyConnectedOptions, _activation),
    "ADD": (tflite.AddOptions, _activation),
    "AVERAGE_POOL_2D": (tflite.Pool2DOptions, _pool),
    "MAX_POOL_2D": (tflite.Pool2DOptions, _pool),
    "SOFTMAX": (tflite.SoftmaxOptions, lambda options: {"beta": options.Beta()}),
}
_NO_OPTIONS = struct.pack("<HHi", 4, 4, 4)  # a table at offset 4 with every field at its default


def is_tflite(content: bytes) -> bool:
    return content[4:8] == b"TFL3"


def read_tflite(content: bytes, name: str) -> Graph:
    try:
        return _Reader(content).graph()
    except InputError:
        raise
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError):
        # Flatbuffers' Python reader has no verifier, and fails wherever a bad offset leads it.
        raise InputError(f"{name} is a truncated or damaged TFLite model; get it again") from None


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.model = tflite.Model.GetRootAs(content)
        self.subgraph = self.model.Subgraphs(0)
        self.names: dict[int, str] = {}
        self.tensors: dict[str, Tensor] = {}

    def graph(self) -> Graph:
        subgraph = self.subgraph
        inputs = self._tensors(subgraph.InputsAsNumpy())
        nodes = tuple(self._node(subgraph.Operators(n)) for n in range(subgraph.OperatorsLength()))
        return Graph(self.tensors, nodes, inputs, self._tensors(subgraph.OutputsAsNumpy()))

    def _node(self, operator: Any) -> Node:
        if operator.OpcodeIndex() >= self.model.OperatorCodesLength():
            raise IndexError
        code = self.model.OperatorCodes(operator.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        op = _OPERATORS.get(number, f"operator {number}")
        if op == "CUSTOM":
            op = f"CUSTOM ({code.CustomCode().decode(errors='replace')})"
        attributes = {}
        if op in _ATTRIBUTES:
            kind, read = _ATTRIBUTES[op]
            options, table = kind(), operator.BuiltinOptions()
            options.Init(*((table.Bytes, table.Pos) if table else (_NO_OPTIONS, 4)))
            attributes = read(options)
        inputs = self._tensors(operator.InputsAsNumpy())
        if op == "RESHAPE":
            inputs = inputs[:1]  # the output's own shape says the rest
        return Node(op, inputs, self._tensors(operator.OutputsAsNumpy()), attributes)

    def _tensors(self, indices: Any) -> tuple[str, ...]:
        """An index of −1 is an optional operand that was left out."""
        return tuple(self._tensor(index) for index in _listed(indices) if index != -1)

    def _tensor(self, index: int) -> str:
        if index in self.names:
            return self.names[index]
        if not 0 <= index < self.subgraph.TensorsLength():
            raise IndexError
        tensor = self.subgraph.Tensors(index)
        name = (tensor.Name() or b"tensor").decode(errors="replace")
        while name in self.tensors:
            name = f"{name}#{index}"
        shape, dtype = _listed(tensor.ShapeAsNumpy()), _TYPES[tensor.Type()].lower()
        if tensor.Sparsity():
            dtype = f"sparse {dtype}"
        data = self._data(tensor.Buffer())
        values = None
        if data:  # a type that numpy lacks is refused later, by the operator that uses it
            known = dtype in np.sctypeDict
            values = np.frombuffer(data, dtype).reshape(shape) if known else np.zeros(0)
        self.names[index] = name
        self.tensors[name] = Tensor(name, shape, dtype, _quantization(tensor), values)
        return name

    def _data(self, index: int) -> bytes:
        if index >= self.model.BuffersLength():
            raise IndexError
        buffer = self.model.Buffers(index)
        if buffer.Offset() > 1:  # large models keep their data after the flatbuffer
            return np.frombuffer(self.content, np.uint8, buffer.Size(), buffer.Offset()).tobytes()
        return buffer.DataAsNumpy().tobytes() if buffer.DataLength() else b""


def _quantization(tensor: Any) -> Quantization | None:
    parameters = tensor.Quantization()
    if not parameters or not parameters.ScaleLength():
        return None
    zero_points = _listed(parameters.ZeroPointAsNumpy()) or (0,)
    return Quantization(_listed(parameters.ScaleAsNumpy()), zero_points)


def _listed(vector: Any) -> tuple[Any, ...]:
    """Flatbuffers gives 0 for a vector that is absent."""
    return () if isinstance(vector, int) else tuple(vector.tolist())
