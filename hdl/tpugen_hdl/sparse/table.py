"""Reads and writes the SparseCore's tables in weight memory. A word takes one row, or a few."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies, sparse
from tpugen.spec.depths import BURST_BEATS
from tpugen.spec.faults import Cause
from tpugen_hdl.cmem.ports import unless_in_cmem
from tpugen_hdl.host import ports
from tpugen_hdl.host.bus import cause_of
from tpugen_hdl.pipeline import Loop, delayed, fires, flow, require_depth, tally
from tpugen_hdl.sparse.dedup import FIRST
from tpugen_hdl.sparse.shape import SparseShape

ENTRY = data.StructLayout({"row": 32, "skipped": 1, "position": range(sparse.INDICES)})
LOCATED = data.StructLayout({"entry": ENTRY, "beyond": 1})


class TableLocator(wiring.Component):
    """Finds each key's first weight row, and whether its last is `beyond` those granted."""

    def __init__(self, shape: SparseShape) -> None:
        self.word_rows, self.has_cmem = shape.word_rows, shape.has_cmem
        super().__init__(
            {
                "op": In(shape.indexed),  # holds still until it is done
                "granted_rows": In(32),  # of weight memory that the run may use
                "firsts": In(flow(FIRST)),  # each new key
                "located": Out(flow(LOCATED)),  # its entry, `latencies.KEY_ROW` later
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, key = self.op, self.firsts.payload.key
        rows = delayed(m, (op.words + 1) * self.word_rows, name="rows")
        # The field holds the pitch less one.
        product = delayed(m, key.entry * op.pitch, name="product")
        start = delayed(m, product + delayed(m, key.entry + op.first, name="rest"), name="start")
        first = delayed(m, self.firsts.payload, 2, name="first")
        require_depth("locating a key", built=3, stated=latencies.KEY_ROW)
        located = Signal(LOCATED, reset_less=True)
        beyond = start + rows > self.granted_rows
        if self.has_cmem:
            beyond = unless_in_cmem(beyond, op.first, start + rows - 1)
        m.d.sync += [
            located.entry.row.eq(start),
            located.entry.skipped.eq(first.key.skipped),
            located.entry.position.eq(first.position),
            located.beyond.eq(~first.key.skipped & beyond),
        ]
        m.d.comb += [
            self.located.valid.eq(delayed(m, self.firsts.valid, 3, name="known", reset=True)),
            self.located.payload.eq(located),
        ]
        return m


class TableReader(wiring.Component):
    """Passes each entry on and, if it `fetches`, asks for its rows as far as the ring has room.

    It never waits for an answer, so as many reads are in flight as the port allows.
    """

    def __init__(self, shape: SparseShape) -> None:
        self.word_rows = shape.word_rows
        super().__init__(
            {
                "op": In(shape.indexed),  # holds still until it is done
                "fetches": In(1),  # the instruction needs the entries' old values
                "located": In(stream.Signature(LOCATED)),  # each new key's entry
                "entries": Out(flow(ENTRY)),  # the same, once its read is sure of room
                "memory": Out(ports.read_signature(shape.row_bytes)),  # reads the table
                "words": Out(flow(8 * shape.word_bytes)),  # the answers, for the ring
                "freed": In(1),  # an entry has left the ring
                "fetched": Out(1),  # pulses for each entry that is read
                "fault": Out(Cause),  # holds once an entry is out of range, or an answer is bad
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, words = self.memory.request, delayed(m, self.op.words + 1, name="words")
        head = delayed(m, self.located.payload, name="head")
        left = Signal(range(sparse.ROW_WORDS * self.word_rows + 1))
        claimed, freed = Mux(self.fetched, words, 0), Mux(self.freed, words, 0)
        reserved = tally(m, sparse.RING_WORDS, up=claimed, down=freed, name="reserved")
        has_room = delayed(m, reserved + words <= sparse.RING_WORDS, name="has_room")
        m.d.comb += [
            self.entries.payload.eq(head.entry),
            request.payload.final_beat.eq(Mux(left > BURST_BEATS, BURST_BEATS, left) - 1),
        ]
        require_depth("IDLE with CHECK", built=2, stated=latencies.ENTRY_CHECK)
        with m.FSM():
            with m.State("IDLE"), m.If(self.located.valid):
                m.next = "CHECK"
            with m.State("CHECK"):
                m.d.sync += request.payload.offset.eq(head.entry.row)
                m.d.sync += left.eq(words * self.word_rows)
                reads = self.fetches & ~head.entry.skipped
                with m.If(head.beyond):
                    m.d.sync += self.fault.eq(Cause.WEIGHT_RANGE)
                with m.Elif(~reads | has_room):
                    m.d.comb += [self.located.ready.eq(1), self.entries.valid.eq(1)]
                    m.d.comb += self.fetched.eq(reads)
                    with m.If(reads):
                        m.next = "SEND"
                    with m.Else():
                        m.next = "IDLE"
            with m.State("SEND"):
                m.d.comb += request.valid.eq(1)
                with m.If(request.ready):
                    m.d.sync += request.payload.offset.eq(request.payload.offset + BURST_BEATS)
                    m.d.sync += left.eq(left - BURST_BEATS)
                    with m.If(left <= BURST_BEATS):
                        m.next = "IDLE"
        self._join(m)
        return m

    def _join(self, m: Module) -> None:
        beat = self.memory.beat
        part = Loop(m, self.word_rows - 1, beat.valid, "part")
        word = Signal(self.word_rows * len(beat.payload.data), reset_less=True)
        with m.If(beat.valid):
            m.d.sync += word.eq(Cat(word[len(beat.payload.data) :], beat.payload.data))
            with m.If(beat.payload.error):
                m.d.sync += self.fault.eq(cause_of(beat.payload.error))
        require_depth("joining a word and counting it", built=2, stated=latencies.ENTRY_WORD)
        m.d.sync += self.words.valid.eq(part.wraps)
        m.d.comb += self.words.payload.eq(word)


def result_layout(shape: SparseShape) -> data.StructLayout:
    """A result's `address` is a byte of the buffer for GATHER, and a weight row for SCATTER."""
    width = shape.word_bytes
    return data.StructLayout({"address": 32, "mask": width, "data": 8 * width})


class TableWriter(wiring.Component):
    """Writes whole weight rows, each as a burst of its own."""

    def __init__(self, shape: SparseShape) -> None:
        self.word_rows = shape.word_rows
        super().__init__(
            {
                # Each goes to the weight row `address`.
                "words": In(stream.Signature(result_layout(shape))),
                "memory": Out(ports.write_signature(shape.row_bytes)),  # writes the table
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word, beat = self.words.payload, self.memory.beat
        part = Loop(m, self.word_rows - 1, fires(beat), "part")
        m.d.comb += [
            beat.valid.eq(self.words.valid),
            beat.payload.offset.eq(word.address + part.index),
            beat.payload.data.eq(word.data.word_select(part.index, len(beat.payload.data))),
            beat.payload.strobe.eq(-1),
            self.words.ready.eq(part.wraps),
        ]
        return m
