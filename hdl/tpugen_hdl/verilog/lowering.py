"""Turns Amaranth's values and statements into `logic` on nets."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from amaranth import Cat, Const, Shape, Signal, Value
from amaranth.hdl import _ast

from tpugen_hdl.verilog import logic
from tpugen_hdl.verilog.logic import TRUE, Node, constant, cut, inverse, node
from tpugen_hdl.verilog.nets import Net, Nets

Patterns = tuple[str, ...] | None  # of which any may match; None always does


@dataclass(frozen=True)
class Assignment:
    net: Net
    start: int
    value: Node


@dataclass(frozen=True)
class Arm:
    condition: Node
    patterns: Patterns
    body: list["Statement"]


@dataclass(frozen=True)
class Choice:
    """The first arm whose patterns match `test` is taken."""

    test: Node
    arms: list[Arm]

    @functools.cached_property
    def is_case(self) -> bool:
        """Its patterns are plain numbers, each used once, and only its last arm takes the rest."""
        groups = [arm.patterns for arm in self.arms]
        patterns = [pattern for group in groups for pattern in group or ()]
        is_plain = all(groups[:-1]) and groups[-1:] != [()] and "-" not in "".join(patterns)
        return is_plain and self.test.width > 1 and 1 < len(patterns) == len(set(patterns))


Statement = Assignment | Choice


def assignments(statements: Iterable[Statement]) -> Iterator[Assignment]:
    for statement in statements:
        if isinstance(statement, Assignment):
            yield statement
        else:
            for arm in statement.arms:
                yield from assignments(arm.body)


def outcome(statements: Iterable[Statement], net: Net, start: int, before: Node) -> Node:
    """Returns what they leave in the bits from `start` that held `before`.

    None sets only some of those.
    """
    for statement in statements:
        if isinstance(statement, Choice):
            after = rest = before
            for arm in reversed(statement.arms):
                taken = outcome(arm.body, net, start, before)
                rest = rest if arm.patterns else taken
                if not (statement.is_case and arm.patterns and taken is rest):
                    after = logic.choose(arm.condition, taken, after)
            before = after
        elif (
            statement.net is net and 0 <= (first := start - statement.start) < statement.value.width
        ):
            before = cut(statement.value, first, first + before.width)
    return before


class Lowering:
    """`read` gathers the nets that the values use, in order."""

    def __init__(self, nets: Nets) -> None:
        self._nets = nets
        self.read: dict[Net, None] = {}

    def statements(self, statements: Iterable[_ast.Statement]) -> list[Statement]:
        lowered: list[Statement] = []
        for each in statements:
            if isinstance(each, _ast.Switch):
                cases = [(patterns, self.statements(body)) for patterns, body, _ in each.cases]
                lowered.append(_choice(self.value(each.test), cases))
            else:
                lowered += self._store(each.lhs, 0, self._sized(each.rhs, len(each.lhs)))
        return lowered

    def value(self, value: Value) -> Node:
        match value:
            case _ if not len(value):
                return constant(0, 0)
            case Const():
                return constant(value.value, len(value))
            case Signal():
                nets = self._nets[value]
                self.read |= dict.fromkeys(nets)
                return logic.join(net.node for net in nets)
            case _ast.Slice():
                return cut(self.value(value.value), value.start, value.stop)
            case _ast.Concat():
                return logic.join([self.value(part) for part in value.parts])
            case _ast.Part():
                return self._sized(value.value >> _times(value.offset, value.stride), value.width)
            case _ast.SwitchValue():
                test, chosen = self.value(value.test), constant(0, len(value))
                for patterns, each in reversed(value.cases):
                    chosen = logic.choose(
                        _matches(test, patterns), self._sized(each, len(value)), chosen
                    )
                return chosen
            case _ast.Operator() if len(value.operands) == 1:
                return self._unary(value.operator, *value.operands)
            case _ast.Operator():
                return self._binary(value.operator, len(value), *value.operands)
        raise NotImplementedError(f"{value!r} has no Verilog")

    def _sized(self, value: Value, width: int) -> Node:
        return logic.resized(self.value(value), width, value.shape().signed)

    def _unary(self, op: str, operand: Value) -> Node:
        if op == "-":
            return node(op, len(operand) + 1, self._sized(operand, len(operand) + 1))
        bits = self.value(operand)
        if op in ("u", "s", "~"):
            return inverse(bits) if op == "~" else bits
        if bits.op == "constant":
            ones = bits.value.bit_count()
            return constant({"r&": ones == bits.width, "r^": ones}.get(op, ones > 0), 1)
        return bits if bits.width == 1 else node("r|" if op == "b" else op, 1, bits)

    def _binary(self, op: str, width: int, left: Value, right: Value) -> Node:
        if op in ("<<", ">>"):
            return _shifted(op, self._sized(left, width), self.value(right), left.shape().signed)
        if op in logic.BITWISE:
            return logic.bitwise(op, self._sized(left, width), self._sized(right, width))
        if op in ("+", "-"):
            return node(op, width, self._sized(left, width), self._sized(right, width))
        common = Shape._unify([left.shape(), right.shape()])
        if op == "*":  # on operands of their own widths, from which synthesis chooses its DSPs
            if not (len(left) and len(right)):
                return constant(0, width)
            sizes = ((x, len(x) + (common.signed > x.shape().signed)) for x in (left, right))
            return node("s" * common.signed + op, width, *(self._sized(*size) for size in sizes))
        first, second = (self._sized(each, common.width) for each in (left, right))
        if op in ("//", "%") and not common.signed:
            zero = constant(0, common.width)  # is Amaranth's answer to a division by zero
            result = node(op[0], common.width, first, second)
            return cut(logic.choose(logic.equal(second, zero), zero, result), 0, width)
        return _compared(op, first, second, common.signed)

    def _store(self, target: Value, start: int, bits: Node) -> list[Statement]:
        """Puts `bits` in `target`, from its bit `start`. Those past its end are dropped."""
        first, stop = max(start, 0), min(start + bits.width, len(target))
        if first >= stop:
            return []
        bits, stored = cut(bits, first - start, stop - start), list[Statement]()
        match target:
            case Signal():
                for net in self._nets[target]:
                    low, high = max(first, net.start), min(stop, net.start + net.width)
                    if low < high:
                        part = cut(bits, low - first, high - first)
                        stored.append(Assignment(net, low - net.start, part))
            case _ast.Slice():
                stored += self._store(target.value, target.start + first, bits)
            case _ast.Operator():  # it only changes the sign
                stored += self._store(target.operands[0], first, bits)
            case _ast.Concat():
                for each in target.parts:
                    stored += self._store(each, first, bits)
                    first -= len(each)
            case _ast.Part():
                index, whole = self.value(target.offset), target.value
                places = zip(
                    range(1 << index.width), range(0, len(whole), target.stride), strict=False
                )
                cases = [
                    ((_digits(n, index.width),), self._store(whole, at + first, bits))
                    for n, at in places
                ]
                stored.append(_choice(index, cases))
            case _ast.SwitchValue():
                cases = [(patterns, self._store(x, first, bits)) for patterns, x in target.cases]
                stored.append(_choice(self.value(target.test), cases))
        return stored


def _digits(value: int, width: int) -> str:
    return f"{value:0{width}b}"[:width]


def _choice(test: Node, cases: Sequence[tuple[Patterns, list[Statement]]]) -> Choice:
    return Choice(test, [Arm(_matches(test, patterns), patterns, body) for patterns, body in cases])


def _matches(test: Node, patterns: Patterns) -> Node:
    def fits(run: re.Match[str]) -> Node:
        bits = cut(test, test.width - run.end(), test.width - run.start())
        return logic.equal(bits, constant(int(run[0], 2), bits.width))

    if patterns is None:
        return TRUE
    return logic.any_of(logic.all_of(map(fits, re.finditer("[01]+", each))) for each in patterns)


def _times(index: Value, stride: int) -> Value:
    if stride.bit_count() == 1:
        return Cat(Const(0, stride.bit_length() - 1), index)
    return index * stride


def _shifted(op: str, bits: Node, places: Node, signed: bool) -> Node:
    if places.op != "constant":
        return node("s>>" if op == ">>" and signed else op, bits.width, bits, places)
    if op == "<<":
        return cut(logic.join([constant(0, places.value), bits]), 0, bits.width)
    extended = logic.resized(bits, bits.width + places.value, signed)
    return cut(extended, places.value, extended.width)


def _compared(op: str, left: Node, right: Node, signed: bool) -> Node:
    if op in ("==", "!="):
        return logic.equal(left, right) if op == "==" else inverse(logic.equal(left, right))
    if op not in ("<", "<=", ">", ">="):
        raise NotImplementedError(f"signed {op} has no Verilog")
    known = None if signed else logic.below(*(left, right)[:: 1 if op in ("<", ">=") else -1])
    if known:
        return inverse(known) if "=" in op else known
    return node("s" * signed + op, 1, left, right)
