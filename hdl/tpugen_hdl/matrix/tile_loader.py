"""Moves rows from the weight FIFO into the array's shadow tile, and parameters past it."""

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import depths, isa, windows
from tpugen.spec.formats import Format
from tpugen_hdl.activation.datapath import parameter_layout
from tpugen_hdl.memory.weight_fifo import pop_signature
from tpugen_hdl.pipeline import Fifo, Loop, delayed, fires, named, select, split, tally


class TileLoader(wiring.Component):
    """Pops one row a cycle, and starts each tile in the cycle that a swap takes the one before.

    The weight FIFO answers a pop after `latency` cycles.
    """

    def __init__(
        self, tiles: data.StructLayout, rows: int, cols: int, latency: int, *, in_block_ram: bool
    ) -> None:
        self._in_block_ram = in_block_ram
        self.latency, self.floats = latency, "is_float" in tiles.members
        row_bytes = 2 * cols if self.floats else cols
        members = {
            "tiles": In(stream.Signature(tiles)),  # each is taken with its last row
            "fifo": Out(pop_signature(row_bytes)),  # to the weight FIFO
            "swap": In(1),  # the array takes the shadow tile into use
            "loaded": Out(1),  # a whole tile has been popped, and not yet swapped in
            "load": Out(rows),  # the array's row that takes `weights`, as one bit
            "weights": Out(8 * row_bytes),  # `latency` cycles after their pop
            "parameters": Out(stream.Signature(parameter_layout(cols))),  # for the activation unit
        }
        if self.floats:
            members["format"] = Out(Format)  # of `weights`
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        tile, has_row = self.tiles.payload, self.tiles.valid & self.fifo.available
        parameters_sent = Signal()
        is_second = Signal()  # of two rows that were packed into one
        if packs := "packed" in tile.shape().members:
            has_row |= is_second
        at_parameters = tile.parameters & ~parameters_sent
        sends_parameter, parameter = self._send_parameters(m, has_row & at_parameters)
        shadow_is_free = ~self.loaded | self.swap
        loads_row = named(m, has_row & ~at_parameters & shadow_is_free, "loads_row")

        tap = Loop(m, tile.window.taps, loads_row, "tap")
        line = Loop(m, tile.window.lines, tap.wraps, "line")
        with m.If(parameter.wraps):
            m.d.sync += parameters_sent.eq(1)
        with m.If(line.wraps):
            m.d.sync += [self.loaded.eq(1), parameters_sent.eq(0)]
        with m.Elif(self.swap):
            m.d.sync += self.loaded.eq(0)

        pops_parameter, pops_row, weights = sends_parameter, loads_row, self.fifo.data
        if packs:
            m.d.sync += is_second.eq(loads_row & tile.packed & ~is_second & ~tap.last)
            pops_row, weights = loads_row & ~is_second, self._unpacked(m, is_second)
        if self.floats:
            pops_parameter &= ~tile.is_float
            m.d.comb += self.format.eq(delayed(m, tile.format, self.latency, name="format"))
        pitches = [C(windows.pitch(width)) for width in range(1, len(self.load) + 1)]
        line_start = line.offset(select(tile.window.taps, pitches), len(tap.index))
        row = delayed(
            m, tap.index + line_start if len(tile.window.lines) else tap.index, name="row"
        )
        loads = delayed(m, loads_row, name="loads")
        load = Cat(loads & (row == r) for r in range(len(self.load)))
        m.d.comb += [
            self.tiles.ready.eq(line.wraps),
            self.fifo.pop.eq(pops_row | pops_parameter),
            self.load.eq(delayed(m, load, self.latency - 1, name="loading")),
            self.weights.eq(weights),
        ]
        return m

    def _unpacked(self, m: Module, is_second: Value) -> Value:
        """Returns the row that arrives now. A second comes in the cycle after its first."""
        flags, row = Cat(self.tiles.payload.packed, is_second), self.fifo.data
        packed, second = delayed(m, flags, self.latency, name="nibbles")
        halves = split(row, 4)
        uppers = delayed(m, Cat(halves[1::2]), name="uppers")
        chosen = split(Mux(second, uppers, Cat(halves[::2])), 4)
        return Mux(packed, Cat(Cat(half, half[3].replicate(4)) for half in chosen), row)

    def _send_parameters(self, m: Module, wanted: Value) -> tuple[Value, Loop]:
        """Returns whether a row sets out for their queue, if `wanted`, and the loop over those.

        A float chunk's parameters are zeros, which take no row of the weight FIFO.
        """
        depth, sends = depths.PARAMETER_ROWS, Signal(name="sends_parameter")
        layout = self.parameters.payload.shape()
        m.submodules.parameters = queue = Fifo(
            layout, depth, in_block_ram=self._in_block_ram, quick_bits=layout["bytes"].offset
        )
        wiring.connect(m, queue.o, wiring.flipped(self.parameters))
        reserved = tally(m, depth, up=sends, down=fires(self.parameters), name="reserved")
        final = Mux(self.tiles.payload.biases_only, isa.BIAS_ROWS - 1, isa.PARAMETER_ROWS - 1)
        parameter, arriving = Loop(m, final, sends, "parameter"), queue.i.payload
        flags = Cat(parameter.index < isa.BIAS_ROWS, parameter.last)
        row = self.fifo.data
        if self.floats:
            row = Mux(delayed(m, self.tiles.payload.is_float, self.latency, name="blank"), 0, row)
        m.d.comb += [
            sends.eq(wanted & (reserved < depth)),
            queue.i.valid.eq(delayed(m, sends, self.latency, name="arrives", reset=True)),
            arriving.bytes.eq(row),
            Cat(arriving.is_bias, arriving.is_last).eq(
                delayed(m, flags, self.latency, name="kind")
            ),
        ]
        return sends, parameter
