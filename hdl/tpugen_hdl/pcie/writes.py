"""The core's write bursts become memory writes."""

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.depths import BURST_BEATS
from tpugen_hdl.host.bus import HOST_ADDRESS_BITS, Error, write_bus
from tpugen_hdl.pcie.tlp import memory_request, sender_signature
from tpugen_hdl.pipeline import Fifo, named, tally

_PACKETS = 8
_BLOCK_BITS = 8  # no burst leaves its block of 256 bytes
_END = data.StructLayout({"dword": _BLOCK_BITS - 2, "enables": 4})
_PACKET = data.StructLayout(
    {"block": HOST_ADDRESS_BITS - _BLOCK_BITS, "first": _END, "last": _END}
    | {"has_bytes": 1, "ends_burst": 1}
)


class Writes(wiring.Component):
    """A packet is sent once it is whole: a TLP may not pause, and an abort can cut it short.

    A burst is answered as it leaves, since nothing that follows on the link may pass a write.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "bus": In(write_bus()),  # from the core
                "id": In(16),  # this function's own
                "max_payload": In(3),  # as in configuration space
                "sender": Out(sender_signature()),  # the memory writes
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = Fifo(64, 2 * BURST_BEATS)
        m.submodules.packets = packets = Fifo(_PACKET, _PACKETS)
        self._gather(m, words, packets)

        packet, sender, bus = packets.o.payload, self.sender, self.bus
        single = packet.first.dword == packet.last.dword
        header = memory_request(
            m,
            Cat(C(0, 2), packet.first.dword, packet.block),
            has_data=1,
            length=packet.last.dword - packet.first.dword + 1,
            first_enables=packet.first.enables,
            last_enables=Mux(single, 0, packet.last.enables),
            requester=self.id,
        )
        leaves = named(m, sender.sent | (packets.o.valid & ~packet.has_bytes), "leaves")
        m.d.comb += [
            sender.valid.eq(packets.o.valid & packet.has_bytes),
            sender.header.eq(header),
            sender.data.eq(words.o.payload),
            words.o.ready.eq(sender.takes_data),
            packets.o.ready.eq(leaves),
        ]
        m.d.sync += bus.response_valid.eq(leaves & packet.ends_burst)
        with m.If(sender.sent & sender.dropped):
            m.d.sync += bus.error.eq(Error.BUS_ERROR)
        with m.Elif(bus.response_valid):
            m.d.sync += bus.error.eq(Error.NONE)
        return m

    def _gather(self, m: Module, words: Fifo, packets: Fifo) -> None:
        """The bytes of a burst have no gaps, so a packet is known by its first and last DWs."""
        bus, packet = self.bus, packets.i.payload
        takes = bus.valid & bus.ready
        beat = Signal(range(BURST_BEATS))
        begun = Signal()
        word = named(m, (bus.address[3:] + beat)[: _BLOCK_BITS - 3], "word")
        at_limit = (self.max_payload == 0) & word[:-1].all()
        closes = named(m, takes & (bus.last | at_limit), "closes")
        waiting = tally(m, _PACKETS, up=closes, down=packets.o.ready, name="waiting")
        low, high, has_bytes = bus.strobe[:4], bus.strobe[4:], bus.strobe.any()
        m.d.comb += [
            bus.ready.eq(words.i.ready & (waiting != _PACKETS)),
            words.i.valid.eq(takes & has_bytes),
            words.i.payload.eq(bus.data),
        ]
        m.d.sync += packets.i.valid.eq(closes)
        with m.If(takes):
            m.d.sync += [
                beat.eq(Mux(bus.last, 0, beat + 1)),
                begun.eq((begun | has_bytes) & ~closes),
                packet.block.eq(bus.address[_BLOCK_BITS:]),
                packet.has_bytes.eq(begun | has_bytes),
                packet.ends_burst.eq(bus.last),
            ]
            with m.If(~begun):
                m.d.sync += packet.first.eq(Cat(low == 0, word, Mux(low, low, high)))
            with m.If(has_bytes):
                m.d.sync += packet.last.eq(Cat(high != 0, word, Mux(high, high, low)))
