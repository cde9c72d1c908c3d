"""Defines what the rule for an ONNX operator is given.

The `onnx` package infers the shapes of the operator's results.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.checker import ValidationError
from onnx.defs import SchemaError
from onnx.shape_inference import InferenceError, infer_node_outputs

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Node, Quantization, Tensor

UNIT = Quantization((1.0,), (0,))
_SMALL = 1024  # elements of a constant that may be a shape, which inference needs to see


def working_type(dtype: np.dtype) -> str:
    return "float32" if dtype.name in ("float16", "bfloat16", "float64") else dtype.name


@dataclass
class Operator:
    """Presents one ONNX node to the rule that translates it. An omitted operand is None."""

    builder: Builder
    node: Node
    operands: list[Tensor | None]
    attributes: dict[str, Any]
    opset: int

    @property
    def kind(self) -> str:
        return str(self.node.op)

    @functools.cached_property
    def results(self) -> list[Tensor]:
        """Returns the results, with inferred shapes. Bytes that are only moved keep their scale."""
        first = self.operand(0)
        way = first.quantization if first.is_bytes else None
        return [
            dataclasses.replace(result, quantization=way) if result.dtype == first.dtype else result
            for result in self._inferred()
        ]

    @property
    def result(self) -> Tensor:
        return self.results[0]

    @property
    def given(self) -> list[Tensor]:
        return [tensor for tensor in self.operands if tensor]

    def optional(self, position: int) -> Tensor | None:
        return self.operands[position] if position < len(self.operands) else None

    def operand(self, position: int) -> Tensor:
        if (tensor := self.optional(position)) is None:
            raise self.node.refusal(f"it lacks input {position}")
        return tensor

    def get(self, name: str, default: Any = None, *, or_operand: int | None = None) -> Any:
        """Returns an attribute, or the operand at `or_operand` if that is there.

        Later opsets give many attributes as operands, which must then be constants.
        """
        tensor = None if or_operand is None else self.optional(or_operand)
        if tensor and tensor.data is None:
            raise self.node.refusal(f"its {name} must be a constant")
        if tensor and tensor.size:
            values = np.ravel(np.asarray(tensor.data)).tolist()
            return values[0] if isinstance(default, float) else values
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def set_result(self, shape: Iterable[int], dtype: str = "") -> None:
        """Sets the result's shape, and perhaps its type, in place of inferring them.

        In some opsets the `onnx` package infers no shape, or one that differs from ONNX Runtime's.
        """
        first = self.operand(0)
        way = first.quantization if first.is_bytes and not dtype else None
        sizes = tuple(map(int, shape))
        self.results = [Tensor(self.node.outputs[0], sizes, dtype or first.dtype, way)]

    def emit(self, op: ops.Primitive, operands: Sequence[Tensor] = ()) -> None:
        """Emits an operator that makes the result, by default from the first operand."""
        self.builder.emit(op, operands or [self.operand(0)], self.result)

    def apply(self, op: ops.Primitive, *operands: Tensor | float, dtype: str = "") -> Tensor:
        """Emits a step on the way to the result, and returns the tensor that it makes.

        Plain numbers among its operands, and by default that tensor, get the type of its first
        tensor operand.
        """
        first = next(operand for operand in operands if isinstance(operand, Tensor))
        tensors = [
            x if isinstance(x, Tensor) else self.constant(op.name, x, first.dtype) for x in operands
        ]
        like = Tensor(self.node.outputs[0], (), dtype or first.dtype)
        return self.builder.apply(op, *tensors, like=like)

    def finish(self, step: Tensor) -> None:
        """Has the last step make the operator's result, in place of the tensor `step`."""
        self.builder.finish(step, self.result)

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        tensor = self.scaled(tensor, None)
        return tensor if tensor.dtype == dtype else self.apply(ops.Cast(), tensor, dtype=dtype)

    def constant(self, role: str, values: Any, dtype: str = "float32") -> Tensor:
        return self.builder.constant(f"{self.node.outputs[0]} ({role})", np.asarray(values, dtype))

    def scaled(self, tensor: Tensor, way: Quantization | None) -> Tensor:
        """Returns a tensor of the same integers, with the given scale or with none."""
        builder = self.builder
        if tensor.quantization == way or tensor.is_real:
            return tensor
        if tensor.data is not None:
            return builder.constant(tensor.name, tensor.data, way)
        touched = any(tensor.name in (*node.inputs, *node.outputs) for node in builder.nodes)
        if way and not builder.tensors[tensor.name].quantization and not touched:  # an input
            builder.tensors[tensor.name] = dataclasses.replace(tensor, quantization=way)
            return builder.tensors[tensor.name]
        return builder.relabelled(tensor, way)

    def proto(self) -> onnx.NodeProto:
        inputs = [tensor.name if tensor else "" for tensor in self.operands]
        node = helper.make_node(self.kind, inputs, self.node.outputs)
        for name, value in self.attributes.items():
            kind = onnx.AttributeProto.INTS if value == [] else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        return node

    def _inferred(self) -> list[Tensor]:
        small = {t.name: t.data for t in self.given if t.data is not None and t.size <= _SMALL}
        try:
            types = infer_node_outputs(
                onnx.defs.get_schema(self.kind, self.opset),
                self.proto(),
                {tensor.name: type_of(tensor) for tensor in self.given},
                {name: numpy_helper.from_array(data) for name, data in small.items()},
                opset_imports=[helper.make_opsetid("", self.opset)],
            )
        except SchemaError:
            raise self.node.refusal(f"opset {self.opset} has no such operator") from None
        except (InferenceError, ValidationError, RuntimeError, ValueError):
            operands = ", ".join(f"{t.dtype}{list(t.shape)}" for t in self.given)
            raise self.node.refusal(
                f"in opset {self.opset} it cannot take {operands} with these attributes"
            ) from None
        results = [_tensor(name, types.get(name)) for name in self.node.outputs if name]
        if results[0] is None:
            raise self.node.refusal("the shape of its output is not known in advance")
        return [result for result in results if result]


Rule = Callable[[Operator], None]


def type_of(tensor: Tensor) -> onnx.TypeProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_type_proto(kind, tensor.shape)


def _tensor(name: str, inferred: onnx.TypeProto | None) -> Tensor | None:
    kind = (inferred or onnx.TypeProto()).tensor_type
    if not kind.HasField("shape") or not all(d.HasField("dim_value") for d in kind.shape.dim):
        return None
    dtype = working_type(helper.tensor_dtype_to_np_dtype(kind.elem_type))
    return Tensor(name, tuple(dimension.dim_value for dimension in kind.shape.dim), dtype)
