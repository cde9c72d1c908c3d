"""Reads the program ahead from host memory, and shares that port with the load DMA."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.faults import Cause
from tpugen.spec.isa import INDEX_BITS, WORD_BYTES
from tpugen.spec.registers import PROGRAM_ALIGNMENT
from tpugen_hdl.host import ports
from tpugen_hdl.host.bus import Error
from tpugen_hdl.pipeline import Fifo, StreamRegister, delayed, fires, tally

WORD = data.StructLayout({"data": 8 * WORD_BYTES, "error": Error})
_BURST = PROGRAM_ALIGNMENT // WORD_BYTES
_DEPTH = 32


class Fetcher(wiring.Component):
    """Starts as it leaves reset. `fault` is NO_HALT once the last word has been taken."""

    def __init__(self) -> None:
        super().__init__(
            {
                "window_bytes": In(32),
                "program_offset": In(32),
                "program_words": In(INDEX_BITS),
                "host": Out(ports.read_signature(WORD_BYTES)),
                "words": Out(stream.Signature(WORD)),
                "fault": Out(Cause),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fifo = fifo = Fifo(WORD, _DEPTH)
        wiring.connect(m, fifo.o, wiring.flipped(self.words))
        request, beat = self.host.request, self.host.beat
        m.d.comb += [
            fifo.i.valid.eq(beat.valid),
            fifo.i.payload.data.eq(beat.payload.data),
            fifo.i.payload.error.eq(beat.payload.error),
        ]

        end = delayed(m, self.program_offset + self.program_words * WORD_BYTES, name="end")
        left, beats = Signal(INDEX_BITS), Signal(range(_BURST + 1))
        claimed = Mux(fires(request), beats, 0)
        reserved = tally(m, _DEPTH, up=claimed, down=fires(self.words), name="reserved")
        m.d.comb += request.payload.final_beat.eq(beats - 1)

        with m.FSM():
            with m.State("START"):
                m.d.sync += [
                    request.payload.offset.eq(self.program_offset),
                    left.eq(self.program_words),
                ]
                m.next = "CHECK"
            with m.State("CHECK"):
                with m.If(end > self.window_bytes):
                    m.d.sync += self.fault.eq(Cause.WINDOW_RANGE)
                with m.Else():
                    m.next = "PLAN"
            with m.State("PLAN"):
                m.d.sync += beats.eq(Mux(left < _BURST, left, _BURST))
                with m.If((left != 0) & (reserved <= _DEPTH - _BURST)):
                    m.next = "SEND"
                with m.If((left == 0) & (reserved == 0)):
                    m.d.sync += self.fault.eq(Cause.NO_HALT)
            with m.State("SEND"):
                m.d.comb += request.valid.eq(1)
                with m.If(request.ready):
                    m.d.sync += [
                        request.payload.offset.eq(request.payload.offset + PROGRAM_ALIGNMENT),
                        left.eq(left - beats),
                    ]
                    m.next = "PLAN"
        return m


class ReadArbiter(wiring.Component):
    """Merges two readers, `fetch` first, and sorts their beats by tag."""

    def __init__(self) -> None:
        signature = ports.read_signature(WORD_BYTES)
        super().__init__({"fetch": In(signature), "load": In(signature), "host": Out(signature)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        fetch, load = self.fetch.request, self.load.request
        m.submodules.chosen = chosen = StreamRegister(fetch.payload.shape(), half_rate=True)
        wiring.connect(m, chosen.o, wiring.flipped(self.host.request))
        m.d.comb += [
            chosen.i.valid.eq(fetch.valid | load.valid),
            chosen.i.payload.eq(Mux(fetch.valid, fetch.payload, load.payload)),
            chosen.i.payload.tag.eq(fetch.valid),
            fetch.ready.eq(chosen.i.ready),
            load.ready.eq(chosen.i.ready & ~fetch.valid),
        ]
        beat = self.host.beat
        payload = delayed(m, beat.payload, name="payload")
        for tag, reader in enumerate((self.load, self.fetch)):
            m.d.sync += reader.beat.valid.eq(beat.valid & (beat.payload.tag == tag))
            m.d.comb += reader.beat.payload.eq(payload)
        return m
