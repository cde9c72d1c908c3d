"""Makes the registers an AXI4-Lite slave."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.registers import ADDRESS_BITS
from tpugen_hdl.host.bus import register_bus

_OKAY, _SLVERR = 0b00, 0b10


def lite_signature() -> wiring.Signature:
    """This AXI4-Lite port is seen from its master."""
    return wiring.Signature(
        {
            "awaddr": Out(ADDRESS_BITS),  # of a register to write
            "awprot": Out(3),  # ignored
            "awvalid": Out(1),  # that address is offered
            "awready": In(1),  # and taken, together with its data
            "araddr": Out(ADDRESS_BITS),  # of a register to read
            "arprot": Out(3),  # ignored
            "arvalid": Out(1),  # that address is offered
            "arready": In(1),  # and taken
            "wdata": Out(32),  # the value to write
            "wstrb": Out(4),  # its bytes, which must be all four
            "wvalid": Out(1),  # that value is offered
            "wready": In(1),  # and taken
            "bresp": In(2),  # OKAY, or SLVERR for part of a register
            "bvalid": In(1),  # that answer is offered
            "bready": Out(1),  # and taken
            "rdata": In(32),  # the value that was read
            "rresp": In(2),  # always OKAY
            "rvalid": In(1),  # that value is offered
            "rready": Out(1),  # and taken
        }
    )


class LiteSlave(wiring.Component):
    """Reads and writes take turns. A write of part of a register is refused, with SLVERR."""

    def __init__(self) -> None:
        super().__init__(
            {
                "axi": In(lite_signature()),  # from the host
                "registers": In(register_bus()),  # to the core
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axi, registers, whole = self.axi, self.registers, self.axi.wstrb.all()
        word = Signal(ADDRESS_BITS - 2)
        m.d.comb += [registers.address.eq(word << 2), registers.write_data.eq(axi.wdata)]
        m.d.sync += [
            axi.bvalid.eq(axi.bvalid & ~axi.bready),
            axi.rvalid.eq(axi.rvalid & ~axi.rready),
        ]
        with m.FSM():
            with m.State("IDLE"):
                with m.If(axi.awvalid & axi.wvalid & ~axi.bvalid):
                    m.d.sync += word.eq(axi.awaddr[2:])
                    m.next = "WRITE"
                with m.Elif(axi.arvalid & ~axi.rvalid):
                    m.d.sync += word.eq(axi.araddr[2:])
                    m.next = "READ"
            with m.State("WRITE"):
                m.d.comb += [axi.awready.eq(1), axi.wready.eq(1), registers.write.eq(whole)]
                m.d.sync += [axi.bvalid.eq(1), axi.bresp.eq(Mux(whole, _OKAY, _SLVERR))]
                m.next = "IDLE"
            with m.State("READ"):
                m.d.comb += axi.arready.eq(1)
                m.next = "ANSWER"
            with m.State("ANSWER"):
                m.d.sync += [axi.rvalid.eq(1), axi.rdata.eq(registers.read_data)]
                m.next = "IDLE"
        return m
