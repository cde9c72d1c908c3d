"""Reads the program ahead from host memory, and shares that port with the load DMA."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import depths
from tpugen.spec.faults import Cause
from tpugen.spec.isa import INDEX_BITS, WORD_BYTES
from tpugen.spec.registers import PROGRAM_ALIGNMENT
from tpugen_hdl.host import ports
from tpugen_hdl.host.bus import Error
from tpugen_hdl.pipeline import Fifo, Loop, StreamRegister, delayed, fires, tally

WORD = data.StructLayout({"data": 8 * WORD_BYTES, "error": Error})
_BURST = PROGRAM_ALIGNMENT // WORD_BYTES


class Fetcher(wiring.Component):
    """Starts as it leaves reset. `fault` is NO_HALT once the last word has been taken."""

    def __init__(self, port_bytes: int) -> None:
        self.words_a_beat = port_bytes // WORD_BYTES
        super().__init__(
            {
                "window_bytes": In(32),
                "program_offset": In(32),
                "program_words": In(INDEX_BITS),
                "host": Out(ports.read_signature(port_bytes)),
                "words": Out(stream.Signature(WORD)),
                "fault": Out(Cause),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, beat = self.host.request, self.host.beat
        layout = data.StructLayout({"data": len(beat.payload.data), "error": Error})
        m.submodules.fifo = fifo = Fifo(layout, depths.FETCH_WORDS // self.words_a_beat)
        m.d.comb += [
            fifo.i.valid.eq(beat.valid),
            fifo.i.payload.data.eq(beat.payload.data),
            fifo.i.payload.error.eq(beat.payload.error),
        ]

        end = delayed(m, self.program_offset + self.program_words * WORD_BYTES, name="end")
        left, count = Signal(INDEX_BITS), Signal(range(_BURST + 1))
        claimed = Mux(fires(request), count, 0)
        reserved = tally(m, depths.FETCH_WORDS, up=claimed, down=fires(self.words), name="reserved")
        m.d.comb += request.payload.final_beat.eq((count - 1)[self.words_a_beat.bit_length() - 1 :])
        self._split_beats(m, fifo.o, owed=reserved != 0)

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
                m.d.sync += count.eq(Mux(left < _BURST, left, _BURST))
                with m.If((left != 0) & (reserved <= depths.FETCH_WORDS - _BURST)):
                    m.next = "SEND"
                with m.If((left == 0) & (reserved == 0)):
                    m.d.sync += self.fault.eq(Cause.NO_HALT)
            with m.State("SEND"):
                m.d.comb += request.valid.eq(1)
                with m.If(request.ready):
                    m.d.sync += [
                        request.payload.offset.eq(request.payload.offset + PROGRAM_ALIGNMENT),
                        left.eq(left - count),
                    ]
                    m.next = "PLAN"
        return m

    def _split_beats(self, m: Module, beats: stream.Interface, owed: Value) -> None:
        if self.words_a_beat == 1:
            wiring.connect(m, beats, wiring.flipped(self.words))
            return
        word = Loop(m, self.words_a_beat - 1, fires(self.words), "word")
        m.d.comb += [
            self.words.valid.eq(beats.valid & owed),  # the last beat may run on past the program
            self.words.payload.data.eq(beats.payload.data.word_select(word.index, 8 * WORD_BYTES)),
            self.words.payload.error.eq(beats.payload.error),
            beats.ready.eq(word.wraps),
        ]


class ReadArbiter(wiring.Component):
    """Merges two readers, `fetch` first, and sorts their beats by tag."""

    def __init__(self, port_bytes: int) -> None:
        signature = ports.read_signature(port_bytes)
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
