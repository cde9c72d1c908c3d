"""Moves rows from the weight FIFO into the array's shadow tile, and parameters past it."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import depths, isa
from tpugen.spec.config import Config
from tpugen.spec.formats import Format
from tpugen_hdl.matrix.passes import tile_layout
from tpugen_hdl.memory.weight_fifo import pop_signature
from tpugen_hdl.pipeline import Fifo, Loop, delayed, fires, named, tally


class TileLoader(wiring.Component):
    """Pops one row a cycle, starting each tile in the cycle that `swap` takes the one before.

    `load` and `weights` come `latency` cycles after the pop, as the weight FIFO's data does.
    """

    def __init__(self, config: Config, latency: int) -> None:
        self.latency, self.floats = latency, config.bf16
        row_bytes = config.cols * config.operand_bytes
        super().__init__(
            {
                "tiles": In(stream.Signature(tile_layout(config))),
                "fifo": Out(pop_signature(row_bytes)),
                "swap": In(1),
                "loaded": Out(1),
                "load": Out(config.rows),
                "weights": Out(8 * row_bytes),
                "parameters": Out(stream.Signature(8 * config.cols)),
            }
            | ({"format": Out(Format)} if config.bf16 else {})
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        tile = self.tiles.payload
        parameters = Fifo(len(self.parameters.payload), depths.PARAMETER_ROWS)
        m.submodules.parameters = parameters
        wiring.connect(m, parameters.o, wiring.flipped(self.parameters))

        forward, forwarded = Signal(), Signal()
        reserved = tally(
            m, depths.PARAMETER_ROWS, up=forward, down=fires(self.parameters), name="reserved"
        )
        wanted = self.tiles.valid & self.fifo.available
        parameters_next = tile.parameters & ~forwarded
        m.d.comb += forward.eq(wanted & parameters_next & (reserved != depths.PARAMETER_ROWS))
        shift = named(m, wanted & ~parameters_next & (~self.loaded | self.swap), "shift")

        row = Loop(m, tile.rows, shift, "row")
        with m.If(Loop(m, isa.PARAMETER_ROWS - 1, forward, "parameter").wraps):
            m.d.sync += forwarded.eq(1)
        with m.If(row.wraps):
            m.d.sync += [self.loaded.eq(1), forwarded.eq(0)]
        with m.Elif(self.swap):
            m.d.sync += self.loaded.eq(0)

        load = Cat(shift & (row.index == r) for r in range(len(self.load)))
        m.d.comb += [
            self.tiles.ready.eq(row.wraps),
            self.fifo.pop.eq(shift | forward),
            self.load.eq(delayed(m, load, self.latency, name="loading")),
            self.weights.eq(self.fifo.data),
            parameters.i.valid.eq(delayed(m, forward, self.latency, name="parameter", reset=True)),
            parameters.i.payload.eq(self.fifo.data),
        ]
        if self.floats:  # a float chunk's parameters are zeros, which take no row of the FIFO
            blank = delayed(m, tile.is_float, self.latency, name="blank")
            m.d.comb += [
                self.fifo.pop.eq(shift | (forward & ~tile.is_float)),
                self.format.eq(delayed(m, tile.format, self.latency, name="format")),
                parameters.i.payload.eq(Mux(blank, 0, self.fifo.data)),
            ]
        return m
