"""MATMUL's inner loops: the positions that one pass reads, and where their sums go."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.config import Config
from tpugen.spec.depths import PASS_CYCLES
from tpugen_hdl.matrix.passes import pass_layout
from tpugen_hdl.memory.accumulators import update_layout
from tpugen_hdl.pipeline import Loop, delayed, flow, named, tally


class Streamer(wiring.Component):
    """Issues one read a cycle, with no gap within a pass or between two that are ready.

    A pass starts, with `swap`, once its tile is `loaded` and an accumulator bank is free; nothing
    downstream can stall it after that. `read` and `update` come a cycle after `swap`.
    """

    def __init__(self, config: Config) -> None:
        self.chunk_rows, self.floats = config.chunk_rows, bool(config.bf16)
        passes, names = pass_layout(config), ("image", "x", "y", "rows", "cols")
        read = {name: passes[name].shape for name in (*names, *["format"] * self.floats)}
        flags = dict.fromkeys(("depthwise", "swap", "ends_instruction", "overflows"), 1)
        super().__init__(
            {
                "passes": In(stream.Signature(passes)),
                "loaded": In(1),
                "bank_freed": In(1),
                "swap": Out(1),
                "needs_tile": Out(1),
                "read": Out(flow(data.StructLayout(read | flags))),
                "update": Out(flow(update_layout(config.chunk_rows, self.floats))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        work = self.passes.payload
        under_way, closing = Signal(), Signal()
        banks_taken = tally(m, 2, up=closing, down=self.bank_freed, name="banks_taken")
        could_start = self.passes.valid & ~under_way & ~banks_taken[1]
        resting = Signal(range(PASS_CYCLES))
        if self.floats:
            could_start &= resting == 0
        m.d.comb += [
            self.swap.eq(could_start & self.loaded),
            self.needs_tile.eq(could_start & ~self.loaded),
        ]
        issue = named(m, under_way | self.swap, "issue")

        # An output takes `decimation` reads, but a row's last takes only what its filter needs.
        last_in_row = Signal()
        read = Loop(m, Mux(last_in_row, work.tail, work.decimation), issue, "read")
        inner = Loop(m, work.inner, read.wraps, "inner")
        outer = Loop(m, work.outer, inner.wraps, "outer")

        # A pass's end reaches far, so it is worked out a read ahead.
        next_ends = Signal()
        ends = Mux(under_way, next_ends, self.swap & work.one_read)
        last_output_next = Mux(
            inner.last,
            (work.inner == 0) & (outer.index + 1 == work.outer),
            outer.last & (inner.index + 1 == work.inner),
        )
        last_read_next = inner.last & outer.last & (read.index + 1 == work.tail)
        m.d.sync += next_ends.eq(
            Mux(read.last, last_output_next & (work.tail == 0), last_read_next)
        )
        m.d.comb += [
            last_in_row.eq(inner.last),
            self.passes.ready.eq(ends),
            closing.eq(ends & work.closes_chunk),
        ]

        across = outer.offset(work.outer_stride, len(work.x))
        along = Signal(len(work.x))
        row = Signal(range(self.chunk_rows + 1))
        m.d.sync += under_way.eq(issue & ~ends)
        with m.If(issue):
            m.d.sync += along.eq(Mux(inner.wraps, 0, along + work.inner_stride))
        with m.If(read.wraps):
            m.d.sync += row.eq(Mux(ends, 0, row + 1))

        output = issue & (read.index == 0)
        out = Signal.like(self.read.payload, name="next_read")
        update = Signal.like(self.update.payload, name="next_update")
        m.d.comb += [out[name].eq(work[name]) for name in ("image", "rows", "cols", "depthwise")]
        m.d.comb += [
            out.x.eq(work.x + Mux(work.vertical, across, along)),
            out.y.eq(work.y + Mux(work.vertical, along, across)),
            out.swap.eq(self.swap),
            out.ends_instruction.eq(ends & work.ends_instruction),
            out.overflows.eq(row == self.chunk_rows),
            update.row.eq(row),
            update.overwrite.eq(work.overwrite),
            update.maximum.eq(work.maximum),
            update.closes_chunk.eq(inner.last & outer.last & work.closes_chunk),
            self.read.payload.eq(delayed(m, out, name="reading")),
            self.update.payload.eq(delayed(m, update, name="updating")),
        ]
        m.d.sync += [self.read.valid.eq(issue), self.update.valid.eq(output)]
        if self.floats:
            m.d.comb += [out.format.eq(work.format), update.is_float.eq(work.is_float)]
            # Updates to one row then lie a whole trip through the accumulators apart.
            rests = self.swap | (issue & ~output)
            m.d.sync += resting.eq(Mux(rests, PASS_CYCLES - 1, resting - (resting != 0)))
        return m
