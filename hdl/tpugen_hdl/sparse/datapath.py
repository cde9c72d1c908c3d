"""Runs the SparseCore's passes at a word a cycle: copies, sums and their quotients."""

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa, latencies, sparse
from tpugen.spec.formats import ADDER_LATENCY, SIGN, Addition
from tpugen_hdl.floats.arithmetic import sum_of_words
from tpugen_hdl.floats.division import Divider
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.pipeline import (
    Fifo,
    Loop,
    delayed,
    fires,
    first_n,
    flow,
    named,
    split,
    tally,
)
from tpugen_hdl.sparse.passes import pass_layout
from tpugen_hdl.sparse.shape import SparseShape
from tpugen_hdl.sparse.table import result_layout

_FLAGS = ("fetched", "continues", "drains", "emits")  # that each word takes from its pass
# One word's work. `address` is its result's, and `ring` and `sum` are its places in the two RAMs.
_STEP = data.StructLayout(
    {"address": 32, "ring": range(sparse.RING_WORDS), "sum": range(sparse.SUM_WORDS)}
    | dict.fromkeys((*_FLAGS, "last"), 1)
)


class SparseDatapath(wiring.Component):
    """Fetched words wait in a ring, where a row is read again for each of its duplicates."""

    def __init__(self, shape: SparseShape) -> None:
        self._shape, self.width = shape, shape.word_bytes
        super().__init__(
            {
                "instruction": In(shape.instruction_bits),  # holds still until it is done
                # Each is taken with its last word.
                "passes": In(stream.Signature(pass_layout(shape))),
                # Of the fetched entries, whose room in the ring was reserved.
                "words": In(flow(8 * self.width)),
                "freed": Out(1),  # pulses when an entry has left the ring
                "buffer": Out(shape.buffer.spare_port()),  # reads SCATTER's rows
                # Words for the buffer or the table.
                "results": Out(stream.Signature(result_layout(shape))),
                "idle": Out(1),  # every pass so far has run, and its results have left
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, _ = self._shape.views(self.instruction)
        scatters = delayed(m, op.opcode == isa.Scatter.opcode, name="scatters")
        m.submodules.results = results = Fifo(result_layout(self._shape), sparse.RESULTS)
        wiring.connect(m, results.o, wiring.flipped(self.results))

        issue = Signal()
        emits = self.passes.payload.emits
        promised = tally(
            m, sparse.RESULTS, up=issue & emits, down=fires(results.o), name="promised"
        )
        step = self._issue_words(m, issue, scatters, has_room=promised != sparse.RESULTS)

        depth = latencies.sparse_word(self._shape.buffer.latency)
        finishes = delayed(m, issue, depth, name="finishes", reset=True)
        self._run_steps(m, step, finishes, scatters, results.i)
        under_way = tally(m, depth, up=issue, down=finishes, name="under_way")
        m.d.comb += self.idle.eq(~self.passes.valid & (under_way == 0) & (promised == 0))
        return m

    def _issue_words(self, m: Module, issue: Signal, scatters: Value, has_room: Value) -> data.View:
        """Drives `issue`, and returns the word's step. A SCATTER's word also reads the buffer."""
        (op, _), work = self._shape.views(self.instruction), self.passes.payload
        word = Loop(m, op.words, issue, "word")
        oldest, words_held = self._track_ring(m, word.wraps & work.fetched & work.frees, op.words)

        # After a short pass, the next must wait until the sums that it may add to are written.
        rest_left = Signal(range(sparse.SUM_CYCLES))
        with m.If(word.wraps & ~work.emits & (op.words < sparse.SUM_CYCLES)):
            m.d.sync += rest_left.eq(sparse.SUM_CYCLES - 1 - op.words)
        with m.Elif(rest_left):
            m.d.sync += rest_left.eq(rest_left - 1)
        has_operand = ~work.fetched | (words_held > word.index)
        can_go = self.passes.valid & (rest_left == 0) & has_room & has_operand

        in_buffer = work.address + word.offset(self.width, len(work.address))
        in_table = work.row + word.index * self._shape.word_rows
        step = Signal(_STEP)
        m.d.comb += [
            issue.eq(can_go & (~scatters | self.buffer.access.ready)),
            self.buffer.access.valid.eq(can_go & scatters),
            self.buffer.access.payload.address.eq(in_buffer),
            self.passes.ready.eq(word.wraps),
            step.address.eq(Mux(scatters, in_table, in_buffer)),
            step.ring.eq(oldest + word.index),
            step.sum.eq(work.sum + word.index),
            step.last.eq(word.last),
            *(step[flag].eq(work[flag]) for flag in _FLAGS),
        ]
        return step

    def _track_ring(self, m: Module, ends_row: Value, final_word: Value) -> tuple[Value, Value]:
        """Returns where the oldest row starts in the ring, and how many words the ring holds."""
        # This is a cycle late, which the gap between passes hides.
        frees = delayed(m, ends_row, name="frees", reset=True)
        released = Mux(frees, final_word + 1, 0)
        words_held = tally(m, sparse.RING_WORDS, up=self.words.valid, down=released, name="held")
        oldest = Signal(range(sparse.RING_WORDS))
        m.d.sync += oldest.eq(oldest + released)
        wait = latencies.lookup(self._shape.buffer.latency) - 1  # until its last word has been read
        m.d.comb += self.freed.eq(delayed(m, frees, wait, name="freed", reset=True))
        return oldest, words_held

    def _run_steps(
        self, m: Module, step: data.View, finishes: Value, scatters: Value, out: stream.Interface
    ) -> None:
        """Reads each step's operands, and keeps its result as a sum or sends it `out`."""
        m.submodules.ring = ring = Ram(8 * self.width, sparse.RING_WORDS)
        m.submodules.sums = sums = Ram(8 * self.width, sparse.SUM_WORDS)
        # The two RAMs are read late, so that they answer together with the buffer.
        lookup = latencies.lookup(self._shape.buffer.latency)
        reading = delayed(m, step, lookup - 2, name="reading")
        operating = delayed(m, reading, 2, name="operating")
        writing = delayed(m, operating, 1 + ADDER_LATENCY, name="writing")
        entry = delayed(m, ring.read_data, name="entry")
        total = delayed(m, sums.read_data, name="sum")
        result, quotient = self._compute(m, operating, scatters, entry, total)

        # Quotients take longer, but an instruction that has any emits nothing else.
        wait = Divider.LATENCY - ADDER_LATENCY
        divided = delayed(m, finishes & writing.drains, wait, name="divided", reset=True)
        emitted = _STEP(Mux(divided, delayed(m, writing, wait, name="dividing"), writing))
        m.d.comb += [
            ring.write.eq(self.words.valid),
            ring.write_address.eq(Loop(m, sparse.RING_WORDS - 1, self.words.valid, "tail").index),
            ring.write_data.eq(self.words.payload),
            ring.read_address.eq(reading.ring),
            sums.read_address.eq(reading.sum),
            sums.write.eq(finishes & ~writing.emits),
            sums.write_address.eq(writing.sum),
            sums.write_data.eq(result),
            out.valid.eq(divided | (finishes & writing.emits & ~writing.drains)),
            out.payload.address.eq(emitted.address),
            out.payload.mask.eq(self._mask(emitted.last)),
            out.payload.data.eq(Mux(divided, quotient, result)),
        ]

    def _mask(self, last: Value) -> Value:
        op, _ = self._shape.views(self.instruction)
        return Mux(last, first_n(op.last_bytes + 1, self.width), (1 << self.width) - 1)

    def _compute(
        self, m: Module, step: data.View, scatters: Value, entry: Value, total: Value
    ) -> tuple[Value, Value]:
        """Returns the sum or the copy of `step`'s operands, and their quotient, which is later."""
        op, scatter = self._shape.views(self.instruction)
        lanes, kept = self.width // 4, named(m, self._mask(step.last), "kept")
        update = self.buffer.data.payload & Cat(bit.replicate(8) for bit in kept)
        new = Mux(scatters, update, Mux(step.fetched, entry, op.fill.replicate(lanes)))
        new = delayed(m, new[: len(entry)], name="new")
        start = Mux(scatters, entry, C(SIGN, 32).replicate(lanes))
        old = delayed(m, Mux(step.continues | step.drains, total, start), name="old")
        added = sum_of_words(m, old, new, scatters & (scatter.add == Addition.INTEGER))
        sums = enumerate(split(old, 32))
        quotient = Cat(Divider().of(m, own, op.divisor, f"divider{n}") for n, own in sums)
        adds = delayed(m, Mux(scatters, scatter.add.any(), op.bag.any()), name="adds")
        copied = delayed(m, new, ADDER_LATENCY, name="copied")
        return named(m, Mux(adds, added, copied), "result"), quotient
