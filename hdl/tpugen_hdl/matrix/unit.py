"""Executes MATMUL: loops, tile loading, data set-up and the array, joined in time."""

import functools
from collections.abc import Callable

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import depths, isa, latencies, windows
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause
from tpugen_hdl.activation.datapath import parameter_layout
from tpugen_hdl.matrix.float_mxu import FloatMxu
from tpugen_hdl.matrix.line_buffer import LineBuffer
from tpugen_hdl.matrix.mxu import Mxu
from tpugen_hdl.matrix.passes import PassWalker, pass_layout, tile_layout
from tpugen_hdl.matrix.setup import DataSetup
from tpugen_hdl.matrix.streamer import Streamer
from tpugen_hdl.matrix.tile_loader import TileLoader
from tpugen_hdl.matrix.window import TapRows
from tpugen_hdl.memory.accumulators import fill_signature
from tpugen_hdl.memory.buffer import address_bits, read_signature
from tpugen_hdl.memory.weight_fifo import pop_signature
from tpugen_hdl.pipeline import Fifo, delayed, first_n
from tpugen_hdl.unit import layout_of, unit_signature


def activity_layout(config: Config) -> data.StructLayout:
    """Each field is one cycle's contribution to the counter of the same name."""
    flags = dict.fromkeys(("array_active", "weight_stall", "weight_shift"), 1)
    return data.StructLayout(
        flags | {"macs": range(max(config.rows, config.taps) * config.cols + 1)}
    )


class MatrixUnit(wiring.Component):
    """A pass takes as many cycles as it has reads, or as the next tile has rows if that is more.

    An instruction is done once it has read the buffer; its sums reach the activation unit through
    the accumulator banks. The weight FIFO must answer a pop after `pop_latency` cycles.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        width = max(config.rows, config.cols) * config.operand_bytes
        self.setup = DataSetup(width, address_bits(config.buffer_bytes), config.buffer_latency)
        kind: Callable[..., Mxu | FloatMxu] = functools.partial(Mxu, lends=config.lends_multipliers)
        if config.bf16:
            kind = functools.partial(FloatMxu, formats=len(config.formats))
        self.mxu = kind(config.rows, config.cols, taps=config.taps, sum_latency=config.sum_latency)
        fill = fill_signature(config.chunk_rows, config.cols, self.mxu.sum_bits, bool(config.bf16))
        super().__init__(
            {
                "control": In(unit_signature(isa.Unit.MATRIX, config)),  # from the sequencer
                # Reads the vectors.
                "buffer": Out(read_signature(address_bits(config.buffer_bytes), width)),
                # Pops the weight FIFO.
                "weights": Out(pop_signature(config.cols * config.operand_bytes)),
                # Each chunk's biases and scales, for the activation unit.
                "parameters": Out(stream.Signature(parameter_layout(config.cols))),
                "fill": Out(fill),  # the sums, for the accumulators
                "activity": Out(activity_layout(config)),  # what the array's counters gain
            }
        )

    @property
    def pop_latency(self) -> int:
        return latencies.weight_pop(self.config.buffer_latency)

    @property
    def latency(self) -> int:
        """This many cycles pass from a read being issued to its sums leaving the array."""
        return self.pop_latency + self.mxu.latency

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self.config
        tile, work = tile_layout(config), pass_layout(config)
        matmul, floats = layout_of(isa.Matmul, config), bool(config.bf16)
        m.submodules.walker = walker = PassWalker(matmul, tile, work, config.cols)
        m.submodules.tiles = tiles = Fifo(tile, depths.PASSES)
        m.submodules.passes = passes = Fifo(work, depths.PASSES)
        m.submodules.loader = loader = TileLoader(
            tile,
            len(self.mxu.load),
            config.cols,
            self.pop_latency,
            in_block_ram=bool(config.save_luts),
        )
        m.submodules.streamer = streamer = Streamer(work, config.chunk_rows, floats=floats)
        m.submodules.setup = self.setup
        m.submodules.mxu = self.mxu

        connect(m, flipped(self.control.instruction), walker.instruction)
        connect(m, walker.tiles, tiles.i)
        connect(m, walker.passes, passes.i)
        connect(m, tiles.o, loader.tiles)
        connect(m, passes.o, streamer.passes)
        connect(m, loader.fifo, flipped(self.weights))
        connect(m, loader.parameters, flipped(self.parameters))
        connect(m, self.setup.buffer, flipped(self.buffer))
        m.d.comb += [
            loader.swap.eq(streamer.swap),
            streamer.loaded.eq(loader.loaded),
            streamer.bank_freed.eq(self.fill.bank_freed),
            self.mxu.weights.eq(loader.weights),
            self.mxu.load.eq(loader.load),
        ]
        if isinstance(self.mxu, FloatMxu):
            format = delayed(m, streamer.read.payload.format, self.setup.latency, name="format")
            m.d.comb += [self.mxu.format.eq(format), self.mxu.weight_format.eq(loader.format)]
        m.submodules.tap_rows = tap_rows = TapRows(config.rows, config.taps)
        m.d.comb += tap_rows.window.eq(streamer.read.payload.window)
        self._feed_array(m, streamer)
        self._feed_filters(m, streamer, tap_rows)
        self._report(m, streamer, tap_rows)
        return m

    def _feed_array(self, m: Module, streamer: Streamer) -> None:
        read, wait = streamer.read.payload, self.setup.latency
        is_dense = streamer.read.valid & ~read.depthwise
        dense = Mux(is_dense, first_n(read.window.taps + 1, self.config.rows), 0)
        update, lead = streamer.update, wait + self.mxu.latency - latencies.SUMS_DELAY
        m.d.comb += [
            self.setup.image.eq(read.image),
            self.setup.x.eq(read.x),
            self.setup.y.eq(read.y),
            self.mxu.x.eq(self.setup.vector),
            self.mxu.dense.eq(delayed(m, dense, wait, name="dense")),
            self.mxu.swap.eq(delayed(m, read.swap, wait, name="swap")),
            self.fill.update.valid.eq(delayed(m, update.valid, lead, name="valid", reset=True)),
            self.fill.update.payload.eq(delayed(m, update.payload, lead, name="update")),
            self.fill.sums.eq(self.mxu.sums),
        ]

    def _feed_filters(self, m: Module, streamer: Streamer, rows: TapRows) -> None:
        """Rows take samples only for a window that is an output, and only inside the image."""
        read, outputs, wait = streamer.read.payload, streamer.update.valid, self.setup.latency
        flags = Cat(outputs & read.depthwise, read.pads_above, read.pads_after)
        filters, above, after = delayed(m, flags, name="filtering")
        in_use = Mux(filters, rows.used, 0)
        outside = Mux(above, rows.first_line, 0) | Mux(after, rows.last_taps, 0)
        m.d.comb += [
            self.mxu.tap.eq(delayed(m, in_use & ~outside, wait - 1, name="tap")),
            self.mxu.blank.eq(delayed(m, in_use & outside, wait - 1, name="blank")),
            self.mxu.pad.eq(delayed(m, read.image.pad, wait, name="pad")),
        ]
        if self.config.lends_multipliers:
            m.d.comb += self.mxu.idle.eq(delayed(m, ~outputs, wait, name="idle"))
        if windows.segments(self.config.taps) > 1:
            shape = self.config.cols, self.config.taps, windows.most_folds(self.config)
            m.submodules.line_buffer = lines = LineBuffer(
                *shape, lead=wait, in_block_ram=bool(self.config.save_luts)
            )
            m.d.comb += [
                lines.final_read.eq(read.final_read),
                lines.final_tap.eq(read.window.taps),
                lines.fold.eq(read.fold),
                lines.vector.eq(self.setup.vector),
                self.mxu.lines.eq(lines.older),
            ]

    def _report(self, m: Module, streamer: Streamer, tap_rows: TapRows) -> None:
        valid, read = streamer.read.valid, streamer.read.payload
        wait = latencies.MATMUL_DONE  # a fault waits as long, to keep its place in line
        done = delayed(m, valid & read.ends_instruction, wait, name="done", reset=True)
        overflows = delayed(m, valid & read.overflows, wait, name="overflows", reset=True)
        outside = delayed(m, self._leaves_buffer(m, streamer), wait - 1, name="outside", reset=True)
        outputs = delayed(m, streamer.update.valid, name="outputs", reset=True)
        rows = delayed(m, Mux(outputs, tap_rows.count, 0), name="rows", reset=True)
        cols = delayed(m, read.cols + 1, 2, name="cols")
        too_many = Mux(overflows, Cause.ACCUMULATOR_RANGE, Cause.NONE)
        m.d.comb += [
            self.control.done.eq(done),
            self.control.fault.eq(Mux(outside, Cause.BUFFER_RANGE, too_many)),
            self.activity.array_active.eq(valid),
        ]
        stall = streamer.needs_tile & ~self.weights.available
        shift = streamer.needs_tile & self.weights.available
        m.d.comb += [
            self.activity.weight_stall.eq(delayed(m, stall, name="stall", reset=True)),
            self.activity.weight_shift.eq(delayed(m, shift, name="shift", reset=True)),
            self.activity.macs.eq(delayed(m, rows * cols, name="macs", reset=True)),
        ]

    def _leaves_buffer(self, m: Module, streamer: Streamer) -> Value:
        """Returns, a cycle after a read, whether its image ends beyond the buffer."""
        read, image = streamer.read.payload, streamer.read.payload.image
        end = Cat(image.address, read.wrapped) + image.last_row + image.row_bytes
        checked = delayed(m, streamer.read.valid, name="checked", reset=True)
        return checked & (delayed(m, end, name="image_end") > self.config.buffer_bytes)
