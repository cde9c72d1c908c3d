"""Runs MATMUL's inner loops, which say what one pass reads and where its sums go."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.depths import PASS_CYCLES
from tpugen_hdl.memory.accumulators import update_layout
from tpugen_hdl.pipeline import Loop, delayed, flow, named, tally

_INHERITED = ("image", "window", "cols", "final_read", "depthwise", "fold")


class Streamer(wiring.Component):
    """Issues one read a cycle, with no gap within a pass or between two passes that are ready.

    A pass starts once its tile is loaded and an accumulator bank is free. Nothing downstream can
    stall it after that. It reads each image line by line. Every read of a dense pass updates a row
    of the accumulators, and a filter's does if the last line of a window starts there.
    """

    def __init__(self, passes: data.StructLayout, chunk_rows: int, *, floats: bool) -> None:
        self._chunk_rows, self._floats = chunk_rows, floats
        kept = (*_INHERITED, "x", "y", *["format"] * floats)
        flags = ("pads_above", "pads_after", "swap", "ends_instruction", "overflows", "wrapped")
        read = data.StructLayout(
            {name: passes[name].shape for name in kept} | dict.fromkeys(flags, 1)
        )
        super().__init__(
            {
                "passes": In(stream.Signature(passes)),  # each is taken with its last read
                "loaded": In(1),  # the next pass's tile is in the array's shadow registers
                "bank_freed": In(1),  # pulses when a pass may start on a drained chunk's bank
                "swap": Out(1),  # a pass starts, and brings that tile into use
                "needs_tile": Out(1),  # a pass would start but for its tile
                "read": Out(flow(read)),  # a position in the image, a cycle after its issue
                "update": Out(flow(update_layout(chunk_rows, floats))),  # with an output's read
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        work = self.passes.payload
        mid_pass = Signal()  # the pass has had a read, and has more to come
        issue = named(m, mid_pass | self.swap, "issue")

        read = Loop(m, work.final_read, issue, "read")
        line = Loop(m, work.final_line, read.wraps, "line")
        image = Loop(m, work.images, line.wraps, "image")
        is_output = (read.index <= work.inner) & (line.index >= work.warm_up)
        outputs = named(m, issue & is_output, "outputs")
        is_last_read = self._foresee_end(m, read, line, image)
        ends_pass = Mux(mid_pass, is_last_read, self.swap & work.one_read)
        m.d.comb += self.passes.ready.eq(ends_pass)
        m.d.sync += mid_pass.eq(issue & ~ends_pass)

        row = Signal(range(self._chunk_rows + 1))  # of the accumulators
        may_start = self.passes.valid & ~mid_pass & self._has_bank(m, ends_pass & work.closes_chunk)
        if self._floats:
            may_start &= self._has_rested(m, issue & (~is_output | (row == 0)))
        m.d.comb += [
            self.swap.eq(may_start & self.loaded),
            self.needs_tile.eq(may_start & ~self.loaded),
        ]

        with m.If(ends_pass):
            m.d.sync += row.eq(0)
        with m.Elif(outputs):
            m.d.sync += row.eq(row + 1)
        self._send_read(m, (read, line, image), issue, is_output & (row == self._chunk_rows))
        is_last_output = (read.index == work.inner) & line.last & image.last
        self._send_update(m, outputs, row, is_last_output)
        return m

    def _foresee_end(self, m: Module, read: Loop, line: Loop, image: Loop) -> Value:
        """Returns whether this read ends the pass. That reaches far, so it is found early."""
        work = self.passes.payload
        next_line_is_last = Mux(
            line.last,
            (work.final_line == 0) & (image.index + 1 == work.images),
            image.last & (line.index + 1 == work.final_line),
        )
        next_read_is_last = Mux(
            read.last,
            (work.final_read == 0) & next_line_is_last,
            image.last & line.last & (read.index + 1 == work.final_read),
        )
        return delayed(m, next_read_is_last, name="is_last_read", reset=True)

    def _has_bank(self, m: Module, closes_chunk: Value) -> Value:
        """Each of the two banks is taken from the close of its chunk until that is drained."""
        banks_taken = tally(m, 2, up=closes_chunk, down=self.bank_freed, name="banks_taken")
        return ~banks_taken[1]

    def _has_rested(self, m: Module, restarts: Value) -> Value:
        """Float accumulators forward nothing, so a row must be written before it is read again.

        A pass meets each row no sooner after its start than the pass before did, unless that one
        had reads with no output. So the rest counts from its first output, or a later such read.
        """
        rest_left = Signal(range(PASS_CYCLES))
        m.d.sync += rest_left.eq(Mux(restarts, PASS_CYCLES - 1, rest_left - (rest_left != 0)))
        return rest_left == 0

    def _send_read(
        self, m: Module, loops: tuple[Loop, Loop, Loop], issue: Value, overflows: Value
    ) -> None:
        """A line runs along x, or down y if the pass is `vertical`."""
        work, read = self.passes.payload, Signal.like(self.read.payload, name="next_read")
        position, line, image = loops
        line_offset = line.offset(work.outer_stride, len(work.x))
        offset_in_line = position.offset(work.inner_stride, len(work.x))
        # Wide enough that the first image beyond the last address cannot wrap back.
        address = work.image.address + image.offset(work.image_stride, len(work.x))
        inherited = (*_INHERITED, *["format"] * self._floats)
        m.d.comb += [read[name].eq(work[name]) for name in inherited]
        m.d.comb += [
            Cat(read.image.address, read.wrapped).eq(address),
            read.pads_above.eq(work.pads_above & (line.index == work.warm_up)),
            read.pads_after.eq(work.pads_after & (position.index == work.inner)),
            read.x.eq(work.x + Mux(work.vertical, line_offset, offset_in_line)),
            read.y.eq(work.y + Mux(work.vertical, offset_in_line, line_offset)),
            read.swap.eq(self.swap),
            read.ends_instruction.eq(self.passes.ready & work.ends_instruction),
            read.overflows.eq(overflows),
            self.read.payload.eq(delayed(m, read, name="reading")),
        ]
        m.d.sync += self.read.valid.eq(issue)

    def _send_update(self, m: Module, valid: Value, row: Value, is_last_output: Value) -> None:
        work, update = self.passes.payload, Signal.like(self.update.payload, name="next_update")
        inherited = ("overwrite", "maximum", *["is_float"] * self._floats)
        m.d.comb += [update[name].eq(work[name]) for name in inherited]
        m.d.comb += [
            update.row.eq(row),
            update.closes_chunk.eq(is_last_output & work.closes_chunk),
            self.update.payload.eq(delayed(m, update, name="updating")),
        ]
        m.d.sync += self.update.valid.eq(valid)
