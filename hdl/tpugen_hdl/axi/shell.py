"""Puts the core behind AXI ports, with the names by which vendor tools recognise them."""

from amaranth import ClockDomain, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec.config import Config
from tpugen_hdl.axi.masters import read_channels, read_through, write_channels, write_through
from tpugen_hdl.axi.slave import LiteSlave, lite_signature
from tpugen_hdl.host.masters import MasteringCore, master_widths
from tpugen_hdl.links.packets import link_members

_PORTS = {"memory": "m_axi", "host": "m_axi_host", "weights": "m_axi_weights"}


class AxiShell(wiring.Component):
    """It runs on `aclk` and `aresetn`, whatever domain it is placed in.

    One master reaches the DMA window, and another the weights; with `shared_port`, one does both.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        members = {
            "aclk": In(1),  # the clock of every port, and of the core
            "aresetn": In(1),  # resets it all while low, at a clock edge
            "s_axi": In(lite_signature()),  # the registers
        }
        for name, width in master_widths(config).items():
            writes = write_channels(width) if name != "weights" or config.sparse else {}
            # The window, the weights, or both.
            members[_PORTS[name]] = Out(wiring.Signature(read_channels(width) | writes))
        members["irq"] = Out(1)  # high while an enabled event is pending
        super().__init__(members | link_members(config))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.sync = sync = ClockDomain(local=True)
        m.submodules.ports = core = MasteringCore(self.config)
        m.submodules.slave = slave = LiteSlave()
        m.d.comb += [sync.clk.eq(self.aclk), sync.rst.eq(~self.aresetn)]
        m.d.sync += self.irq.eq(core.irq)
        connect(m, flipped(self.s_axi), slave.axi)
        connect(m, slave.registers, core.registers)
        for name in core.widths:
            master = getattr(self, _PORTS[name])
            read_through(m, getattr(core, f"{name}_read"), master)
            if hasattr(master, "awvalid"):
                write_through(m, getattr(core, f"{name}_write"), master)
        if self.config.links:
            connect(m, core.links, flipped(self.links))
        return m
