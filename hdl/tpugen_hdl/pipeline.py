"""The pieces that every block is built from: delay lines, tallies, loops and FIFOs.

Two contracts join the blocks. A *stream* is Amaranth's: the payload holds still from `valid` until
`ready`. A *flow* is a stream that cannot stall: its sender has reserved room beforehand.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Shape, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies


def flow(shape: ShapeLike) -> wiring.Signature:
    return wiring.Signature(
        {
            "valid": Out(1),  # the payload counts in this cycle, and must be taken
            "payload": Out(shape),  # means nothing in other cycles
        }
    )


def fires(channel: stream.Interface) -> Value:
    return channel.valid & channel.ready


def delayed(m: Module, value: Any, cycles: int = 1, *, name: str, reset: bool = False) -> Any:
    """Returns `value`, `cycles` later. Only valid bits need `reset`; data goes without."""
    if cycles < 0:
        raise ValueError(f"{name} is due {-cycles} cycles before it exists; see spec/latencies.py")
    for stage in range(cycles):
        suffix = "" if stage == cycles - 1 else f"_{stage}"
        register = Signal.like(value, name=name + suffix, reset_less=not reset)
        m.d.sync += register.eq(value)
        value = register
    return value


def require_depth(what: str, *, built: int, stated: int) -> None:
    """Refuses a pipeline whose depth is not the one that the cycle model reads from the spec."""
    if built != stated:
        raise ValueError(f"{what} takes {built} cycles, but spec/latencies.py says {stated}")


def named(m: Module, value: Value, name: str) -> Signal:
    """Computes `value` once, under a name that shows in waveforms."""
    wire = Signal(value.shape(), name=name)
    m.d.comb += wire.eq(value)
    return wire


def tally(m: Module, most: int, *, up: Value, down: Value, name: str) -> Signal:
    """Returns a count from 0 to `most`, which may rise and fall in one cycle."""
    count = Signal(range(most + 1), name=name)
    if len(up) == len(down) == 1:
        # `up` and `down` tend to come late, so they choose the result and skip the carry chain.
        with m.If(up != down):
            m.d.sync += count.eq(Mux(up, count + 1, count - 1))
    else:
        m.d.sync += count.eq(count + up - down)
    return count


def select(index: Value, choices: list[Value]) -> Value:
    """Returns `choices[index]`, through a tree of two-way multiplexers."""
    for bit in index:
        pairs = [choices[n : n + 2] for n in range(0, len(choices), 2)]
        choices = [Mux(bit, pair[1], pair[0]) if len(pair) == 2 else pair[0] for pair in pairs]
    return choices[0]


def split(value: Value, width: int) -> list[Value]:
    return [value[start : start + width] for start in range(0, len(value), width)]


def first_n(count: Value, width: int) -> Value:
    """Returns a mask of `width` bits, of which the lowest `count` are set."""
    return Cat(count > bit for bit in range(width))


class Loop:
    """One level of a loop nest counts from 0 to `final` on `advance`, and then starts again.

    A loop's `wraps` advances the loop around it. A nest that has run to its end is back at zero, so
    it needs no set-up cycle for the next instruction.
    """

    def __init__(self, m: Module, final: Value | int, advance: Value, name: str) -> None:
        self._m, self._name = m, name
        self.advance = named(m, advance, f"{name}_advance")
        self.index = Signal(max(len(Value.cast(final)), 1), name=name)
        self.last = named(m, self.index == final, f"{name}_last")
        self.wraps = self.advance & self.last
        with m.If(self.advance):
            m.d.sync += self.index.eq(Mux(self.last, 0, self.index + 1))

    def offset(self, stride: Value | int, width: int) -> Signal:
        """Returns `index × stride` in `width` bits, without a multiplier."""
        offset = Signal(width, name=f"{self._name}_offset")
        with self._m.If(self.advance):
            self._m.d.sync += offset.eq(Mux(self.last, 0, offset + stride))
        return offset


class Fifo(wiring.Component):
    """Puts Amaranth's buffered FIFO between typed streams. It holds `depth` + 1 entries."""

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self._width, self._depth = Shape.cast(shape).width, depth
        super().__init__(
            {
                "i": In(stream.Signature(shape)),  # ready while there is room
                "o": Out(stream.Signature(shape)),  # the oldest entry
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        require_depth("Amaranth's buffered FIFO", built=2, stated=latencies.FIFO)
        m.submodules.fifo = fifo = SyncFIFOBuffered(width=self._width, depth=self._depth + 1)
        m.d.comb += [
            fifo.w_data.eq(self.i.payload),
            fifo.w_en.eq(self.i.valid),
            self.i.ready.eq(fifo.w_rdy),
            self.o.payload.eq(fifo.r_data),
            self.o.valid.eq(fifo.r_rdy),
            fifo.r_en.eq(self.o.ready),
        ]
        return m


class StreamRegister(wiring.Component):
    """Puts a register on a stream. `ready` passes through, unless it runs at `half_rate`."""

    def __init__(self, shape: ShapeLike, *, half_rate: bool = False) -> None:
        self._half_rate = half_rate
        super().__init__(
            {
                # Ready while the register is empty, or is being emptied.
                "i": In(stream.Signature(shape)),
                "o": Out(stream.Signature(shape)),  # what it holds
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        held = Signal.like(self.o.payload, reset_less=True, name="held")
        refills = 0 if self._half_rate else self.o.ready
        m.d.comb += [self.i.ready.eq(~self.o.valid | refills), self.o.payload.eq(held)]
        with m.If(self.i.ready):
            m.d.sync += [self.o.valid.eq(self.i.valid), held.eq(self.i.payload)]
        with m.Elif(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        return m
