"""Holds the pieces that every block is built from: delay lines, tallies, loops and FIFOs.

Two contracts join the blocks. A *stream* is Amaranth's: the payload holds still from `valid` until
`ready`. A *flow* is a stream that cannot stall: its sender has reserved room beforehand.
"""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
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
        # `up` and `down` tend to come late, so they choose the bits that flip, with no carry chain.
        flips = (Mux(up, count[:bit].all(), ~count[:bit].any()) for bit in range(1, len(count)))
        with m.If(up != down):
            m.d.sync += count.eq(count ^ Cat(1, *flips))
    else:
        m.d.sync += count.eq(count + up - down)
    return count


def ring(m: Module, size: int, advance: Value, name: str) -> Signal:
    """Returns a place in a ring of that size, which moves on with each `advance`."""
    place = Signal(range(size), name=name)
    with m.If(advance):
        m.d.sync += place.eq(
            place + 1 if size.bit_count() == 1 else Mux(place == size - 1, 0, place + 1)
        )
    return place


def select(index: Value, choices: list[Value]) -> Value:
    """Returns `choices[index]`, through a tree of two-way multiplexers."""
    for bit in index:
        pairs = [choices[n : n + 2] for n in range(0, len(choices), 2)]
        choices = [Mux(bit, pair[1], pair[0]) if len(pair) == 2 else pair[0] for pair in pairs]
    return choices[0]


def one_of(cases: Sequence[tuple[Value, Value]]) -> Value:
    """Returns the value whose condition holds, or zero. At most one does, so it needs no order."""
    terms = [value & is_it.replicate(len(value)) for is_it, value in cases]
    while len(terms) > 1:
        terms = [*terms[2:], terms[0] | terms[1]]
    return terms[0]


def in_turn(m: Module, wishes: Value, granted: Value, name: str) -> Signal:
    """Returns one bit of `wishes`: the first after the last to be `granted`, or else the first."""
    last = Signal(len(wishes), name=f"last_{name}")
    later = wishes & ~(last | last - 1)
    rivals = named(m, Mux(later, later, wishes)[: len(last)], f"{name}_rivals")
    winner = named(m, (rivals & -rivals)[: len(last)], name)
    with m.If(granted):
        m.d.sync += last.eq(winner)
    return winner


def split(value: Value, width: int) -> list[Value]:
    return [value[start : start + width] for start in range(0, len(value), width)]


def saturated(value: Value, bits: int) -> Value:
    """Returns `value` if it fits in `bits`, and else a number that is just one bit too wide."""
    return Cat(value[:bits], value[bits:].any()) if len(value) > bits else value


def first_n(count: Value, width: int) -> Value:
    """Returns a mask of `width` bits, of which the lowest `count` are set."""
    return Cat(count > bit for bit in range(width))


class Loop:
    """One level of a loop nest counts from 0 to `final` on `advance`, and then starts again.

    A loop's `wraps` advances the loop around it. A nest that has run to its end is back at zero, so
    it needs no set-up cycle for the next instruction. If it is `unhurried`, its index and `final`
    hold still for a cycle before each use, so that `last` can come from a register.
    """

    def __init__(
        self, m: Module, final: Value | int, advance: Value, name: str, *, unhurried: bool = False
    ) -> None:
        self._m, self._name = m, name
        self.advance = named(m, advance, f"{name}_advance")
        self.index = Signal(max(len(Value.cast(final)), 1), name=name)
        self.last = Signal(reset_less=True, name=f"{name}_last")
        m.d["sync" if unhurried else "comb"] += self.last.eq(self.index == final)
        self.wraps = self.advance & self.last
        self._step(self.index, 1)

    def offset(self, stride: Value | int, width: int) -> Signal:
        """Returns `index × stride` in `width` bits, without a multiplier."""
        offset = Signal(width, name=f"{self._name}_offset")
        self._step(offset, stride)
        return offset

    def _step(self, register: Signal, stride: Value | int) -> None:
        """In this order, the return to zero is a flip-flop's own reset, and takes no logic."""
        with self._m.If(self.wraps):
            self._m.d.sync += register.eq(0)
        with self._m.Elif(self.advance):
            self._m.d.sync += register.eq(register + stride)


class Fifo(wiring.Component):
    """Holds `depth` entries in a memory, and one more in that memory's output register.

    It takes the cycles that Amaranth's buffered FIFO does, but its flags come sooner within one.
    One that is `in_block_ram` takes few LUTs. Only its lowest `quick_bits` then come out early.
    """

    def __init__(
        self, shape: ShapeLike, depth: int, *, in_block_ram: bool = False, quick_bits: int = 0
    ) -> None:
        self._depth, self._in_block_ram, self._quick_bits = depth, in_block_ram, quick_bits
        super().__init__(
            {
                "i": In(stream.Signature(shape)),  # ready while there is room
                "o": Out(stream.Signature(shape)),  # the oldest entry
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        require_depth("a FIFO's write with its read", built=2, stated=latencies.FIFO)
        has_stored = Signal()
        writes = named(m, fires(self.i), "writes")
        reads = named(m, has_stored & (self.o.ready | ~self.o.valid), "reads")
        stored = tally(m, self._depth, up=writes, down=reads, name="stored")
        m.d.comb += self.i.ready.eq(stored < self._depth)
        m.d.sync += [
            has_stored.eq(writes | stored[1:].any() | (has_stored & ~reads)),
            self.o.valid.eq(has_stored | (self.o.valid & ~self.o.ready)),
        ]
        tail, head = (ring(m, self._depth, *each) for each in ((writes, "tail"), (reads, "head")))
        given, taken = Value.cast(self.i.payload), Value.cast(self.o.payload)
        edge = self._quick_bits if self._in_block_ram else len(given)
        for name, bits in (("words", slice(edge)), ("block", slice(edge, None))):
            if not len(given[bits]):
                continue
            hints = {"no_rw_check": 1} | ({"ram_style": "block"} if name == "block" else {})
            m.submodules[name] = words = Memory(
                shape=len(given[bits]), depth=self._depth, init=[], attrs=hints
            )
            write, read = words.write_port(), words.read_port()
            m.d.comb += [write.en.eq(writes), write.addr.eq(tail), write.data.eq(given[bits])]
            m.d.comb += [read.en.eq(reads), read.addr.eq(head), taken[bits].eq(read.data)]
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
