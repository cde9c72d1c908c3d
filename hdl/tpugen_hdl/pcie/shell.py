"""Makes the core a PCIe endpoint, behind a hard block that passes plain TLPs."""

from amaranth import C, Cat, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec.config import Config
from tpugen_hdl.pcie.endpoint import SETTINGS, Endpoint, common_members
from tpugen_hdl.pcie.tlp import memory_request, tlp_stream

_MSI = {
    "msi_address": Out(64),  # where an interrupt writes
    "msi_data": Out(16),  # and what
}


class PcieShell(wiring.Component):
    """The registers are in BAR0, the window and the weights in host memory, and it has one MSI."""

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "s_axis_rx": In(tlp_stream()),  # TLPs from the hard block
                "rx_np_ok": Out(1),  # it may pass on requests that need a reply
                "m_axis_tx": Out(tlp_stream()),  # TLPs to the hard block
                "cfg": In(wiring.Signature(SETTINGS | _MSI)),  # what the host has set
            }
            | common_members(config)
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        endpoint, cfg = Endpoint(self.config), self.cfg
        endpoint.place(m, self)
        connect(m, flipped(self.s_axis_rx), endpoint.rx)
        connect(m, endpoint.tx, flipped(self.m_axis_tx))
        m.d.comb += [getattr(endpoint.cfg, name).eq(getattr(cfg, name)) for name in SETTINGS]

        message, address = endpoint.message, Cat(C(0, 2), cfg.msi_address[2:])
        fields = {"has_data": 1, "length": 1, "first_enables": 0b1111, "requester": cfg.id}
        m.d.comb += [
            self.rx_np_ok.eq(endpoint.np_ok),
            message.valid.eq(endpoint.interrupt.valid),
            message.header.eq(memory_request(m, address, **fields)),
            message.data.eq(Cat(cfg.msi_data, C(0, 16)).replicate(2)),
            endpoint.interrupt.ready.eq(message.sent),
        ]
        return m
