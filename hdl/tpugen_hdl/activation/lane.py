"""One lane of the activation unit."""

from amaranth import Module, Mux, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa
from tpugen.spec.isa import Mode
from tpugen_hdl.activation.rescale import OUTPUT_RANGE, Rescale
from tpugen_hdl.memory.ram import block_ram
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, flow, named

CHANNEL = data.StructLayout(
    {name: 8 * isa.CHANNEL_PARAMETERS[name].itemsize for name in isa.CHANNEL_PARAMETERS.names or ()}
)
SETTINGS = data.StructLayout(
    {
        "mode": range(len(Mode)),
        "range": OUTPUT_RANGE,
        "add_multiplier": isa.MULTIPLIER_BITS,
        "add_shift": isa.SHIFT_BITS,
        "add_range": OUTPUT_RANGE,
    }
)
TABLE_WRITE = data.StructLayout(
    {"index": range(isa.TABLE_ENTRIES), "entry": 8 * isa.TABLE_ENTRY_BYTES}
)


class Lane(wiring.Component):
    """Bias, rescale and clamp; then the table, or the table, a residual add and a second rescale.

    One sum a cycle. `biased` comes after `BIAS_LATENCY`, and `result` after the latency of the
    mode in `settings`, which must hold still meanwhile. `residual` is due at `REQUANTIZE_LATENCY`.
    Eight DSPs and one block RAM.
    """

    BIAS_LATENCY = 1
    REQUANTIZE_LATENCY = BIAS_LATENCY + Rescale.LATENCY
    LOOKUP_LATENCY = REQUANTIZE_LATENCY + 2
    ADD_LATENCY = LOOKUP_LATENCY + Rescale.LATENCY

    def __init__(self) -> None:
        super().__init__(
            {
                "settings": In(SETTINGS),
                "table": In(flow(TABLE_WRITE)),
                "sum": In(32),
                "channel": In(CHANNEL),
                "residual": In(signed(8)),
                "biased": Out(32),
                "result": Out(8),
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.first = first = Rescale()
        m.submodules.second = second = Rescale()
        m.submodules.table = table = block_ram(TABLE_WRITE["entry"].width, isa.TABLE_ENTRIES)
        write, read = table.write_port(), table.read_port()
        channel, settings = self.channel, self.settings

        places, goes_left = channel.shift[: isa.SHIFT_BITS], channel.shift[isa.SHIFT_BITS]
        biased = delayed(m, (self.sum + channel.bias)[:32], name="sum_and_bias")
        left = delayed(m, Mux(goes_left, places, 0), name="left")
        m.d.comb += [
            self.biased.eq(biased),
            first.value.eq(biased << left),
            first.multiplier.eq(delayed(m, channel.multiplier, name="multiplier")),
            first.shift.eq(delayed(m, Mux(goes_left, 0, places), name="right")),
            first.range.eq(settings.range),
        ]

        swapped = named(m, settings.mode == Mode.ADD_SWAPPED, "swapped")
        entry = delayed(m, read.data, name="entry")
        other = delayed(m, Mux(swapped, first.result, self.residual), 2, name="other")
        m.d.comb += [
            write.en.eq(self.table.valid),
            write.addr.eq(self.table.payload.index),
            write.data.eq(self.table.payload.entry),
            read.addr.eq(Mux(swapped, self.residual, first.result)),
            second.value.eq(entry + (other << isa.RESIDUAL_SHIFT)),
            second.multiplier.eq(settings.add_multiplier),
            second.shift.eq(settings.add_shift),
            second.range.eq(settings.add_range),
        ]
        after_table = Mux(settings.mode == Mode.LOOKUP, entry[:8], second.result)
        m.d.comb += self.result.eq(Mux(settings.mode == Mode.REQUANTIZE, first.result, after_table))
        return m
