"""Puts the router behind its registers.

It runs between programs too, as other chips' packets pass.
"""

from amaranth import Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import registers
from tpugen.spec.packets import CHIP_BITS
from tpugen_hdl.host.bus import register_bus
from tpugen_hdl.links import packets
from tpugen_hdl.links.router import Router


def network_signature(lanes: int, word_bytes: int) -> wiring.Signature:
    """The LINK unit reaches the router through this port."""
    words = stream.Signature(8 * word_bytes)
    lane = wiring.Signature(
        {
            "sent": Out(words),  # the words of this chip's packets
            "arrived": In(words),  # those of the packets for this chip
        }
    )
    return wiring.Signature(
        {
            # One for each link. Amaranth cannot flip an array within a signature.
            **{f"lane{number}": Out(lane) for number in range(lanes)},
            # The host's writes to the table of peers.
            "peer": In(packets.entry_signature(CHIP_BITS)),
            "enabled": In(1),  # the host has turned the links on
        }
    )


class Node(wiring.Component):
    """Adds the registers that turn the router on, fill its tables and report on its links."""

    def __init__(self, ports: int, word_bytes: int) -> None:
        self.ports, self.word_bytes = ports, word_bytes
        super().__init__(
            {
                "registers": Out(register_bus()),  # read as zero but for the links' own
                "links": Out(packets.links_signature(ports, word_bytes)),  # to the other chips
                "network": In(network_signature(ports, word_bytes)),  # from the LINK unit
                "first_row": Out(32),  # the register of that name
                # How many links start to send again, in this cycle.
                "retries": Out(range(ports + 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        router, bus, network = Router(self.ports, self.word_bytes), self.registers, self.network
        m.submodules.router = ResetInserter(~network.enabled)(router)
        connect(m, router.links, flipped(self.links))
        for number in range(self.ports):
            lane = getattr(network, f"lane{number}")
            connect(m, flipped(lane.sent), router.sent[number])
            connect(m, router.arrived[number], flipped(lane.arrived))

        def written(register: registers.Register) -> Value:
            return bus.write & (bus.address == register.offset)

        for register, table in ((registers.ROUTE, router.table), (registers.PEER, network.peer)):
            m.d.comb += [
                table.valid.eq(written(register)),
                table.payload.index.eq(bus.write_data[registers.TABLE_SHIFT :]),
                table.payload.value.eq(bus.write_data),
            ]
        heard = Signal.like(router.sound)
        cleared = Mux(written(registers.LINKS_HEARD), bus.write_data, 0)
        m.d.sync += [
            heard.eq(heard & ~cleared | router.sound),
            self.retries.eq(sum(router.retries)),
            bus.read_data.eq(0),
        ]
        with m.If(written(registers.LINKS_ENABLE)):
            m.d.sync += network.enabled.eq(bus.write_data)
        with m.If(written(registers.FIRST_ROW)):
            m.d.sync += self.first_row.eq(bus.write_data)
        for register, value in (
            (registers.FIRST_ROW, self.first_row),
            (registers.LINKS_ENABLE, network.enabled),
            (registers.LINKS_HEARD, heard),
        ):
            with m.If(bus.address == register.offset):
                m.d.sync += bus.read_data.eq(value)
        return m
