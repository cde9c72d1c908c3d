"""Presents one TFLite operator to the rule that translates it."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from tpugen.compiler.frontends.tflite.variables import Variables
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Array, Foreign, Node, Refusal, Tensor, check_size
from tpugen.compiler.graph.quantization import Bounds
from tpugen.compiler.graph.rewrites.computed import emit_product
from tpugen.compiler.graph.rewrites.wide import emit_wide, is_wide


def names_of(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


def listed(vector: Any) -> tuple[Any, ...]:
    """Returns a flatbuffer's vector as a tuple. Flatbuffers gives 0 for a vector that is absent."""
    return () if isinstance(vector, int) else tuple(vector.tolist())


def activation_of(options: Any) -> Bounds:
    number = options.FusedActivationFunction()
    name = names_of(tflite.ActivationFunctionType).get(number, f"number {number}")
    if name not in ops.ACTIVATIONS:
        raise Refusal(f"its fused activation is {name}, not {', '.join(ops.ACTIVATIONS)}")
    return ops.ACTIVATIONS[name]


class Stored(Foreign):
    """Holds a TFLite operator as the file has it."""

    options: tuple[bytes, int]  # a flatbuffer, and where in it their table lies
    custom_options: bytes
    places: tuple[int, ...]  # of its operands, among those that it might have had


@dataclass(frozen=True)
class Operator:
    """Gives a rule one TFLite operator, with its tensors and the means to emit its translation.

    `results` give names, types and scales. Their stored shapes may be placeholders.
    """

    builder: Builder
    node: Node
    stored: Stored
    operands: list[Tensor]
    results: list[Tensor]
    variables: Variables
    call: Callable[[int, Sequence[Tensor]], list[Tensor]]  # writes a subgraph out, for its results

    @property
    def kind(self) -> str:
        return self.stored.kind

    @property
    def source(self) -> Tensor:
        return self.operands[0]

    @property
    def result(self) -> Tensor:
        if len(self.results) != 1:
            raise self.node.refusal(f"it has {len(self.results)} outputs, not one")
        return self.results[0]

    def options(self, kind: str) -> Any:
        options = getattr(tflite, f"{kind}Options")()
        options.Init(*self.stored.options)
        return options

    def array(self, position: int) -> Array:
        tensor = self.operands[position]
        if tensor.data is None:
            raise self.node.refusal(f"its operand {tensor.name!r} must be a constant")
        return tensor.data

    def constant(self, position: int) -> list[Any]:
        """Returns a constant operand's values, as a flat list."""
        return self.array(position).ravel().tolist()

    def axis(self, axis: int, rank: int | None = None) -> int:
        """Returns an axis counted from the start. `rank` defaults to that of the first operand."""
        rank = len(self.source.shape) if rank is None else rank
        if not -rank <= axis < rank:
            raise self.node.refusal(f"it names axis {axis} of a tensor of {rank} dimensions")
        return axis % rank

    def image(self, tensor: Tensor) -> tuple[int, ...]:
        if len(tensor.shape) != 4:
            raise self.node.refusal(f"{tensor.name!r} has {len(tensor.shape)} dimensions, not 4")
        return tensor.shape

    def shaped(self, shape: Iterable[int], result: Tensor | None = None) -> Tensor:
        result = dataclasses.replace(result or self.result, shape=tuple(map(int, shape)), data=None)
        if 0 not in result.shape:
            check_size(result.name, result.shape)
        return result

    def emit(
        self,
        op: ops.Primitive,
        operands: Sequence[Tensor] = (),
        shape: Iterable[int] | None = None,
        result: Tensor | None = None,
    ) -> None:
        """Emits an operator of the IR that makes the result.

        By default it takes all the operands, and the result has the shape that `op` gives.
        """
        operands = operands or self.operands
        result = self.shaped(op.shape(*operands) if shape is None else shape, result)
        if not result.size:  # such as none of a shape's sizes
            self.give(np.zeros(result.shape), result)
        elif is_wide(operands[0], result) and not result.is_real:
            emit_wide(self.builder, op, operands, result)
        elif isinstance(op, ops.Product):
            emit_product(self.builder, op, operands, result)
        else:
            self.builder.emit(op, operands, result)

    def give(self, values: Any, result: Tensor | None = None) -> None:
        """Makes a result a constant, when the compiler already knows its values."""
        result = self.shaped(np.shape(values), result)
        ops.require_host_size(self.node, result.shape)
        data = np.asarray(values).astype(result.dtype)
        self.builder.tensors[result.name] = dataclasses.replace(result, data=data)

    def assign(self, place: int, value: Tensor) -> None:
        """Assigns a value to the variable tensor that is the operator's input at `place`."""
        self.variables.assign(self.node.inputs[self.stored.places.index(place)], value)

    def as_result(self, tensor: Tensor) -> Tensor:
        """Returns the tensor's bytes under the result's scale.

        Some of TFLite's kernels look at just one of the two scales.
        """
        return self.builder.relabelled(tensor, self.result.quantization)


Rule = Callable[[Operator], None]
