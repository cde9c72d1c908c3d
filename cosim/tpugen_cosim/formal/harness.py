"""Provides what a proof is written with: free inputs, assumptions, rules and a goal."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any
from unittest import mock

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
        self.has_few_states = False  # so that listing them all is the quickest proof
        self.begun = self.past(Value.cast(1))  # after the first cycle
        self._inputs: list[Signal] = []
        self._assumptions: list[Value] = []

    def place(self, block: Any, name: str = "block") -> Callable[[str], Any]:
        """Adds the block, and returns a function that finds the block's internal signals.

        A signal is found by its own name, or by that of its variable in `elaborate`. One in a
        submodule has a path, such as `splitter.start`.
        """
        variables: dict[int, dict[str, Any]] = {}

        def watch(frame: FrameType, event: str, _: object) -> None:
            if event == "return" and frame.f_code.co_name == "elaborate":
                variables[id(frame.f_locals.get("self"))] = dict(frame.f_locals)

        sys.setprofile(watch)
        try:
            self.m.submodules[name] = top = Fragment.get(block, None)
        finally:
            sys.setprofile(None)

        def inside(path: str) -> Any:
            *parents, own = path.split(".")
            part = functools.reduce(Fragment.find_subfragment, parents, top)
            signals = {s.name: s for each in part.statements.values() for s in each._lhs_signals()}
            return (variables[id(part.origins[0])] | signals)[own]

        return inside

    @contextlib.contextmanager
    def hollow(self, module: ModuleType, kind: str) -> Iterator[list[Any]]:
        """Leaves only the ports of each block of that kind that `module` makes meanwhile.

        It gives the list of those blocks. The proof must drive their outputs, and may assume of
        them only what another proof shows.
        """
        made: list[Any] = []

        class Hollow(getattr(module, kind)):  # type: ignore[misc]
            def elaborate(self, platform: object) -> Module:
                made.append(self)
                return Module()

        with mock.patch.object(module, kind, Hollow):
            yield made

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
        for condition, when in lemmas:
            self.rule(f"lemma {len(self.rules)} holds", condition, when)

    def forget_lemmas(self) -> None:
        """Leaves only the rules that matter to a user of the block."""
        self.rules = {name: x for name, x in self.rules.items() if not name.startswith("lemma ")}

    def as_rtlil(self) -> str:
        """Returns the RTLIL, whose outputs are `broken`, a bit for each rule, and `reached`."""
        self.m.domains.sync = clock = ClockDomain()
        fair = Cat(self._assumptions).all()
        fair &= ~self.ever(~fair)
        broken, reached = Signal(len(self.rules)), Signal()
        is_first = fair & ~self.ever(~Cat(self.rules.values()).all())
        self.m.d.comb += broken.eq(Cat(is_first & ~holds for holds in self.rules.values()))
        self.m.d.comb += reached.eq(fair & self.goal)
        ports = [clock.clk, *self._inputs, broken, reached]
        return rtlil.convert(self.m, ports=ports, emit_src=False)
