"""Defines loops and branches.

A subgraph's outputs may be its own inputs, constants, or repeats of other outputs.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from tpugen.compiler.graph.ir import Array, Graph, Operator, Refusal, Tensor

Run = Callable[[Graph, Sequence[Array]], list[Array]]  # a graph's outputs, from its inputs
_Type = tuple[tuple[int, ...], str]


def _types(tensors: Sequence[Tensor]) -> list[_Type]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def _require_signature(graph: Graph, inputs: list[_Type], outputs: list[_Type]) -> None:
    own = [_types([graph.tensors[name] for name in ends]) for ends in (graph.inputs, graph.outputs)]
    if own != [inputs, outputs]:
        raise Refusal("a subgraph's inputs and outputs do not suit its own")


class Control(Operator):
    """A control operator runs subgraphs, and may have several results.

    The subgraphs have tensors of their own.
    """

    # Of a `Run` and its operands. It gives a list of its results.
    compute: ClassVar[Callable[..., list[Array]]]


class Scan(Control, name="SCAN"):
    """Turns (*invariants, *carries, *xs) into (*carries, *ys), by running `body` `length` times.

    The body takes and gives the same tensors, except that it has only one slice of each x and y
    along the first axis.
    """

    body: Graph
    length: int
    invariants: int
    carries: int
    reverse: bool = False

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    def macs(self, operands: Sequence[Tensor], result: Tensor) -> int:
        return self.length * self.body.macs

    def check_signature(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        whole = self.invariants + self.carries
        xs, ys = operands[whole:], results[self.carries :]
        carried = _types(operands[self.invariants : whole])
        if min(self.length - 1, self.invariants) < 0 or len(carried) != self.carries:
            raise Refusal("its counts do not suit its operands")
        if carried != _types(results[: self.carries]):
            raise Refusal("its carries change in shape or type")
        if any(tensor.shape[:1] != (self.length,) for tensor in (*xs, *ys)):
            raise Refusal(f"what it scans must have a first axis of {self.length}")
        taken, given = ([(t.shape[1:], t.dtype) for t in stacks] for stacks in (xs, ys))
        _require_signature(self.body, _types(operands[:whole]) + taken, carried + given)

    def compute(self, run: Run, *operands: Array) -> list[Array]:
        whole, order = self.invariants + self.carries, slice(None, None, -1 if self.reverse else 1)
        invariants, carries = operands[: self.invariants], list(operands[self.invariants : whole])
        slices = []
        for step in range(self.length)[order]:
            xs = (x[step, ...] for x in operands[whole:])
            made = run(self.body, [*invariants, *carries, *xs])
            carries = made[: self.carries]
            slices.append(made[self.carries :])
        return [*carries, *(np.stack(y[order]) for y in zip(*slices, strict=True))]


class While(Control, name="WHILE"):
    """Runs `body` for as long as `condition` holds.

    It takes (*invariants, *carries), and gives the carries. Both subgraphs take all the operands.
    """

    condition: Graph
    body: Graph
    invariants: int

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return self.condition, self.body

    def macs(self, operands: Sequence[Tensor], result: Tensor) -> int:
        """Returns the multiply-accumulates of one turn of the loop."""
        return self.condition.macs + self.body.macs

    def check_signature(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        if self.invariants < 0 or _types(operands[self.invariants :]) != _types(results):
            raise Refusal("its carries change in shape or type")
        _require_signature(self.condition, _types(operands), [((), "bool")])
        _require_signature(self.body, _types(operands), _types(results))

    def compute(self, run: Run, *operands: Array) -> list[Array]:
        values = list(operands)
        while run(self.condition, values)[0]:
            values[self.invariants :] = run(self.body, values)
        return values[self.invariants :]


class Switch(Control, name="SWITCH"):
    """Runs the branch that its first operand, an int32, numbers, on all its other operands."""

    branches: tuple[Graph, ...]

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return self.branches

    def macs(self, operands: Sequence[Tensor], result: Tensor) -> int:
        return max(branch.macs for branch in self.branches)

    def check_signature(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        if not self.branches or _types(operands[:1]) != [((), "int32")]:
            raise Refusal("it must have a branch, and an int32 to choose by")
        for branch in self.branches:
            _require_signature(branch, _types(operands[1:]), _types(results))

    def compute(self, run: Run, index: Array, *arguments: Array) -> list[Array]:
        return run(self.branches[int(index)], arguments)
