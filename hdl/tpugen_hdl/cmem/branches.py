"""Each stands in a unit's way to memory, and takes the bursts at CMEM's addresses there instead."""

from collections.abc import Callable

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import cmem
from tpugen.spec.config import Config
from tpugen_hdl.cmem.ports import user_signature
from tpugen_hdl.host import ports
from tpugen_hdl.host.bus import Error
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.pipeline import Loop, StreamRegister, delayed, fires, named, tally

_MOST_BURSTS = 1 << 13  # that a port ever owes


class _Branch(wiring.Component):
    """Its unit's offsets count weight rows if it goes `by_row`, and otherwise bytes."""

    def __init__(self, config: Config, signature: Callable, by_row: bool) -> None:
        self.beat_bytes = config.cols if by_row else config.host_port_bytes
        self._pitch = cmem.pitch(config) if by_row else config.host_port_bytes
        self._offset_bits = 0 if by_row else address_bits(self._pitch)  # below a beat's number
        self._part_bits = address_bits(cmem.word_bytes(config) // self._pitch)
        self._latency = cmem.latency(bool(config.links))
        super().__init__(
            {
                "inner": In(signature(self.beat_bytes)),  # from the unit
                "outer": Out(signature(self.beat_bytes)),  # to the memory that it had anyway
                "cmem": Out(user_signature(cmem.word_bytes(config))),  # to CMEM
            }
        )

    def _address(self, m: Module, offset: Value, beat: Loop) -> Value:
        """Names the word that has this beat of a burst, and returns its part of that word."""
        number = named(m, offset[self._offset_bits : cmem.CMEM_BIT] + beat.index, "number")
        m.d.comb += self.cmem.access.payload.word.eq(number[self._part_bits :])
        return number[: self._part_bits]


class ReadBranch(_Branch):
    """So that beats come in order, a burst for one memory waits until the other owes none."""

    def __init__(self, config: Config, *, by_row: bool) -> None:
        super().__init__(config, ports.read_signature, by_row)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, beat, outer = self.inner.request, self.inner.beat, self.outer
        m.submodules.burst = burst = StreamRegister(request.payload.shape())
        ends = beat.valid & beat.payload.last
        owed = tally(m, _MOST_BURSTS, up=fires(request), down=ends, name="owed")
        is_here, was_here = named(m, cmem.in_cmem(request.payload.offset), "is_here"), Signal()
        goes = named(m, request.valid & ((owed == 0) | (is_here == was_here)), "goes")
        with m.If(goes):
            m.d.sync += was_here.eq(is_here)

        asks = named(m, fires(self.cmem.access), "asks")
        step = Loop(m, burst.o.payload.final_beat, asks, "step")
        part = self._address(m, burst.o.payload.offset, step)
        m.d.comb += [
            outer.request.valid.eq(goes & ~is_here),
            outer.request.payload.eq(request.payload),
            burst.i.valid.eq(goes & is_here),
            burst.i.payload.eq(request.payload),
            request.ready.eq(fires(outer.request) | fires(burst.i)),
            self.cmem.access.valid.eq(burst.o.valid),
            burst.o.ready.eq(step.wraps),
            beat.valid.eq(outer.beat.valid),
            beat.payload.eq(outer.beat.payload),
        ]
        notes = delayed(m, Cat(burst.o.payload.tag, step.last, part), self._latency, name="notes")
        with m.If(delayed(m, asks, self._latency, name="answered", reset=True)):
            m.d.comb += [
                beat.valid.eq(1),
                beat.payload.tag.eq(notes[0]),
                beat.payload.last.eq(notes[1]),
                beat.payload.data.eq(self.cmem.data.word_select(notes[2:], 8 * self._pitch)),
                beat.payload.error.eq(Mux(self.cmem.failed, Error.BUS_ERROR, Error.NONE)),
            ]
        return m


class WriteBranch(_Branch):
    """It is `settled` once both memories are."""

    def __init__(self, config: Config, *, by_row: bool) -> None:
        super().__init__(config, ports.write_signature, by_row)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat, outer, access = self.inner.beat, self.outer, self.cmem.access
        is_here = named(m, cmem.in_cmem(beat.payload.offset), "is_here")
        writes = named(m, fires(access), "writes")
        step = Loop(m, beat.payload.final_beat, writes, "step")
        part = self._address(m, beat.payload.offset, step)
        answered = delayed(m, writes, self._latency, name="answered", reset=True)
        owed = tally(m, self._latency + 1, up=writes, down=answered, name="owed")
        padded = Signal(8 * self._pitch)
        m.d.comb += [
            outer.beat.valid.eq(beat.valid & ~is_here),
            outer.beat.payload.eq(beat.payload),
            access.valid.eq(beat.valid & is_here),
            padded.eq(beat.payload.data),
            access.payload.data.eq(padded.replicate(1 << self._part_bits)),
            access.payload.mask.eq(beat.payload.strobe << part * self._pitch),
            beat.ready.eq(Mux(is_here, access.ready, outer.beat.ready)),
            self.inner.settled.eq(outer.settled & (owed == 0)),
            self.inner.error.eq(Mux(answered & self.cmem.failed, Error.BUS_ERROR, outer.error)),
        ]
        return m
