"""Writes LSTM and GRU layers out as the products and the pointwise operators of each step."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Quantization, Refusal, Tensor
from tpugen.compiler.graph.rewrites.wide import emit_wide, is_wide

MAX_STEPS = 4096  # each has its own instructions
_SUMS, _GATES = (Quantization((2.0**power,), (0,)) for power in (-12, -15))


@dataclass(frozen=True)
class Weights:
    """Holds the operands of a layer's two products: of its input, and of its hidden state.

    Each field has the weights, as [gates × units, depth], and then any bias.
    """

    of_input: Sequence[Tensor]
    of_hidden: Sequence[Tensor]


class Layer:
    """Emits the steps of a recurrent layer, and names their tensors after `result`.

    A quantised layer works in int16, as TFLite Micro does.
    """

    def __init__(self, builder: Builder, result: Tensor, weights: Weights) -> None:
        self._builder, self._result, self._weights = builder, result, weights

    def lstm(
        self, sequence: Tensor, hidden: Tensor, cell: Tensor, clip: float = math.inf
    ) -> tuple[list[Tensor], Tensor]:
        """Emits an LSTM, and returns each step's output and the last cell state.

        The gates are in the order input, forget, cell and output.
        """
        outputs = []
        for given in self._inputs(sequence):
            sums = self._sum(ops.Add(), given, self._product(hidden, self._weights.of_hidden))
            functions = ops.Logistic(), ops.Logistic(), ops.Tanh(), ops.Logistic()
            lets_in, keeps, new, lets_out = map(self._gate, functions, self._parts(sums, 4))
            kept, added = (self._like(cell, ops.Mul(), *x) for x in ((keeps, cell), (lets_in, new)))
            cell = self._like(cell, ops.Add(activation=(-clip, clip)), kept, added)
            hidden = self._like(hidden, ops.Mul(), self._gate(ops.Tanh(), cell), lets_out)
            outputs.append(hidden)
        return outputs, cell

    def gru(self, sequence: Tensor, hidden: Tensor, *, resets_after: bool) -> list[Tensor]:
        """Emits a GRU of floats, and returns each step's output.

        The gates are in the order update, reset and new.
        """
        outputs, apply, units = [], self._sum, hidden.shape[1]
        first, last = (
            [self._builder.apply(cut, tensor) for tensor in self._weights.of_hidden]
            for cut in ops.Slice.cuts(0, [2 * units, units])
        )
        for given in self._inputs(sequence):
            gates, new = (
                self._builder.apply(c, given) for c in ops.Slice.cuts(1, [2 * units, units])
            )
            update, reset = self._parts(apply(ops.Add(), gates, self._product(hidden, first)), 2)
            # In int8, 1 − keeps would lose all that is near zero.
            keeps, renews, resets = (
                apply(ops.Logistic(), x) for x in (update, apply(ops.Neg(), update), reset)
            )
            if resets_after:
                recalled = apply(ops.Mul(), resets, self._product(hidden, last))
            else:
                recalled = self._product(apply(ops.Mul(), resets, hidden), last)
            new = apply(ops.Tanh(), apply(ops.Add(), new, recalled))
            new = apply(ops.Mul(), renews, new)
            is_blank = hidden.data is not None and not hidden.data.any()  # zeros have no range
            hidden = new if is_blank else apply(ops.Add(), apply(ops.Mul(), keeps, hidden), new)
            outputs.append(hidden)
        return outputs

    def stacked(self, steps: Sequence[Tensor], axis: int) -> Tensor:
        shape = (*steps[0].shape[:axis], 1, *steps[0].shape[axis:])
        parts = [self._builder.reshaped(step, shape) for step in steps]
        return self._builder.apply(ops.Concatenation(axis), *parts)

    def _inputs(self, sequence: Tensor) -> list[Tensor]:
        """Returns what each step of a [time, batch, depth] sequence gives the gates.

        One product serves all the steps.
        """
        steps, batch, _ = sequence.shape
        if steps > MAX_STEPS:
            raise Refusal(f"it has {steps:,} steps; the limit is {MAX_STEPS:,}")
        sums = self._product(sequence, self._weights.of_input)
        return [self._builder.apply(cut, sums) for cut in ops.Slice.cuts(0, [batch] * steps)]

    def _product(self, source: Tensor, weights: Sequence[Tensor]) -> Tensor:
        shape = math.prod(source.shape[:-1]), weights[0].shape[0]
        sums = self._builder.like(self._form(_SUMS), "gates", shape=shape)
        if is_wide(sums):
            return emit_wide(self._builder, ops.FullyConnected(), [source, *weights], sums)
        return self._builder.emit(ops.FullyConnected(), [source, *weights], sums)

    def _parts(self, sums: Tensor, count: int) -> list[Tensor]:
        cuts = ops.Slice.cuts(1, [sums.shape[1] // count] * count)
        return [self._builder.apply(cut, sums) for cut in cuts]

    def _sum(self, op: ops.Pointwise, *operands: Tensor) -> Tensor:
        return self._builder.apply(op, *operands, like=self._form(_SUMS))

    def _gate(self, op: ops.Pointwise, sums: Tensor) -> Tensor:
        return self._builder.apply(op, sums, like=self._form(_GATES))

    def _like(self, state: Tensor, op: ops.Pointwise, *operands: Tensor) -> Tensor:
        like = dataclasses.replace(state, name=self._result.name)
        return self._builder.apply(op, *operands, like=like)

    def _form(self, way: Quantization) -> Tensor:
        result = self._result
        return result if result.is_real else Tensor(result.name, (), "int16", way)
