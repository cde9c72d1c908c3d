"""Puts the endpoint on LitePCIe's PHY interface, by which AMD's 7-series block is reached."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.config import Config
from tpugen_hdl.pcie.endpoint import Endpoint, common_members
from tpugen_hdl.pcie.tlp import swapped
from tpugen_hdl.pipeline import fires

_TLPS = wiring.Signature(
    {
        "valid": Out(1),  # a beat is offered
        "ready": In(1),  # and taken
        "first": Out(1),  # it starts its TLP
        "last": Out(1),  # it ends it
        "dat": Out(64),  # two DWs, the earlier one lower; the first byte of each is its highest
        "be": Out(8),  # the bytes in use
    }
)
_MSI = wiring.Signature(
    {
        "valid": Out(1),  # an interrupt is asked for
        "ready": In(1),  # and sent
        "dat": Out(8),  # its vector, always 0
    }
)
# These have the names of the PHY's own attributes.
_PHY = wiring.Signature(
    {
        "source": Out(_TLPS),  # from the host
        "sink": In(_TLPS),  # to the host
        "msi": In(_MSI),  # interrupts
        "id": Out(16),  # this function's bus, device and function numbers
        "max_request_size": Out(16),  # in bytes
        "max_payload_size": Out(16),  # likewise
        "bus_master_enable": Out(1),  # it may make requests of its own
        "msi_enable": Out(1),  # it may interrupt
    }
)
_SMALLEST_BYTES = 128


class LitePcieShell(wiring.Component):
    """It fits a big-endian PHY of 64 bits, such as S7PCIEPHY."""

    def __init__(self, config: Config) -> None:
        self.config = config
        members = {"phy": In(_PHY)}  # its streams and its settings
        super().__init__(members | common_members(config))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        endpoint, phy = Endpoint(self.config), self.phy
        endpoint.place(m, self)
        rx, tx, cfg = endpoint.rx, endpoint.tx, endpoint.cfg
        is_first = Signal(init=1)
        with m.If(fires(phy.sink)):
            m.d.sync += is_first.eq(phy.sink.last)
        m.d.comb += [
            rx.tvalid.eq(phy.source.valid),
            rx.tlast.eq(phy.source.last),
            rx.tdata.eq(swapped(phy.source.dat)),
            rx.tkeep.eq(phy.source.be),
            phy.source.ready.eq(rx.tready),
            phy.sink.valid.eq(tx.tvalid),
            phy.sink.first.eq(is_first),
            phy.sink.last.eq(tx.tlast),
            phy.sink.dat.eq(swapped(tx.tdata)),
            phy.sink.be.eq(tx.tkeep),
            tx.tready.eq(phy.sink.ready),
            cfg.id.eq(phy.id),
            cfg.bus_master_enable.eq(phy.bus_master_enable),
            cfg.msi_enable.eq(phy.msi_enable),
            # The endpoint has no use for more than twice the smallest.
            cfg.max_payload.eq(phy.max_payload_size > _SMALLEST_BYTES),
            cfg.max_read_request.eq(phy.max_request_size > _SMALLEST_BYTES),
            endpoint.interrupt.ready.eq(~phy.msi.valid & ~tx.tvalid),  # behind the last write
        ]
        m.d.sync += phy.msi.valid.eq(fires(endpoint.interrupt) | (phy.msi.valid & ~phy.msi.ready))
        return m
