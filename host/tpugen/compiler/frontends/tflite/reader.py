"""Reads the subgraphs of a TensorFlow Lite flatbuffer."""

import dataclasses
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from tpugen.compiler.frontends.tflite import layout, operators, sequences, shapes
from tpugen.compiler.frontends.tflite.node import Stored, listed, names_of
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import (
    Array,
    Graph,
    Node,
    Quantization,
    Shapes,
    Tensor,
    check_size,
)
from tpugen.spec.config import unknown_name
from tpugen.spec.errors import InputError

RULES = operators.RULES | layout.RULES | shapes.RULES | sequences.RULES
_OPERATORS = names_of(tflite.BuiltinOperator)
# The schema has grown since the `tflite` package was made from it.
_TYPES = names_of(tflite.TensorType) | dict(
    enumerate(("INT2", "UINT4", "FLOAT8_E4M3FN", "FLOAT8_E5M2"), 19)
)
USABLE = (
    *("float32", "float16", "bfloat16", "bool", "int8", "uint8", "int16", "uint16"),
    *("int32", "uint32", "int64", "uint64"),
)
_BUILTIN_CODE = 10  # the field's place in an operator code's table of offsets
_NO_OPTIONS = struct.pack("<HHi", 4, 4, 4)  # a table at offset 4 with every field at its default


class Subgraph:
    """Reads one subgraph as the file has it, with TFLite's own operators.

    `builder` gives the subgraph's tensors their names.
    """

    def __init__(self, content: bytes, number: int, builder: Builder) -> None:
        self.content, self.builder = content, builder
        self.model = tflite.Model.GetRootAs(content)
        if not 0 <= number < self.model.SubgraphsLength():
            raise IndexError
        self.subgraph = self.model.Subgraphs(number)
        self.names: dict[int, str] = {}
        self.variables: set[str] = set()  # tensors that last from run to run
        indices = listed(self.subgraph.InputsAsNumpy())
        self.inputs = {self._name(index): self.subgraph.Tensors(index) for index in indices}

    def has_open_batch(self, shapes: Shapes) -> bool:
        unfixed = (tensor for name, tensor in self.inputs.items() if name not in shapes)
        return any(_signature(tensor)[:1] == (-1,) for tensor in unfixed)

    def given(self, shapes: Shapes, batch: int) -> list[Tensor]:
        """Returns the subgraph's inputs, with their open sizes filled in."""
        if unknown := shapes.keys() - self.inputs.keys():
            raise unknown_name("input", min(unknown), self.inputs)
        tensors = []
        for name, tensor in self.inputs.items():
            check_size(name, shape := _input_shape(name, tensor, shapes.get(name), batch))
            tensors.append(dataclasses.replace(self.builder.tensors[name], shape=shape, data=None))
        return tensors

    def graph(self) -> Graph:
        """Returns the graph, less the operators that neither feed an output nor have an effect."""
        subgraph, outputs = self.subgraph, self._names(self.subgraph.OutputsAsNumpy())
        nodes = [self._node(subgraph.Operators(n)) for n in range(subgraph.OperatorsLength())]
        needed, kept = set(outputs), []
        for node in reversed(nodes):
            has_effect = str(node.op) in sequences.EFFECTS or self.variables.intersection(
                node.inputs
            )
            if has_effect or needed.intersection(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        return Graph(self.builder.tensors, tuple(kept[::-1]), tuple(self.inputs), outputs)

    def _node(self, operator: Any) -> Node:
        if operator.OpcodeIndex() >= self.model.OperatorCodesLength():
            raise IndexError
        table = operator.BuiltinOptions()
        op = Stored(
            _operator_name(self.model.OperatorCodes(operator.OpcodeIndex())),
            (table.Bytes, table.Pos) if table else (_NO_OPTIONS, 4),
            _bytes(operator.CustomOptionsAsNumpy()),
            tuple(n for n, index in enumerate(listed(operator.InputsAsNumpy())) if index != -1),
        )
        inputs, outputs = map(self._names, (operator.InputsAsNumpy(), operator.OutputsAsNumpy()))
        return Node(op, inputs, outputs)

    def _names(self, indices: Any) -> tuple[str, ...]:
        """Returns the names of the tensors at some indices.

        An index of −1 is an optional operand that was left out, and is skipped.
        """
        return tuple(self._name(index) for index in listed(indices) if index != -1)

    def _name(self, index: int) -> str:
        if index in self.names:
            return self.names[index]
        if not 0 <= index < self.subgraph.TensorsLength():
            raise IndexError
        tensor = self.subgraph.Tensors(index)
        name = self.builder.fresh((tensor.Name() or b"tensor").decode(errors="replace"))
        shape, dtype, values = listed(tensor.ShapeAsNumpy()), _type_name(tensor), None
        if data := self._data(tensor.Buffer()):
            if dtype == "int4":
                dtype, values = "int8", nibbles(data)[: math.prod(shape)].reshape(shape)
            elif dtype in USABLE:
                values = np.frombuffer(data, dtype).reshape(shape)
            else:  # it is refused by the operator that uses it
                values = np.zeros(0)
        elif 0 in shape:
            values = np.zeros(shape, dtype if dtype in USABLE else None)
        quantization = None if "float" in dtype else _quantization(tensor)
        self.names[index] = name
        self.variables.update([name] * tensor.IsVariable())
        self.builder.tensors[name] = Tensor(name, shape, dtype, quantization, values)
        return name

    def _data(self, index: int) -> bytes:
        if index >= self.model.BuffersLength():
            raise IndexError
        buffer = self.model.Buffers(index)
        if buffer.Offset() > 1:  # large models keep their data after the flatbuffer
            return np.frombuffer(self.content, np.uint8, buffer.Size(), buffer.Offset()).tobytes()
        return _bytes(buffer.DataAsNumpy())


def _operator_name(code: Any) -> str:
    """Returns the name of the operator that an operator code stands for.

    A file may fill in either of two fields. The `tflite` package's accessor hides the newer field
    when it is below 127.
    """
    newer = code._tab.GetSlot(_BUILTIN_CODE, 0, Int32Flags)
    number = max(newer, code.DeprecatedBuiltinCode())
    if number != tflite.BuiltinOperator.CUSTOM:
        return _OPERATORS.get(number, f"operator {number}")
    name = code.CustomCode().decode(errors="replace")
    return name if name in RULES and not name.isupper() else f"CUSTOM ({name})"


def _signature(tensor: Any) -> tuple[int, ...]:
    """Returns a tensor's shape, with −1 for each size that is open."""
    return listed(tensor.ShapeSignatureAsNumpy()) or listed(tensor.ShapeAsNumpy())


def _input_shape(
    name: str, tensor: Any, asked: Sequence[int] | None, batch: int
) -> tuple[int, ...]:
    """Returns an input's shape, which is `asked` if that is given and fits.

    Otherwise, open sizes beyond the batch have their stored values.
    """
    signature, stored = _signature(tensor), listed(tensor.ShapeAsNumpy())
    if asked is None:
        return (batch, *stored[1:]) if signature[:1] == (-1,) else stored
    pairs = zip(signature, asked, strict=False)
    if len(asked) != len(signature) or any(size not in (-1, given) for size, given in pairs):
        wanted = "x".join("any" if size == -1 else str(size) for size in signature)
        given = "x".join(map(str, asked))
        raise InputError(f"the input {name!r} must have shape {wanted}, not {given}")
    return tuple(asked)


def _type_name(tensor: Any) -> str:
    """Returns the name of a tensor's type, with how it is stored if that is not the plain way."""
    name = _TYPES.get(tensor.Type(), f"of type {tensor.Type()}").lower()
    if tensor.Quantization() and tensor.Quantization().DetailsType():
        return f"{name} with scales by block or on several axes"
    return f"sparse {name}" if tensor.Sparsity() else name


def nibbles(data: bytes) -> Array:
    """Unpacks two signed four-bit values from each byte, the low one first."""
    pairs = np.frombuffer(data, np.int8)
    return np.stack([pairs << 4 >> 4, pairs >> 4], -1).ravel()


def _quantization(tensor: Any) -> Quantization | None:
    parameters = tensor.Quantization()
    if not parameters or not parameters.ScaleLength():
        return None
    zero_points = listed(parameters.ZeroPointAsNumpy()) or (0,)
    scales = listed(parameters.ScaleAsNumpy())
    return Quantization(scales, zero_points, parameters.QuantizedDimension() * (len(scales) > 1))


def _bytes(vector: Any) -> bytes:
    return b"" if isinstance(vector, int) else vector.tobytes()
