"""Runs MATMUL's outer loops. A *pass* is one weight tile and the vectors that go through it."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa, windows
from tpugen.spec.config import Config
from tpugen.spec.formats import Format
from tpugen_hdl.matrix.setup import image_layout
from tpugen_hdl.matrix.window import window_layout
from tpugen_hdl.pipeline import Loop, fires, named, select
from tpugen_hdl.unit import layout_of

# Fields of MATMUL that each pass carries unchanged.
_INHERITED = (
    *("images", "image_stride", "outer_stride", "inner", "inner_stride"),
    *("depthwise", "vertical", "maximum", "fold"),
)


def is_float(matmul: data.View) -> Value:
    return (matmul.format != Format.INT8) | (matmul.weight_format != Format.INT8)


def tile_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "window": window_layout(config.rows, config.taps),
            "parameters": 1,  # a chunk's come before it
            "biases_only": 1,  # they stop after the biases
        }
        | ({"format": Format, "is_float": 1} if config.bf16 else {})
        | ({"packed": 1} if config.int4 else {})
    )


def pass_layout(config: Config) -> data.StructLayout:
    matmul = layout_of(isa.Matmul, config)
    return data.StructLayout(
        {name: matmul[name].shape for name in (*_INHERITED, "x", "y")}
        | {
            "image": image_layout(matmul["address"].width),
            "window": window_layout(config.rows, config.taps),
            "cols": range(config.cols),  # the final column that is in use
            "pads_above": 1,
            "pads_after": 1,
            "warm_up": range(windows.segments(config.taps)),  # lines of reads that give no outputs
            "final_line": range(config.chunk_rows + config.taps),  # of an image
            "final_read": range(config.chunk_rows + config.taps),  # of a line
            "one_read": 1,  # its first read is also its last
            "overwrite": 1,  # it starts its chunk's sums
            "closes_chunk": 1,  # it completes them
            "ends_instruction": 1,
        }
        | ({"format": Format, "is_float": 1} if config.bf16 else {})
    )


class PassWalker(wiring.Component):
    """Walks groups, kernel lines and passes. It gives a pass a cycle, on both outputs at once."""

    def __init__(
        self,
        matmul: data.StructLayout,
        tiles: data.StructLayout,
        passes: data.StructLayout,
        cols: int,
    ) -> None:
        self.cols, self.floats = cols, "is_float" in passes.members
        super().__init__(
            {
                "instruction": In(stream.Signature(matmul)),  # taken with its last pass
                "tiles": Out(stream.Signature(tiles)),  # for the tile loader
                "passes": Out(stream.Signature(passes)),  # for the streamer
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, out = self.instruction.payload, self.passes.payload
        m.d.comb += [
            self.passes.valid.eq(self.instruction.valid & self.tiles.ready),
            self.tiles.valid.eq(self.instruction.valid & self.passes.ready),
        ]
        step = Loop(m, op.passes, fires(self.passes), "step")
        line = Loop(m, op.lines, step.wraps, "line")
        group = Loop(m, op.groups, line.wraps, "group")

        along = step.offset(op.pass_stride, len(op.x))
        skips_line = self._shape_pass(m, step, line)  # which only the first of `lines` may
        across = Mux(skips_line, op.outer_stride, line.offset(op.line_stride, len(op.x)))
        channel = group.offset(Mux(op.depthwise, self.cols, 0), len(op.x))
        first = (step.index == 0) & (line.index == 0)

        m.d.comb += [out[name].eq(op[name]) for name in _INHERITED]
        m.d.comb += [out.image[name].eq(op[name]) for name in out.image.shape().members]
        m.d.comb += [
            out.x.eq(op.x + channel + Mux(op.vertical, across, along)),
            out.y.eq(op.y + Mux(op.vertical, along, across)),
            out.cols.eq(Mux(group.last, op.last_cols, self.cols - 1)),
            out.overwrite.eq(first & ~op.accumulate),
            out.closes_chunk.eq(step.last & line.last & ~op.keep),
            out.ends_instruction.eq(step.last & line.last & group.last),
            self.tiles.payload.parameters.eq(first & ~op.keep),
            self.tiles.payload.biases_only.eq(op.same_scale & (group.index != 0)),
            self.instruction.ready.eq(group.wraps),
        ]
        if len(op.packed):
            m.d.comb += self.tiles.payload.packed.eq(op.packed)
        if self.floats:
            for target, format in ((out, op.format), (self.tiles.payload, op.weight_format)):
                m.d.comb += [target.format.eq(format), target.is_float.eq(is_float(op))]
        return m

    def _shape_pass(self, m: Module, step: Loop, line: Loop) -> Value:
        """A filter reads more than it has outputs: some lines before them, and a tail on each.

        Returns whether the pass skips its first line.
        """
        op, out = self.instruction.payload, self.passes.payload
        taps = named(m, Mux(step.last, op.last_rows, op.tile_rows), "taps")
        lines = named(m, Mux(line.last, op.last_lines, op.tile_lines), "lines")
        above = named(m, op.pads_above & _is_first(m, line, "line"), "above")
        after = named(m, op.pads_after & _is_first(m, step, "step"), "after")
        # `last` comes late, so each sum is made for both of its values.
        tails = [
            Mux(op.depthwise, rows - after, 0)[: len(taps)] for rows in (op.tile_rows, op.last_rows)
        ]
        warm_ups = [
            ((count + (1 << op.fold) - 1 >> op.fold) - above)[: len(lines)]
            for count in (op.tile_lines, op.last_lines)
        ]
        tail, warm_up = select(step.last, tails), select(line.last, warm_ups)
        for window in (out.window, self.tiles.payload.window):
            m.d.comb += [window.taps.eq(taps), window.lines.eq(lines)]
        m.d.comb += [
            out.pads_above.eq(above),
            out.pads_after.eq(after),
            out.warm_up.eq(warm_up),
            out.final_line.eq(select(line.last, [op.outer + n for n in warm_ups])),
            out.final_read.eq(select(step.last, [op.inner + n for n in tails])),
            out.one_read.eq(Cat(op.images, op.outer, op.inner, warm_up, tail) == 0),
        ]
        return above


def _is_first(m: Module, loop: Loop, name: str) -> Value:
    """Returns whether its index is zero, from a register."""
    first = Signal(init=1, name=f"is_first_{name}")
    with m.If(loop.advance):
        m.d.sync += first.eq(loop.last)
    return first
