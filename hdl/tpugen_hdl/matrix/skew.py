"""Describes the triangles of registers around the array."""

from collections.abc import Sequence

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, split

_GROUP = 16


def skewed(m: Module, lanes: Sequence[Value], step: int, name: str) -> list[Value]:
    """Delays lane n by `n × step` cycles. A large triangle is made of squares and small ones."""
    late = []
    for start in range(0, len(lanes), _GROUP):
        group, bits = Cat(lanes[start : start + _GROUP]), len(lanes[0])
        squares = [_Square(len(group), _GROUP * step) for _ in range(start // _GROUP)]
        parts: list[wiring.Component] = [*squares, _Triangle(len(group) // bits, bits, step)]
        for number, part in enumerate(parts):
            m.submodules[f"{name}{start}_{number}"] = part
            m.d.comb += part.i.eq(group)
            group = part.o
        late += split(group, bits)
    return late


class _Square(wiring.Component):
    """Delays all its lanes alike."""

    def __init__(self, bits: int, cycles: int) -> None:
        self.bits, self.cycles = bits, cycles
        super().__init__(
            {
                "i": In(bits),  # the lanes, side by side
                "o": Out(bits),  # all of them, `cycles` later
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        stages = Signal(self.bits * self.cycles, reset_less=True)
        m.d.sync += stages.eq(Cat(self.i, stages[: -self.bits]))
        m.d.comb += self.o.eq(stages[-self.bits :])
        return m


class _Triangle(wiring.Component):
    """Delays each lane by `step` cycles more than the one before."""

    def __init__(self, lanes: int, bits: int, step: int) -> None:
        self.lanes, self.bits, self.step = lanes, bits, step
        super().__init__(
            {
                "i": In(lanes * bits),  # the lanes, side by side
                "o": Out(lanes * bits),  # lane n, n × `step` cycles later
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes = enumerate(split(self.i, self.bits))
        m.d.comb += self.o.eq(Cat(delayed(m, v, n * self.step, name=f"lane{n}") for n, v in lanes))
        return m
