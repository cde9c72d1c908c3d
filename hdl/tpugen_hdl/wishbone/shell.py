"""Puts the core behind Wishbone ports."""

from amaranth import Cat, Const, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec.config import Config
from tpugen.spec.registers import ADDRESS_BITS
from tpugen_hdl.host.bus import HOST_ADDRESS_BITS
from tpugen_hdl.host.masters import MasteringCore
from tpugen_hdl.links.packets import link_members
from tpugen_hdl.pipeline import named
from tpugen_hdl.wishbone.master import WishboneMaster, wishbone_signature


class WishboneShell(wiring.Component):
    """The registers are a slave that answers in the next cycle, and one master reaches all memory.

    A write of part of a register is refused, with `err`.
    """

    def __init__(self, config: Config) -> None:
        self.config = config = config.on_one_port(bus_bits=config.bus_bits or 32)
        master = wishbone_signature(HOST_ADDRESS_BITS, config.bus_bits // 8, bursts=True)
        super().__init__(
            {
                "s_wb": In(wishbone_signature(ADDRESS_BITS, 4, bursts=False)),  # the registers
                "m_wb": Out(master),  # the program, its inputs and results, and the weights
                "irq": Out(1),  # high while an enabled event is pending
            }
            | link_members(config)
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ports = core = MasteringCore(self.config)
        m.submodules.master = master = WishboneMaster(len(self.m_wb.sel))
        connect(m, core.memory_read, master.read)
        connect(m, core.memory_write, master.write)
        connect(m, master.wb, flipped(self.m_wb))
        if self.config.links:
            connect(m, core.links, flipped(self.links))

        wb, registers = self.s_wb, core.registers
        asks = named(m, wb.cyc & wb.stb & ~wb.ack & ~wb.err, "asks")
        is_partial = named(m, wb.we & ~wb.sel.all(), "is_partial")
        m.d.comb += [
            registers.address.eq(Cat(Const(0, 2), wb.adr)),
            registers.write.eq(asks & wb.we & ~is_partial),
            registers.write_data.eq(wb.dat_w),
            wb.dat_r.eq(registers.read_data),
        ]
        m.d.sync += [
            wb.ack.eq(asks & ~is_partial),
            wb.err.eq(asks & is_partial),
            self.irq.eq(core.irq),
        ]
        return m
