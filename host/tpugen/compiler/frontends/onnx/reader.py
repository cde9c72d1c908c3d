"""Reads an ONNX model into the graph IR."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import onnx
from google.protobuf.message import Error as ProtobufError
from onnx import helper

from tpugen.compiler.frontends.onnx import folding, operators, quantized
from tpugen.compiler.frontends.onnx.file import Model, Step, domain_of, load_model
from tpugen.compiler.frontends.onnx.node import Operator, working_type
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.batching import with_batching
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import (
    Array,
    Foreign,
    Graph,
    Node,
    Shapes,
    Tensor,
    check_size,
    refuse_unsupported,
)
from tpugen.spec.errors import InputError

RULES = operators.RULES | quantized.RULES
_OF_TYPE_ALONE = {"Shape": 0, "CastLike": 1}  # the operand whose values do not matter
_OPTIONAL_OUTPUTS = ("Dropout", "MaxPool")  # to leave out all but the first changes nothing


def read_onnx(content: bytes, path: str, shapes: Shapes) -> Graph:
    try:
        model = load_model(content, path, shapes)
        if all(all(tensor.shape) for tensor in model.inputs):
            return _Reader(model).graph(1)
        return with_batching(lambda batch: _Reader(model).graph(batch))
    except InputError:
        raise
    except (ProtobufError, ValueError, TypeError, LookupError, AttributeError):
        raise InputError(f"{path} is a truncated or damaged ONNX model; get it again") from None


def _described(node: onnx.NodeProto) -> Node:
    kind = f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type
    return Node(Foreign(kind), tuple(node.input), tuple(node.output))


class _Reader:
    def __init__(self, model: Model) -> None:
        self.model = model
        made = (name for step in model.steps for name in step.node.output)
        self.builder = Builder(reserved=[*(t.name for t in model.inputs), *model.constants, *made])
        self._needed = set(model.outputs)

    def graph(self, batch: int) -> Graph:
        model = self.model
        for name, data in model.constants.items():
            self._constant(name, data)
        for tensor in model.inputs:
            check_size(tensor.name, shape := tuple(size or batch for size in tensor.shape))
            self._add(tensor.name, shape, np.dtype(tensor.dtype))
        steps = self._needed_steps()
        refuse_unsupported(self._unsupported(steps))
        for step in steps:
            with _described(step.node).blamed():
                self._step(step)
        for name, kind in model.outputs.items():
            self._give_type(name, kind)
        return self.builder.graph((tensor.name for tensor in model.inputs), model.outputs)

    def _add(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype, data: Array | None = None
    ) -> None:
        # A name that is not UTF-8 arrives as bytes, which the sum objects to.
        self.builder.tensors[name] = Tensor(name + "", shape, working_type(dtype), data=data)

    def _constant(self, name: str, data: Array) -> None:
        with np.errstate(all="ignore"):
            data = data.astype(working_type(data.dtype), copy=False)
        self._add(name, data.shape, data.dtype, data)

    def _needed_steps(self) -> list[Step]:
        steps = []
        for step in reversed(self.model.steps):
            if self._needed.intersection(step.node.output):
                steps.append(step)
                self._needed.update(filter(None, step.node.input))
        return steps[::-1]

    def _unsupported(self, steps: list[Step]) -> Iterator[Node]:
        """Yields the nodes that can be neither translated nor worked out in advance.

        Any standard operator will do for as long as it sees only constants.
        """
        constants = {"", *self.model.constants}
        for node in (_described(step.node) for step in steps):
            kind = str(node.op)
            read = (name for n, name in enumerate(node.inputs) if n != _OF_TYPE_ALONE.get(kind))
            if kind not in RULES and not folding.folds(kind):
                yield node
            elif constants.issuperset(read):
                constants.update(node.outputs)
            elif kind not in RULES:
                yield node

    def _step(self, step: Step) -> None:
        tensors, node = self.builder.tensors, _described(step.node)
        kind = str(node.op)
        if unknown := set(node.inputs) - {"", *tensors}:
            raise node.refusal(f"no earlier operator makes its input {min(unknown)!r}")
        if tensors.keys() & set(node.outputs):
            raise node.refusal("its output has the name of another tensor")
        if kind in _OPTIONAL_OUTPUTS and self._needed.isdisjoint(node.outputs[1:]):
            node = dataclasses.replace(node, outputs=node.outputs[:1])
        operands = [tensors[name] if name else None for name in node.inputs]
        attributes = {e.name: helper.get_attribute_value(e) for e in step.node.attribute}
        operator = Operator(self.builder, node, operands, attributes, step.opset)
        if kind in RULES:
            try:
                return RULES[kind](dataclasses.replace(operator))
            except (InputError, ValueError, LookupError):  # some limits do not bind constants
                if not folding.folds(kind) or any(t.data is None for t in operator.given):
                    raise
        for name, data in folding.evaluated(operator).items():
            self._constant(name, data)

    def _give_type(self, name: str, kind: int) -> None:
        """Gives an output that was worked out in float32 the type that the model promises."""
        if (tensor := self.builder.tensors.get(name)) is None:
            return
        if tensor.dtype == "object":
            raise InputError(f"the output {name!r} is text, and a model must give numbers")
        declared = helper.tensor_dtype_to_np_dtype(kind or onnx.TensorProto.FLOAT)
        is_input = any(name == given.name for given in self.model.inputs)
        if declared.name != tensor.dtype == working_type(declared) and not is_input:
            result = Tensor(name, tensor.shape, declared.name)
            wide = self.builder.renamed(tensor, f"{tensor.name} (float32)")
            self.builder.emit(ops.Cast(), [wide], result)
