"""Lowers scans, loops on a value and branches to loops of the sequencer."""

from collections.abc import Callable, Sequence

from tpugen.compiler.expressions import integers
from tpugen.compiler.expressions.values import word
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Graph, Node, Refusal
from tpugen.compiler.graph.rewrites.bags import fuse_bags
from tpugen.compiler.kernels import Copy, Kernel, Lazy, Loop, View
from tpugen.compiler.kernels.work import LOOP_SCALARS, buffers, scalars_for
from tpugen.compiler.lower import tables
from tpugen.compiler.lower.context import Context
from tpugen.compiler.lower.fusion import fuse


class Control:
    """Lowers one node. Each body gets a context of its own, in which `lower_nodes` works."""

    def __init__(
        self, context: Context, node: Node, lower_nodes: Callable[[Context], None]
    ) -> None:
        self._context, self._op, self._lower_nodes = context, node.op, lower_nodes
        self._operands, self._results = context.graph.operands(node), context.graph.results(node)

    def results(self) -> list[View]:
        match op := self._op:
            case ops.Scan():
                return self._scan(op)
            case ops.While():
                return self._while(op)
        assert isinstance(op, ops.Switch)
        return self._switch(op)

    def _scan(self, op: ops.Scan) -> list[View]:
        """Lowers a scan to a counted loop. In each turn, the DMA moves one slice of each stack."""
        context, whole = self._context, op.invariants + op.carries
        if context.depth >= LOOP_SCALARS:
            raise Refusal(f"scans may be nested at most {LOOP_SCALARS} deep")
        carries = self._carries(op.invariants, whole)
        xs = [context.in_order(context.lazy(t), t.dtype) for t in self._operands[whole:]]
        ys = [View.fresh(t.name, t.dtype, t.shape) for t in self._results[op.carries :]]
        slices = [context.fresh(x.dtype, x.shape[1:]) for x in xs]
        body, made = self._lowered(op.body, 0, [*carries, *slices], counts=True)
        given = [body.in_order(y, s.dtype) for y, s in zip(made[op.carries :], ys, strict=True)]

        stacks = [*xs, *ys]
        sign, first = (-1, op.length - 1) if op.reverse else (1, 0)
        offsets = self._offsets(body, {sign * stack.strides[0] for stack in stacks} - {0})
        copies = []
        for number, (stack, local) in enumerate(zip(stacks, (*slices, *given), strict=True)):
            offset = offsets.get(stride := sign * stack.strides[0])
            stores, stride = number >= len(xs), 0 if offset else stride
            copies.append(Copy(context.name, stack[first,], local, stores, stride, offset))
        body.kernels = [*copies[: len(xs)], *body.kernels, *copies[len(xs) :]]
        body.assign(carries, made[: op.carries])
        for stride, offset in offsets.items():
            body.write(Lazy((), integers.add(Lazy.of(offset).value, stride), "int32"), offset)
        self._add(body.kernels, carries, count=op.length)
        return [*carries, *ys]

    def _offsets(self, body: Context, strides: set[int]) -> dict[int, View]:
        """Returns an int32 to hold the offset of each stride that gets no scalar of its own."""
        spare = LOOP_SCALARS - body.depth - scalars_for(body.kernels)
        zero = Lazy((), word(0), "int32")
        return {s: self._context.stored(zero).views[0] for s in sorted(strides)[spare:]}

    def _while(self, op: ops.While) -> list[View]:
        """Lowers a while loop, whose condition is worked out before it and after each turn."""
        carries, value = self._carries(op.invariants), self._context.fresh("int32", ())

        def test() -> list[Kernel]:
            condition, (holds,) = self._lowered(op.condition, 0, carries)
            condition.write(holds, value)
            return condition.kernels

        self._context.kernels += test()
        body, made = self._lowered(op.body, 0, carries)
        body.assign(carries, made)
        self._add(body.kernels + test(), [*carries, value], value=value)
        return carries

    def _switch(self, op: ops.Switch) -> list[View]:
        """Lowers each branch of a switch to a loop of at most one turn."""
        context = self._context
        index = context.once(context.lazy(self._operands[0]))
        results = [View.fresh(t.name, t.dtype, t.shape) for t in self._results]
        for number, branch in enumerate(op.branches):
            chosen = Lazy((), integers.same(index.value, number), "int32")
            value = context.stored(chosen).views[0]
            body, made = self._lowered(branch, 1, [])
            body.assign(results, made)
            self._add(body.kernels, results, count=1, value=value)
        return results

    def _carries(self, start: int, stop: int | None = None) -> list[View]:
        """Returns new buffers for the values that a loop carries, set to their first values."""
        context, tensors = self._context, self._operands[start:stop]
        return [context.laid_out(context.lazy(t), t.dtype) for t in tensors]

    def _lowered(
        self, graph: Graph, first: int, varying: Sequence[View], *, counts: bool = False
    ) -> tuple[Context, list[Lazy]]:
        """Lowers a body in a new context, and returns that context and the body's outputs.

        The body's inputs are the node's operands from `first` on, and then `varying`.
        """
        context = self._context
        body = Context(fuse_bags(graph), context.config, context.depth + counts)
        fixed = len(graph.inputs) - len(varying)
        for name, tensor in zip(graph.inputs[:fixed], self._operands[first:], strict=False):
            if tables.only_gathered(body, graph.tensors[name]):
                body.tables[name] = tables.table_of(context, tensor, 0)
            else:
                context.tensors[tensor.name] = context.once(context.lazy(tensor))
                body.tensors[name] = context.tensors[tensor.name]
        body.tensors |= zip(graph.inputs[fixed:], map(Lazy.of, varying), strict=True)
        self._lower_nodes(body)
        body.name = context.name
        return body, [body.lazy(graph.tensors[name]) for name in graph.outputs]

    def _add(
        self,
        body: list[Kernel],
        results: list[View],
        count: int | None = None,
        value: View | None = None,
    ) -> None:
        context = self._context
        kernels = fuse(body, context.config, buffers(results))
        context.add(Loop(name=context.name, body=kernels, count=count, value=value))
