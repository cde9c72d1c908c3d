"""Reads the program ahead from host memory, and shares that port with the load DMA."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.depths import FETCH_BURST, FETCH_WORDS
from tpugen.spec.faults import Cause
from tpugen.spec.isa import INDEX_BITS, WORD_BYTES
from tpugen.spec.registers import PROGRAM_ALIGNMENT
from tpugen_hdl.host import ports
from tpugen_hdl.host.bus import Error
from tpugen_hdl.pipeline import Fifo, Loop, StreamRegister, delayed, fires, require_depth, tally

WORD = data.StructLayout({"error": Error, "data": 8 * WORD_BYTES})
# Where the program lies in the DMA window, and the size of that window.
PROGRAM = data.StructLayout({"offset": 32, "words": INDEX_BITS, "window_bytes": 32})


def fetch_members(port_bytes: int) -> dict[str, wiring.Member]:
    return {
        "program": In(PROGRAM),  # holds still for a whole run
        "host": Out(ports.read_signature(port_bytes)),  # reads of host memory
        "words": Out(stream.Signature(WORD)),  # to the decoder
        "fault": Out(Cause),  # why no more words will come; NO_HALT once the last has been taken
    }


class Fetcher(wiring.Component):
    """Starts as it leaves reset, and asks for a burst whenever its FIFO has room for one."""

    def __init__(self, port_bytes: int, *, in_block_ram: bool = False) -> None:
        self.words_a_beat, self._in_block_ram = port_bytes // WORD_BYTES, in_block_ram
        members = {"first_word": In(INDEX_BITS)}  # where to start: the first word of a burst
        super().__init__(fetch_members(port_bytes) | members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, beat = self.host.request, self.host.beat
        layout = data.StructLayout({"error": Error, "data": len(beat.payload.data)})
        depth = FETCH_WORDS // self.words_a_beat
        m.submodules.fifo = fifo = Fifo(
            layout, depth, in_block_ram=self._in_block_ram, quick_bits=layout["error"].width
        )
        m.d.comb += [
            fifo.i.valid.eq(beat.valid),
            fifo.i.payload.data.eq(beat.payload.data),
            fifo.i.payload.error.eq(beat.payload.error),
        ]
        count = Signal(range(FETCH_BURST + 1))  # words in the burst that is asked for
        claimed = Mux(fires(request), count, 0)
        reserved = tally(m, FETCH_WORDS, up=claimed, down=fires(self.words), name="reserved")
        self._ask(m, count, reserved)
        self._split_beats(m, fifo.o, owed=reserved != 0)
        return m

    def _ask(self, m: Module, count: Signal, reserved: Value) -> None:
        program, request = self.program, self.host.request
        offset, left = request.payload.offset, Signal(INDEX_BITS)
        end = delayed(m, program.offset + program.words * WORD_BYTES, name="end")
        m.d.comb += request.payload.final_beat.eq((count - 1)[self.words_a_beat.bit_length() - 1 :])
        require_depth("START to PLAN", built=3, stated=latencies.FETCH_START)
        with m.FSM():
            with m.State("START"):
                m.d.sync += offset.eq(program.offset + self.first_word * WORD_BYTES)
                m.d.sync += left.eq(program.words - self.first_word)
                m.next = "CHECK"
            with m.State("CHECK"):
                with m.If(end > program.window_bytes):
                    m.d.sync += self.fault.eq(Cause.WINDOW_RANGE)
                with m.Else():
                    m.next = "PLAN"
            with m.State("PLAN"):
                m.d.sync += count.eq(Mux(left < FETCH_BURST, left, FETCH_BURST))
                with m.If((left != 0) & (reserved <= FETCH_WORDS - FETCH_BURST)):
                    m.next = "SEND"
                with m.If((left == 0) & (reserved == 0)):
                    m.d.sync += self.fault.eq(Cause.NO_HALT)
            with m.State("SEND"):
                m.d.comb += request.valid.eq(1)
                with m.If(request.ready):
                    m.d.sync += [offset.eq(offset + PROGRAM_ALIGNMENT), left.eq(left - count)]
                    m.next = "PLAN"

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
        super().__init__(
            {
                "fetch": In(signature),  # the fetcher's reads
                "load": In(signature),  # the load DMA's reads
                "host": Out(signature),  # both, to the host's port
            }
        )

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
