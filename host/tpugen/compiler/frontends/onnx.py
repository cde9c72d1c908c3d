"""Reads an ONNX model into the graph IR. The `onnx` package infers shapes and folds constants."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Error as ProtobufError
from onnx import helper, numpy_helper
from onnx.checker import ValidationError
from onnx.defs import SchemaError
from onnx.reference import ReferenceEvaluator
from onnx.shape_inference import InferenceError, infer_node_outputs

from tpugen.compiler.builder import Builder
from tpugen.compiler.frontends import onnx_operators, onnx_quantized
from tpugen.compiler.frontends.onnx_node import Operator
from tpugen.compiler.graph import Array, Graph, Node, Quantization, Shapes, Tensor, check_size
from tpugen.compiler.placement import refuse_unsupported
from tpugen.spec.config import unknown_name
from tpugen.spec.errors import InputError

OLDEST_OPSET = 7  # before it, broadcasting had other rules
_RULES = onnx_operators.RULES | onnx_quantized.RULES
_SMALL = 1024  # elements of a constant that may be a shape, which inference needs to see
_UNFOLDED = ("Loop", "Scan", "If")  # they could run for ever


def read_onnx(content: bytes, path: str, shapes: Shapes) -> Graph:
    try:
        model = onnx.load_model_from_string(content)
        onnx.load_external_data_for_model(model, str(Path(path).parent))
        return _Reader(model, path).graph(shapes)
    except InputError:
        raise
    except (OSError, ValidationError) as error:
        raise InputError(f"cannot read the weights that lie beside {path}: {error}") from None
    except (ProtobufError, ValueError, TypeError, LookupError, AttributeError):
        raise InputError(f"{path} is a truncated or damaged ONNX model; get it again") from None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _kind(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type


def _described(node: onnx.NodeProto) -> Node:
    return Node(_kind(node), tuple(node.input), tuple(node.output))


def _type_of(tensor: Tensor) -> onnx.TypeProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_type_proto(kind, tensor.shape)


def _tensor(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Tensor:
    """Every float is float32. Bytes count as they stand until an operator gives them a scale."""
    kind = "float32" if dtype.name in ("float16", "bfloat16", "float64") else dtype.name
    unit = Quantization((1.0,), (0,)) if kind in ("int8", "uint8") else None
    return Tensor(name + "", shape, kind, unit)  # a name that is not UTF-8 arrives as bytes


class _Reader:
    def __init__(self, model: onnx.ModelProto, path: str) -> None:
        self.model = model.graph
        self.opset = {_domain(entry.domain): entry.version for entry in model.opset_import}[""]
        if self.opset < OLDEST_OPSET:
            raise InputError(
                f"{path} has opset {self.opset}; raise it to {OLDEST_OPSET} or more, "
                "with onnx.version_converter"
            )
        self._sizes: dict[str, int] = {}  # of the dimensions that have names
        named = (*self.model.input, *self.model.initializer)
        made = (name for node in self.model.node for name in node.output)
        self.builder = Builder(reserved=[*(value.name for value in named), *made])

    def graph(self, shapes: Shapes) -> Graph:
        tensors = self.builder.tensors
        for stored in self.model.initializer:
            self._constant(stored.name, numpy_helper.to_array(stored))
        given = {value.name: value for value in self.model.input if value.name not in tensors}
        for name, shape in shapes.items():
            if name not in given:
                raise unknown_name("input", name, given)
            self._fix(given[name], shape)
        inputs = list(map(self._input, given.values()))
        nodes = self._needed_nodes()
        refuse_unsupported(map(_described, self._unsupported(nodes)))
        for node in nodes:
            with _described(node).blamed():
                self._node(node)
        return self.builder.graph(inputs, (value.name for value in self.model.output))

    def _constant(self, name: str, data: Array) -> None:
        tensor = _tensor(name, data.shape, data.dtype)
        with np.errstate(all="ignore"):
            self.builder.tensors[name] = dataclasses.replace(tensor, data=data.astype(tensor.dtype))

    def _fix(self, value: onnx.ValueInfoProto, shape: Sequence[int]) -> None:
        """A dimension with a name gets its size in the other inputs too."""
        check_size(value.name, tuple(shape))
        kind = value.type.tensor_type
        if not kind.HasField("shape"):
            kind.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
        own = [
            dimension.dim_value if dimension.dim_value > 0 else "any"
            for dimension in kind.shape.dim
        ]
        if len(own) != len(shape) or any(
            n not in ("any", m) for n, m in zip(own, shape, strict=True)
        ):
            wanted, found = ("x".join(map(str, sizes)) for sizes in (own, shape))
            raise InputError(f"the input {value.name!r} must have shape {wanted}, not {found}")
        for dimension, size in zip(kind.shape.dim, shape, strict=True):
            self._sizes[dimension.dim_param] = size * bool(dimension.dim_param)
            dimension.dim_value = size

    def _input(self, value: onnx.ValueInfoProto) -> str:
        """A first axis of any size is the batch, and is compiled for one sample."""
        kind = value.type.tensor_type
        if kind.elem_type == onnx.TensorProto.STRING:
            raise InputError(f"the input {value.name!r} is text, and a model must take numbers")
        sizes = [max(d.dim_value, 0) or self._sizes.get(d.dim_param, 0) for d in kind.shape.dim]
        if not kind.HasField("shape") or not all(sizes[1:]):
            raise InputError(
                f"the input {value.name!r} has no fixed size beyond its batch axis; give it one, "
                f"as in --shape {value.name}=1x16 (in Python, shapes={{name: (1, 16)}})"
            )
        shape = tuple(size or 1 for size in sizes)
        check_size(value.name, shape)
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        self.builder.tensors[value.name] = _tensor(value.name, shape, dtype)
        return value.name

    def _needed_nodes(self) -> list[onnx.NodeProto]:
        needed, nodes = {value.name for value in self.model.output}, []
        for node in reversed(self.model.node):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(filter(None, node.input))
        return nodes[::-1]

    def _unsupported(self, nodes: list[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        """Any standard operator will do for as long as it sees only constants."""
        constants = {"", *(name for name, t in self.builder.tensors.items() if t.data is not None)}
        for node in nodes:
            if node.op_type == "Shape" or (_folds(node) and constants.issuperset(node.input)):
                constants.update(node.output)
            elif _kind(node) not in _RULES:
                yield node

    def _node(self, node: onnx.NodeProto) -> None:
        tensors, described = self.builder.tensors, _described(node)
        if unknown := set(node.input) - {"", *tensors}:
            raise described.refusal(f"no earlier operator makes its input {min(unknown)!r}")
        if tensors.keys() & set(node.output):
            raise described.refusal("its output has the name of another tensor")
        operands = [tensors[name] if name else None for name in node.input]
        attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        known = all(
            t.data is not None and not (t.is_float and t.quantization) for t in operands if t
        )
        if known and _folds(node) and _kind(node) not in onnx_quantized.RULES:
            self._fold(node, operands)
        else:
            operator = Operator(
                self.builder, described, operands, attributes, self.opset, self._infer
            )
            _RULES[_kind(node)](operator)

    def _fold(self, node: onnx.NodeProto, operands: list[Tensor | None]) -> None:
        if node.op_type != "Constant":
            for result in self._inferred(node, operands):
                check_size(result.name, (math.prod(result.shape) or 1,))
        values = {tensor.name: tensor.data for tensor in operands if tensor}
        # On a node by itself, the evaluator would take the latest opset.
        inputs, outputs = (
            [helper.make_empty_tensor_value_info(n) for n in names if n]
            for names in (values, node.output)
        )
        graph = helper.make_graph([node], "constant", inputs, outputs)
        try:
            with np.errstate(all="ignore"):
                results = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, values)
        except Exception as error:  # the evaluator's errors share no base class
            raise ValueError(error) from None
        for name, data in zip(filter(None, node.output), results, strict=False):
            self._constant(name, np.asarray(data))

    def _infer(self, operator: Operator) -> list[Tensor]:
        inputs = [tensor.name if tensor else "" for tensor in operator.operands]
        node = helper.make_node(operator.node.op, inputs, operator.node.outputs)
        for name, value in operator.attributes.items():
            kind = onnx.AttributeProto.INTS if value == [] else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        return self._inferred(node, operator.operands)

    def _inferred(self, node: onnx.NodeProto, operands: list[Tensor | None]) -> list[Tensor]:
        given = [tensor for tensor in operands if tensor]
        small = {t.name: t.data for t in given if t.data is not None and t.size <= _SMALL}
        try:
            types = infer_node_outputs(
                onnx.defs.get_schema(node.op_type, self.opset),
                node,
                {tensor.name: _type_of(tensor) for tensor in given},
                {name: numpy_helper.from_array(data) for name, data in small.items()},
                opset_imports=[helper.make_opsetid("", self.opset)],
            )
        except (InferenceError, ValidationError, SchemaError, RuntimeError) as error:
            raise ValueError(error) from None
        results = []
        for name in node.output:
            kind = types[name].tensor_type if name in types else None
            if (
                kind
                and kind.HasField("shape")
                and all(d.HasField("dim_value") for d in kind.shape.dim)
            ):
                shape = tuple(dimension.dim_value for dimension in kind.shape.dim)
                results.append(
                    _tensor(name, shape, helper.tensor_dtype_to_np_dtype(kind.elem_type))
                )
            elif not results:
                raise _described(node).refusal("the shape of its output is not known in advance")
        return results


def _folds(node: onnx.NodeProto) -> bool:
    standard = not _domain(node.domain) and onnx.defs.has(node.op_type)
    return standard and node.op_type not in _UNFOLDED and "Random" not in node.op_type
