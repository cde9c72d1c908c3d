"""Turns Amaranth's signals into Verilog's nets. A struct has a net for each of its fields."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from amaranth import Format, Signal, Value
from amaranth.hdl import _ast

from tpugen_hdl.verilog import logic


@dataclass(frozen=True, eq=False)
class Net:
    """`labels` name its values, if it is an enum or the state of a machine."""

    signal: Signal
    suffix: str
    start: int
    width: int
    labels: Mapping[int, str]

    @property
    def node(self) -> logic.Node:
        return logic.node("net", self.width, value=self)

    @property
    def init(self) -> int:
        return (self.signal.init >> self.start) % (1 << self.width)


class Nets:
    """The signals in `whole` are not split."""

    def __init__(self, whole: list[Signal]) -> None:
        self._nets = _ast.SignalDict((each, [Net(each, "", 0, len(each), {})]) for each in whole)

    def __getitem__(self, signal: Signal) -> list[Net]:
        if signal not in self._nets:
            self._nets[signal] = list(_fields(signal, signal._format, "", 0, len(signal)))
        return self._nets[signal]


def _fields(signal: Signal, form: object, suffix: str, start: int, width: int) -> Iterator[Net]:
    if isinstance(form, Format.Struct):
        spans = {name: _span(field) for name, field in form._fields.items()}
        # The fields of a union overlap, and those of a flexible layout may leave gaps.
        if [bit for span in spans.values() for bit in span] == list(range(start, start + width)):
            for name, span in spans.items():
                field = form._fields[name]
                yield from _fields(signal, field, f"{suffix}_{name}", span.start, len(span))
            return
    if width:
        yield Net(signal, suffix, start, width, _labels(signal, form))


def _span(form: object) -> range:
    """Returns the bits of its signal that a field's format shows."""
    shown = Value.cast(form._chunks[0][0] if isinstance(form, Format) else form._value)  # type: ignore[attr-defined]
    start, value = 0, shown
    while not isinstance(value, Signal):
        if isinstance(value, _ast.Slice):
            start, value = start + value.start, value.value
        else:
            (value,) = value.operands  # it is taken as signed
    return range(start, start + len(shown))


def _labels(signal: Signal, form: object) -> dict[int, str]:
    if isinstance(form, Format.Enum):
        return {n: f"{form._name}_{name}".upper() for n, name in form._variants.items()}
    labels: dict[int, str] = {}
    try:
        while signal._decoder:
            labels[len(labels)] = signal._decoder(len(labels)).partition("/")[0]
    except KeyError:  # the machine has no more states
        pass
    return labels
