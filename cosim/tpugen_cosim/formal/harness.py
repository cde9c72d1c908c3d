"""What a proof is written with: free inputs, assumptions, rules and a goal."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from amaranth import Cat, ClockDomain, Fragment, Module, Mux, Signal, Value
from amaranth.back import rtlil
from amaranth.hdl import ShapeLike
from amaranth.lib import stream

from tpugen_hdl.pipeline import delayed


class Harness:
    """`goal` is a state worth reaching. Its trace shows that the assumptions leave room to work."""

    def __init__(self) -> None:
        self.m = Module()
        self.rules: dict[str, Value] = {}
        self.goal = Value.cast(0)
        self.begun = self.past(Value.cast(1))  # after the first cycle
        self._inputs: list[Signal] = []
        self._assumptions: list[Value] = []

    def place(self, block: Any, name: str = "block") -> Callable[[str], Value]:
        """Returns a way to find the block's own signals, by their names or their variables'."""
        variables: dict[str, Any] = {}

        def watch(frame: FrameType, event: str, _: object) -> None:
            if event == "return" and frame.f_code is block.elaborate.__code__:
                variables.update(frame.f_locals)

        sys.setprofile(watch)
        try:
            self.m.submodules[name] = fragment = Fragment.get(block, None)
        finally:
            sys.setprofile(None)
        signals = (s for domain in fragment.statements.values() for s in domain._lhs_signals())
        return (variables | {signal.name: signal for signal in signals}).__getitem__

    def any(self, shape: ShapeLike = 1) -> Any:
        """A new value in each cycle."""
        signal = Signal(shape, name=f"any{len(self._inputs)}")
        self._inputs.append(Value.cast(signal))
        return signal

    def free(self, *ports: Any) -> None:
        self.m.d.comb += [port.eq(self.any(port.shape())) for port in ports]

    def fix(self, *ports: Signal) -> None:
        """Any values, which never change."""
        for port in ports:
            self.m.d.comb += port.eq(Mux(self.begun, self.past(port), self.any(port.shape())))

    def offer(self, channel: stream.Interface) -> None:
        """Any payloads at any times, by the rules of a stream."""
        with self.m.If(~channel.valid | channel.ready):
            self.m.d.sync += channel.valid.eq(self.any())
            self.m.d.sync += channel.payload.eq(self.any(channel.payload.shape()))

    def past(self, value: Any, cycles: int = 1) -> Any:
        return delayed(self.m, value, cycles, name="past")

    def ever(self, condition: Value) -> Value:
        """Whether it held in an earlier cycle."""
        held = Signal(name="ever")
        self.m.d.sync += held.eq(held | condition)
        return held

    def cycles_of(self, condition: Value, most: int) -> Value:
        """For how long it has held without a break."""
        count = Signal(range(most + 1), name="cycles")
        self.m.d.sync += count.eq(Mux(condition, count + (count != most), 0))
        return count

    def assume(self, condition: Value, when: Value | int = 1) -> None:
        self._assumptions.append(condition | ~Value.cast(when))

    def rule(self, name: str, condition: Value, when: Value | int = 1) -> None:
        self.rules[name] = condition | ~Value.cast(when)

    def lemmas(self, *lemmas: tuple[Value, Value | int]) -> None:
        """Rules about a block's own signals, each with its `when`, that let induction work."""
        for number, (condition, when) in enumerate(lemmas):
            self.rule(f"lemma {number} holds", condition, when)

    def as_rtlil(self) -> str:
        """With the outputs `broken`, a bit for each rule, and `reached`."""
        self.m.domains.sync = clock = ClockDomain()
        fair = Cat(self._assumptions).all()
        fair &= ~self.ever(~fair)
        broken, reached = Signal(len(self.rules)), Signal()
        self.m.d.comb += broken.eq(Cat(fair & ~holds for holds in self.rules.values()))
        self.m.d.comb += reached.eq(fair & self.goal)
        ports = [clock.clk, *self._inputs, broken, reached]
        return rtlil.convert(self.m, ports=ports, emit_src=False)
