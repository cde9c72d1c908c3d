"""What the rule for an ONNX operator is given."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpugen.compiler.builder import Builder
from tpugen.compiler.graph import Node, Tensor


@dataclass
class Operator:
    """An operand that was left out is None."""

    builder: Builder
    node: Node
    operands: list[Tensor | None]
    attributes: dict[str, Any]
    opset: int
    infer: Callable[["Operator"], list[Tensor]]

    @functools.cached_property
    def results(self) -> list[Tensor]:
        """Bytes that are only moved keep their scale."""
        first = self.operand(0)
        way = first.quantization if first.is_bytes else None
        return [
            dataclasses.replace(result, quantization=way) if result.dtype == first.dtype else result
            for result in self.infer(self)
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
        """An attribute. Later opsets give many as operands, which must then be constants."""
        tensor = None if or_operand is None else self.optional(or_operand)
        if tensor and tensor.data is None:
            raise self.node.refusal(f"its {name} must be a constant")
        if tensor and tensor.size:
            values = np.ravel(np.asarray(tensor.data)).tolist()
            return values[0] if isinstance(default, float) else values
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def emit(self, op: str, operands: Sequence[Tensor] = (), **attributes: Any) -> None:
        """By default of the first operand."""
        self.builder.emit(op, operands or [self.operand(0)], self.result, **attributes)

    def step(self, op: str, operands: Sequence[Tensor], **attributes: Any) -> Tensor:
        """A tensor on the way to the result, and like it."""
        return self.builder.emit(op, operands, self.builder.like(self.result, op), **attributes)

    def floats(self, role: str, values: Any) -> Tensor:
        return self.builder.constant(f"{self.result.name} ({role})", np.asarray(values, np.float32))
