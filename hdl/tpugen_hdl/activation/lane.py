"""Describes one lane of the activation unit."""

from amaranth import Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa, latencies
from tpugen.spec.isa import Mode
from tpugen_hdl.activation.rescale import OUTPUT_RANGE, Rescale, SerialRescale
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


class _Lane(wiring.Component):
    """Has what both kinds of lane share: most ports, the table, and the operands of an ADD."""

    def __init__(self, members: dict[str, wiring.Member]) -> None:
        super().__init__(
            {
                "settings": In(SETTINGS),  # must hold still while any sum is inside
                "table": In(flow(TABLE_WRITE)),  # writes an entry
                "sum": In(32),  # from the accumulators
                "channel": In(CHANNEL),  # the bias and scale of that sum's channel
                "residual": In(signed(8)),  # due as a REQUANTIZE result would leave
                "biased": Out(32),  # RAW's result, `latencies.BIAS` after the sum
                "result": Out(8),  # that of the other modes, `latencies.LANE` after the sum
                **members,
            }
        )

    def _after_rescale(self, m: Module, requantized: Value) -> tuple[Value, tuple[Value, ...]]:
        """Returns the table's entry, and what a rescale's `_ports` take to finish an ADD."""
        settings = self.settings
        swapped = named(m, settings.mode == Mode.ADD_SWAPPED, "swapped")
        entry = self._look_up(m, Mux(swapped, self.residual, requantized))
        addend = delayed(
            m, Mux(swapped, requantized, self.residual), latencies.TABLE, name="addend"
        )
        total = entry + (addend << isa.RESIDUAL_SHIFT)
        return entry, (total, settings.add_multiplier, settings.add_shift)

    def _look_up(self, m: Module, index: Value) -> Value:
        m.submodules.table = table = block_ram(TABLE_WRITE["entry"].width, isa.TABLE_ENTRIES)
        write, read = table.write_port(), table.read_port()
        m.d.comb += [
            write.en.eq(self.table.valid),
            write.addr.eq(self.table.payload.index),
            write.data.eq(self.table.payload.entry),
            read.addr.eq(index),
        ]
        return delayed(m, read.data, latencies.TABLE - 1, name="entry")


class Lane(_Lane):
    """Adds the bias to a sum, rescales it and clamps it. It takes a sum in every cycle.

    In LOOKUP mode the byte then picks an entry of the table. In the ADD modes one of the byte and
    the residual does, the other is added to that entry, and the total is rescaled again.
    REQUANTIZE needs no second rescale, so that serves another sum.
    A lane uses eight DSPs and one block RAM.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "other_sum": In(32),  # a second one, in REQUANTIZE mode
                "other_channel": In(CHANNEL),  # its bias and scale
                "other_result": Out(8),  # of `other_sum`, at the same time as `result`
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        settings, mode = self.settings, self.settings.mode
        m.submodules.first = first = Rescale()
        biased, operands = _operands(m, self.sum, self.channel, "own")
        m.d.comb += [port.eq(value) for port, value in zip(_ports(first), operands, strict=True)]
        m.d.comb += [first.range.eq(settings.range), self.biased.eq(biased)]
        entry, adding = self._after_rescale(m, first.result)

        m.submodules.second = second = Rescale()
        is_spare = delayed(m, mode == Mode.REQUANTIZE, name="is_spare")
        _, others = _operands(m, self.other_sum, self.other_channel, "other")
        for port, other, added in zip(_ports(second), others, adding, strict=True):
            m.d.comb += port.eq(Mux(is_spare, other, added))
        bounds = Mux(is_spare, settings.range, settings.add_range)
        looks_up = delayed(m, mode == Mode.LOOKUP, name="looks_up")
        after_table = Mux(looks_up, entry[:8], second.result)
        m.d.comb += [
            second.range.eq(delayed(m, bounds, name="second_range")),
            self.result.eq(Mux(is_spare, first.result, after_table)),
            self.other_result.eq(second.result),
        ]
        return m


class SerialLane(_Lane):
    """Gives a `Lane`'s results, as soon, for sums that are `latencies.SERIAL_BEAT` cycles apart.

    It has one serial rescale, through which a sum passes twice in the ADD modes.
    """

    def __init__(self) -> None:
        super().__init__({"valid": In(1)})  # `sum` counts in this cycle

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        settings, mode = self.settings, self.settings.mode
        m.submodules.rescale = rescale = SerialRescale()
        biased, operands = _operands(m, self.sum, self.channel, "own")
        entry, adding = self._after_rescale(m, rescale.result)

        first = delayed(m, self.valid, latencies.BIAS, name="first")
        adds = first & mode.matches(Mode.ADD, Mode.ADD_SWAPPED)
        again = delayed(m, adds, latencies.RESCALE + latencies.TABLE, name="again")
        for port, own, added in zip(_ports(rescale), operands, adding, strict=True):
            m.d.comb += port.eq(Mux(again, added, own))
        # Only a rescale's last two stages use its range.
        nearly_out = delayed(m, again, latencies.RESCALE - 3, name="nearly_out")
        ends_add = nearly_out | delayed(m, nearly_out, name="last_stage")
        bounds = Mux(ends_add, settings.add_range, settings.range)
        m.d.comb += [
            rescale.start.eq(first | again),
            rescale.range.eq(delayed(m, bounds, name="bounds")),
            self.biased.eq(biased),
            self.result.eq(Mux(mode == Mode.LOOKUP, entry[:8], rescale.result)),
        ]
        return m


def _ports(rescale: Rescale) -> tuple[Value, ...]:
    return rescale.value, rescale.multiplier, rescale.shift


def _operands(
    m: Module, total: Value, channel: data.View, name: str
) -> tuple[Value, tuple[Value, ...]]:
    """Returns the biased sum, and what a rescale's `_ports` take.

    A channel shifts either left before its multiplier, or right after it.
    """
    places, goes_left = channel.shift[: isa.SHIFT_BITS], channel.shift[isa.SHIFT_BITS]
    biased, left, multiplier, right = (
        delayed(m, value, latencies.BIAS, name=f"{name}_{what}")
        for what, value in {
            "biased": (total + channel.bias)[:32],
            "left": Mux(goes_left, places, 0),
            "multiplier": channel.multiplier,
            "right": Mux(goes_left, 0, places),
        }.items()
    )
    return biased, ((biased << left)[:32], multiplier, right)
