"""Provides what a proof is written with: free inputs, assumptions, rules and a goal."""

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
    """Surrounds a block with the inputs, assumptions and rules of a proof.

    `goal` is a state worth reaching. A trace to it shows that the assumptions leave the block room
    to work.
    """

    def __init__(self) -> None:
        self.m = Module()
        self.rules: dict[str, Value] = {}
        self.goal = Value.cast(0)
        self.begun = self.past(Value.cast(1))  # after the first cycle
        self._inputs: list[Signal] = []
        self._assumptions: list[Value] = []

    def place(self, block: Any, name: str = "block") -> Callable[[str], Value]:
        """Adds the block, and returns a function that finds the block's internal signals.

        A signal is found by its own name, or by that of its variable in `elaborate`.
        """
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
        """Returns a signal that the solver may give a new value in each cycle."""
        signal = Signal(shape, name=f"any{len(self._inputs)}")
        self._inputs.append(Value.cast(signal))
        return signal

    def free(self, *ports: Any) -> None:
        self.m.d.comb += [port.eq(self.any(port.shape())) for port in ports]

    def fix(self, *ports: Signal) -> None:
        """Lets the solver give the ports any values, which then never change."""
        for port in ports:
            self.m.d.comb += port.eq(Mux(self.begun, self.past(port), self.any(port.shape())))

    def offer(self, channel: stream.Interface) -> None:
        """Lets the solver offer any payloads at any times, within the rules of a stream."""
        with self.m.If(~channel.valid | channel.ready):
            self.m.d.sync += channel.valid.eq(self.any())
            self.m.d.sync += channel.payload.eq(self.any(channel.payload.shape()))

    def past(self, value: Any, cycles: int = 1) -> Any:
        return delayed(self.m, value, cycles, name="past")

    def ever(self, condition: Value) -> Value:
        """Returns a signal that says whether the condition held in an earlier cycle."""
        held = Signal(name="ever")
        self.m.d.sync += held.eq(held | condition)
        return held

    def cycles_of(self, condition: Value, most: int) -> Value:
        """Returns a count, up to `most`, of the cycles that the condition has held unbroken."""
        count = Signal(range(most + 1), name="cycles")
        self.m.d.sync += count.eq(Mux(condition, count + (count != most), 0))
        return count

    def assume(self, condition: Value, when: Value | int = 1) -> None:
        self._assumptions.append(condition | ~Value.cast(when))

    def rule(self, name: str, condition: Value, when: Value | int = 1) -> None:
        self.rules[name] = condition | ~Value.cast(when)

    def lemmas(self, *lemmas: tuple[Value, Value | int]) -> None:
        """Adds rules about a block's internal signals, which let induction succeed.

        Each lemma is a condition and its `when`, as for `rule`.
        """
        for number, (condition, when) in enumerate(lemmas):
            self.rule(f"lemma {number} holds", condition, when)

    def as_rtlil(self) -> str:
        """Returns the RTLIL, whose outputs are `broken`, a bit for each rule, and `reached`."""
        self.m.domains.sync = clock = ClockDomain()
        fair = Cat(self._assumptions).all()
        fair &= ~self.ever(~fair)
        broken, reached = Signal(len(self.rules)), Signal()
        self.m.d.comb += broken.eq(Cat(fair & ~holds for holds in self.rules.values()))
        self.m.d.comb += reached.eq(fair & self.goal)
        ports = [clock.clk, *self._inputs, broken, reached]
        return rtlil.convert(self.m, ports=ports, emit_src=False)
