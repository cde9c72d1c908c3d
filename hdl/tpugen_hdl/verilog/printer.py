"""Writes the text of one module's expressions and statements."""

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from tpugen_hdl.verilog.logic import BITWISE, FALSE, TRUE, Node, cut, node
from tpugen_hdl.verilog.lowering import Assignment, Choice, Statement, assignments
from tpugen_hdl.verilog.names import Names, bits
from tpugen_hdl.verilog.nets import Net

_COLUMNS = 100
_WORTH_A_WIRE = 4  # leaves, in an expression that is used twice
_NARROWS = (*BITWISE, "+", "-", "<<", "?", "join", "copies")  # low bits need only low bits
_NOUNS = {"+": "sum", "-": "difference", "*": "product", "/": "quotient", "%": "remainder"}
_NOUNS |= {"<<": "shifted", ">>": "shifted"}

Labels = Mapping[int, str]


def indented(lines: Iterable[str]) -> list[str]:
    return [line and f"  {line}" for line in lines]


def wrapped(line: str) -> list[str]:
    if len(line) <= _COLUMNS:
        return [line]
    margin = " " * (len(line) - len(line.lstrip()) + 4)
    options = {"break_long_words": False, "break_on_hyphens": False, "subsequent_indent": margin}
    return textwrap.wrap(line, _COLUMNS, **options)  # type: ignore[arg-type]


class Printer:
    """What is shared, or sliced, gets a wire, which is named after the first net that needs it.

    All that will be printed must go through `expect` first.
    """

    def __init__(self, names: Names, nets: Mapping[Net, str]) -> None:
        self._names, self._nets = names, nets
        self._uses: Counter[Node] = Counter()
        self._wires: dict[Node, str] = {}
        self._declarations: list[str] = []
        self._labels: dict[tuple[str, Node], str] = {}
        self._purpose = ""

    def expect(self, whole: Node) -> None:
        self._uses[whole] += 1
        if self._uses[whole] == 1 or _leaves(whole) < _WORTH_A_WIRE:
            for operand in whole.operands:
                self.expect(operand)

    def expect_all(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Assignment):
                self.expect(statement.value)
                continue
            tests = [arm.condition for arm in statement.arms]
            for test in [statement.test] if statement.is_case else tests:
                self.expect(test)
            for arm in statement.arms:
                self.expect_all(arm.body)

    def localparams(self) -> list[str]:
        return [
            f"localparam {bits(value.width)}{name} = {literal(value)};"
            for (_, value), name in self._labels.items()
        ]

    def new_wires(self) -> list[str]:
        """Returns the declarations that what was printed since the last call needs before it."""
        declarations, self._declarations = self._declarations, []
        return declarations

    def value(self, whole: Node, purpose: str) -> str:
        self._purpose = purpose
        return self._text(whole, whole.width)

    def assignment(self, each: Assignment, form: str) -> list[str]:
        """A long chain of choices gets a line for each."""
        net, value, self._purpose = each.net, each.value, self._nets[each.net]
        target = cut(net.node, each.start, each.start + value.width)
        labels = net.labels if value.width == net.width else {}
        start, arms = form.format(self._text(target, target.width)), []
        while value.op == "?" and not self._is_wire(value):
            test, then, value = value.operands
            arms.append(f"{self._operand(test, 1)} ? {self._operand(then, then.width, labels)} :")
        arms.append(f"{self._text(value, value.width, labels)};")
        line = " ".join([start, *arms])
        return [line] if len(line) < _COLUMNS - 8 or len(arms) == 1 else [start, *indented(arms)]

    def clocked(self, statements: Iterable[Statement]) -> Iterator[str]:
        for each in statements:
            if isinstance(each, Assignment):
                yield from self.assignment(each, "{} <=")
            elif first := next(assignments([each]), None):
                self._purpose = self._nets[first.net]
                yield from self._case(each) if each.is_case else self._if(each)

    def _if(self, choice: Choice) -> Iterator[str]:
        arms = [arm for arm in choice.arms if arm.condition is not FALSE]
        arms = arms[: next((n + 1 for n, arm in enumerate(arms) if arm.condition is TRUE), None)]
        while arms and not any(assignments(arms[-1].body)):
            arms.pop()
        if not arms or arms[0].condition is TRUE:
            yield from self.clocked(arms[0].body if arms else [])
            return
        for number, arm in enumerate(arms):
            test = "" if arm.condition is TRUE else f"if ({self._text(arm.condition, 1)}) "
            body = list(self.clocked(arm.body))
            if len(arms) == len(body) == 1 and body[0].endswith(";") and "if (" not in body[0]:
                yield test + body[0]
                return
            yield f"{'end else ' * bool(number)}{test}begin"
            yield from indented(body)
        yield "end"

    def _case(self, choice: Choice) -> Iterator[str]:
        test, lines = choice.test, []
        yield f"case ({self._text(test, test.width)})"
        for arm in choice.arms:
            values = [node("constant", test.width, value=int(n, 2)) for n in arm.patterns or ()]
            label = ", ".join(self._text(x, x.width, _labels_of(test)) for x in values) or "default"
            body = list(self.clocked(arm.body))
            if len(body) < 2:
                lines.append(f"{label}: {''.join(body) or ';'}")
            else:
                lines += [f"{label}: begin", *indented(body), "end"]
        if choice.arms[-1].patterns and len(choice.arms) < 1 << test.width:
            lines.append("default: ;")
        yield from [*indented(lines), "endcase"]

    def _is_wire(self, whole: Node) -> bool:
        """A product is one, as Verilog would widen its operands to those around it."""
        is_shared = self._uses[whole] > 1 and _leaves(whole) >= _WORTH_A_WIRE
        return is_shared or whole.op in ("*", "s*") or whole in self._wires

    def _wire(self, whole: Node) -> str:
        if whole.op == "net":
            return self._nets[whole.value]
        if whole not in self._wires:
            text = self._spelt(whole, whole.width, {})
            noun = _NOUNS.get(whole.op.lstrip("s"), "if" if whole.width == 1 else "value")
            name = self._wires[whole] = self._names.new(f"{self._purpose}_{noun}")
            self._declarations.append(f"wire {bits(whole.width)}{name} = {text};")
        return self._wires[whole]

    def _operand(self, whole: Node, width: int, labels: Labels | None = None) -> str:
        text, depth = self._text(whole, width, labels), 0
        for mark in re.findall(r"^[-&|^]|[ (){}]", text):
            depth += (mark in "({") - (mark in ")}")
            if not depth and mark not in ")}":
                return f"({text})"
        return text

    def _text(self, whole: Node, width: int, labels: Labels | None = None) -> str:
        """Returns the text of its lowest `width` bits."""
        start = 0
        if whole.op == "slice":
            start, (whole,) = whole.value, whole.operands
        if whole.op == "constant":
            value = cut(whole, 0, width)
            if not labels or value.value not in labels:
                return literal(value)
            key = (labels[value.value], value)
            return self._labels.get(key) or self._labels.setdefault(key, self._names.new(key[0]))
        is_direct = not start and (width == whole.width or whole.op in _NARROWS)
        if is_direct and whole.op != "net" and not self._is_wire(whole):
            return self._spelt(whole, width, labels or {})
        top = f"{start + width - 1}:" * (width > 1)
        return self._wire(whole) + f"[{top}{start}]" * (width < whole.width)

    def _spelt(self, whole: Node, width: int, labels: Labels) -> str:
        op, (first, *others) = whole.op, whole.operands
        if op == "join":
            starts = itertools.accumulate((part.width for part in whole.operands), initial=0)
            sizes = [
                (x, min(x.width, width - n)) for x, n in zip(whole.operands, starts, strict=False)
            ]
            texts = [self._text(part, size) for part, size in reversed(sizes) if size > 0]
            return texts[0] if len(texts) == 1 else f"{{{', '.join(texts)}}}"
        if op == "copies":
            return f"{{{width}{{{self._text(first, 1)}}}}}"
        if op == "?":
            then, otherwise = (
                self._operand(others[0], width, labels),
                self._text(others[1], width, labels),
            )
            return f"{self._operand(first, 1)} ? {then} : {otherwise}"
        if op == "s>>":
            places = self._operand(others[0], others[0].width)
            return f"$unsigned($signed({self._text(first, width)}) >>> {places})"
        if op.startswith("s"):
            return f" {op[1:]} ".join(f"$signed({self._text(x, x.width)})" for x in whole.operands)
        if op == "*":  # braces keep an operand's own operators from being widened
            factors = (self._text(each, each.width) for each in whole.operands)
            return " * ".join(f"{{{x}}}" if re.search(r"[ ~|&^-]", x) else x for x in factors)
        size = width if op in _NARROWS else first.width
        if not others:
            operand = self._operand(first, size)
            return op.lstrip("r") + (f"({operand})" if operand[0] == "~" else operand)
        (second,) = others
        left = self._text if first.op == op and op in (*BITWISE, "+") else self._operand
        right = self._text if second.op == op and op in BITWISE else self._operand
        second_size = second.width if op in ("<<", ">>") else size
        return f"{left(first, size)} {op} {right(second, second_size, _labels_of(first))}"


def _labels_of(whole: Node) -> Labels:
    return whole.value.labels if whole.op == "net" else {}


def literal(value: Node) -> str:
    if value.width == 1:
        return f"1'b{value.value}"
    is_mask = value.value > 255 or (value.value > 30 and (value.value + 1).bit_count() == 1)
    return f"{value.width}'h{value.value:x}" if is_mask else f"{value.width}'d{value.value}"


def _leaves(whole: Node) -> int:
    """Counts no further than is worth a wire. Arithmetic always is, so that it is built once."""
    if whole.op in ("net", "constant", "slice"):
        return 1
    if whole.op.lstrip("s") in _NOUNS:
        return _WORTH_A_WIRE
    count = 0
    for operand in whole.operands:
        if (count := count + _leaves(operand)) >= _WORTH_A_WIRE:
            break
    return count
