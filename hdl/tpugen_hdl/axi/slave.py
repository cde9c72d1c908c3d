"""The registers as an AXI4-Lite slave."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.registers import ADDRESS_BITS
from tpugen_hdl.host.bus import register_bus

_OKAY, _SLVERR = 0b00, 0b10


def lite_signature() -> wiring.Signature:
    """Seen from the master."""
    address = {"addr": Out(ADDRESS_BITS), "prot": Out(3), "valid": Out(1), "ready": In(1)}
    return wiring.Signature(
        {channel + name: member for channel in ("aw", "ar") for name, member in address.items()}
        | {"wdata": Out(32), "wstrb": Out(4), "wvalid": Out(1), "wready": In(1)}
        | {"bresp": In(2), "bvalid": In(1), "bready": Out(1)}
        | {"rdata": In(32), "rresp": In(2), "rvalid": In(1), "rready": Out(1)}
    )


class LiteSlave(wiring.Component):
    """Reads and writes take turns. A write of part of a register is refused, with SLVERR."""

    def __init__(self) -> None:
        super().__init__({"axi": In(lite_signature()), "registers": In(register_bus())})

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
