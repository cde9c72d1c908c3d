"""Merges TLPs into one stream."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.pcie.tlp import REQUEST, Kind, low_address, sender_signature, swapped, tlp_stream
from tpugen_hdl.pipeline import named, select


class Transmitter(wiring.Component):
    """The first of `senders` goes first. No cycle is left empty within a TLP, or between two.

    With `long_headers` every request has four DWs, for a hard block that chooses the format itself.
    """

    def __init__(self, senders: int, *, long_headers: bool = False) -> None:
        self.long_headers = long_headers
        super().__init__(
            {
                "senders": In(sender_signature()).array(senders),  # in order of priority
                "bus_master_enable": In(1),  # while it is clear, memory requests are dropped
                "tx": Out(tlp_stream()),  # to the hard block
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        senders = list(self.senders)
        chosen = Signal(range(len(senders)))
        current = Signal(range(len(senders)))
        for number, sender in reversed(list(enumerate(senders))):
            with m.If(sender.valid):
                m.d.comb += chosen.eq(number)
        takes_data, ends, dropped = self._send(m, chosen, current)
        for number, sender in enumerate(senders):
            m.d.comb += [
                sender.takes_data.eq(takes_data & (current == number)),
                sender.sent.eq(ends & (current == number)),
                sender.dropped.eq(dropped),
            ]
        return m

    def _send(self, m: Module, chosen: Value, current: Signal) -> tuple[Value, Value, Value]:
        """Between TLPs the `chosen` sender becomes the `current` one, and its TLP goes out.

        Returns whether a word of data is taken, whether the TLP ends, and whether it was dropped.
        """
        senders, tx = list(self.senders), self.tx
        wanted = REQUEST(named(m, select(chosen, [s.header for s in senders]), "wanted"))
        offered = Signal(REQUEST)
        m.d.comb += offered.eq(wanted)
        if self.long_headers:
            with m.If((wanted.kind == Kind.MEMORY) & ~wanted.long):
                m.d.comb += [offered.long.eq(1), offered.address.eq(wanted.address[0] << 32)]
        forbidden = (offered.kind == Kind.MEMORY) & ~self.bus_master_enable
        word = named(m, select(current, [s.data for s in senders]), "word")
        header = Signal(REQUEST, reset_less=True)
        held = Signal(32, reset_less=True)
        left = Signal(range(65))  # DWs of data
        takes_data = Signal()
        ends = Signal()
        dropped = Signal()
        fills_beat = Signal(init=1)
        beat = Signal(64)
        starts_high = low_address(header)[2]
        # Header and data may meet in the middle of a beat. Then each word is split over two beats.
        shifted = header.long == starts_high
        free = named(m, ~tx.tvalid | tx.tready, "free")

        with m.If(free), m.FSM():
            with m.State("FIRST"):
                waiting = Cat(s.valid for s in senders).any()
                m.d.sync += [current.eq(chosen), header.eq(offered), dropped.eq(forbidden)]
                m.d.sync += [
                    left.eq(offered.length - ~offered.long),
                    tx.tvalid.eq(waiting & ~forbidden),
                ]
                with m.If(waiting):
                    m.d.comb += beat.eq(swapped(offered.as_value()[:64]))
                    m.next = "SECOND"
            with m.State("SECOND"):
                rest = swapped(header.address.as_value())
                first_dword = Mux(starts_high, word[32:], word[:32])
                m.d.comb += beat.eq(Cat(rest[:32], Mux(header.long, rest[32:], first_dword)))
                m.d.comb += [
                    takes_data.eq(header.has_data & (starts_high | ~header.long)),
                    ends.eq(~header.has_data | (left == 0)),
                    fills_beat.eq(header.long | header.has_data),
                ]
                m.next = "DATA"
                with m.If(ends):
                    m.next = "FIRST"
            with m.State("DATA"):
                m.d.sync += left.eq(left - 2)
                m.d.comb += [
                    beat.eq(Mux(shifted, Cat(held, word[:32]), word)),
                    takes_data.eq(fills_beat | ~shifted),
                    ends.eq(left <= 2),
                    fills_beat.eq(left != 1),
                ]
                with m.If(ends):
                    m.next = "FIRST"
        with m.If(free):
            m.d.sync += [held.eq(word[32:]), tx.tlast.eq(ends)]
            m.d.sync += tx.tkeep.eq(Mux(fills_beat, 0xFF, 0x0F))
            m.d.sync += tx.tdata.eq(Mux(fills_beat, beat, beat[:32]))
        return takes_data, ends, dropped
