"""Reads a TensorFlow Lite flatbuffer into the graph IR."""

import struct
from typing import Any

import numpy as np
import tflite

from tpugen.compiler.builder import Builder
from tpugen.compiler.frontends.tflite_operators import Operator, names_of, translate
from tpugen.compiler.graph import Graph, Node, Quantization, Tensor
from tpugen.spec.errors import InputError

_OPERATORS = names_of(tflite.BuiltinOperator)
_TYPES = names_of(tflite.TensorType)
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
        self.builder = Builder()

    def graph(self) -> Graph:
        subgraph = self.subgraph
        inputs, outputs = map(self._tensors, (subgraph.InputsAsNumpy(), subgraph.OutputsAsNumpy()))
        for number in range(subgraph.OperatorsLength()):
            self._operator(subgraph.Operators(number))
        return self.builder.graph((t.name for t in inputs), (t.name for t in outputs))

    def _operator(self, operator: Any) -> None:
        if operator.OpcodeIndex() >= self.model.OperatorCodesLength():
            raise IndexError
        code = self.model.OperatorCodes(operator.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        op = _OPERATORS.get(number, f"operator {number}")
        if op == "CUSTOM":
            op = f"CUSTOM ({code.CustomCode().decode(errors='replace')})"
        operands, results = map(
            self._tensors, (operator.InputsAsNumpy(), operator.OutputsAsNumpy())
        )
        table = operator.BuiltinOptions()
        options = (table.Bytes, table.Pos) if table else (_NO_OPTIONS, 4)
        node = Node(op, tuple(t.name for t in operands), tuple(t.name for t in results))
        with node.blamed():
            translate(Operator(self.builder, node, operands, results, options))

    def _tensors(self, indices: Any) -> list[Tensor]:
        """An index of −1 is an optional operand that was left out."""
        return [self.builder.tensors[self._name(n)] for n in _listed(indices) if n != -1]

    def _name(self, index: int) -> str:
        if index in self.names:
            return self.names[index]
        if not 0 <= index < self.subgraph.TensorsLength():
            raise IndexError
        tensor = self.subgraph.Tensors(index)
        name = self.builder.fresh((tensor.Name() or b"tensor").decode(errors="replace"))
        shape, dtype = _listed(tensor.ShapeAsNumpy()), _TYPES[tensor.Type()].lower()
        if tensor.Sparsity():
            dtype = f"sparse {dtype}"
        data = self._data(tensor.Buffer())
        values = None
        if data:  # a type that numpy lacks is refused later, by the operator that uses it
            known = dtype in np.sctypeDict
            values = np.frombuffer(data, dtype).reshape(shape) if known else np.zeros(0)
        quantization = None if dtype.startswith("float") else _quantization(tensor)
        self.names[index] = name
        self.builder.tensors[name] = Tensor(name, shape, dtype, quantization, values)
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
    scales = _listed(parameters.ScaleAsNumpy())
    return Quantization(scales, zero_points, parameters.QuantizedDimension() * (len(scales) > 1))


def _listed(vector: Any) -> tuple[Any, ...]:
    """Flatbuffers gives 0 for a vector that is absent."""
    return () if isinstance(vector, int) else tuple(vector.tolist())
