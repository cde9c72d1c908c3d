"""Expressions on unsigned bits, in which the operands of an operator have one width.

Verilog then has nothing to extend or cut by its own rules. Equal expressions are one object.
"""

import functools
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

BITWISE = ("&", "|", "^", "~")
_OPPOSITES = {"==": "!=", "!=": "=="}


@dataclass(frozen=True, eq=False)
class Node:
    """`op` is a Verilog operator, or one of the kinds below. `value` is what is not an operand.

    A "net" has its net, a "constant" its number, and a "slice" its first bit. The parts of a "join"
    run from the lowest, and "copies" repeat one bit. An "s" before an operator makes it signed.
    """

    op: str
    width: int
    operands: tuple["Node", ...]
    value: Any


_MADE: weakref.WeakValueDictionary[tuple, Node] = weakref.WeakValueDictionary()


def node(op: str, width: int, *operands: Node, value: Any = None) -> Node:
    key = (op, width, operands, value)
    return _MADE.get(key) or _MADE.setdefault(key, Node(*key))


def constant(value: int, width: int) -> Node:
    return node("constant", width, value=value % (1 << width))


FALSE, TRUE = constant(0, 1), constant(1, 1)


def cut(whole: Node, start: int, stop: int) -> Node:
    """Bits `start` to `stop`. It reaches through all that treats each bit by itself."""
    width, inner = stop - start, whole.operands
    if width == whole.width:
        return whole
    if whole.op == "constant" or not width:
        return constant(whole.value >> start if width else 0, width)
    if whole.op == "slice":
        return cut(inner[0], whole.value + start, whole.value + stop)
    if whole.op == "copies":
        return copies(inner[0], width)
    if whole.op == "?":
        return choose(inner[0], cut(inner[1], start, stop), cut(inner[2], start, stop))
    if whole.op in BITWISE:
        return bitwise(whole.op, *(cut(operand, start, stop) for operand in inner))
    if whole.op != "join":
        return node("slice", width, whole, value=start)
    parts = []
    for part in inner:
        if start < part.width and stop > 0:
            parts.append(cut(part, max(start, 0), min(stop, part.width)))
        start, stop = start - part.width, stop - part.width
    return join(parts)


def join(parts: Iterable[Node]) -> Node:
    joined: list[Node] = []
    for outer in parts:
        for part in outer.operands if outer.op == "join" else [outer] * bool(outer.width):
            if joined and (both := _merged(joined[-1], part)):
                joined[-1] = both
            else:
                joined.append(part)
    if len(joined) < 2:
        return joined[0] if joined else constant(0, 0)
    return node("join", sum(part.width for part in joined), *joined)


def _merged(low: Node, high: Node) -> Node | None:
    width = low.width + high.width
    if low.op == high.op == "constant":
        return constant(low.value | high.value << low.width, width)
    follows = low.op == high.op == "slice" and high.value == low.value + low.width
    if follows and low.operands == high.operands:
        return cut(low.operands[0], low.value, low.value + width)
    bit, other = (each.operands[0] if each.op == "copies" else each for each in (low, high))
    return copies(bit, width) if bit is other and bit.width == 1 else None


def copies(bit: Node, count: int) -> Node:
    if bit.op == "constant":
        return constant(-bit.value, count)
    return bit if count == 1 else node("copies", count, bit)


def resized(bits: Node, width: int, signed: bool) -> Node:
    if width <= bits.width:
        return cut(bits, 0, width)
    top = cut(bits, bits.width - 1, bits.width) if signed else FALSE
    return join([bits, copies(top, width - bits.width)])


def inverse(bits: Node) -> Node:
    if bits.op == "constant":
        return constant(~bits.value, bits.width)
    if bits.op in _OPPOSITES:
        return node(_OPPOSITES[bits.op], 1, *bits.operands)
    return bits.operands[0] if bits.op == "~" else node("~", bits.width, bits)


def bitwise(op: str, *operands: Node) -> Node:
    if op == "~":
        return inverse(*operands)
    width = operands[0].width
    none, every = constant(0, width), constant(-1, width)
    for fixed, other in (operands, operands[::-1]):
        if fixed is none or fixed is every:
            if op == "^":
                return other if fixed is none else inverse(other)
            return other if (fixed is none) == (op == "|") else fixed
    return node(op, width, *operands)


def all_of(bits: Iterable[Node]) -> Node:
    return functools.reduce(functools.partial(bitwise, "&"), bits, TRUE)


def any_of(bits: Iterable[Node]) -> Node:
    return functools.reduce(functools.partial(bitwise, "|"), bits, FALSE)


def choose(condition: Node, then: Node, otherwise: Node) -> Node:
    if condition is TRUE or then is otherwise:
        return then
    if condition is FALSE:
        return otherwise
    if then.width == 1 and "constant" in (then.op, otherwise.op):
        if otherwise.op != "constant":
            condition, then, otherwise = inverse(condition), otherwise, then
        if otherwise is FALSE:
            return bitwise("&", condition, then)
        return bitwise("|", inverse(condition), then)
    if condition.op == "~":
        return choose(inverse(condition), otherwise, then)
    return node("?", then.width, condition, then, otherwise)


def equal(left: Node, right: Node) -> Node:
    if left.op == right.op == "constant":
        return TRUE if left is right else FALSE
    if left.width == 1 and right.op == "constant":
        return left if right is TRUE else inverse(left)
    return node("==", 1, left, right)


def below(left: Node, right: Node) -> Node | None:
    """Returns whether unsigned `left` < `right`, if their constant bits alone decide it."""
    (least, most), (other_least, other_most) = _bounds(left), _bounds(right)
    return TRUE if most < other_least else FALSE if least >= other_most else None


def _bounds(bits: Node) -> tuple[int, int]:
    least = most = 0
    for part in reversed(bits.operands if bits.op == "join" else [bits]):
        low, high = (part.value,) * 2 if part.op == "constant" else (0, (1 << part.width) - 1)
        least, most = least << part.width | low, most << part.width | high
    return least, most
