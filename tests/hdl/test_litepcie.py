"""The byte order in which the bench plays LitePCIe's PHY, against LitePCIe's own packetizer."""

import pytest
from cocotbext.pcie.core.tlp import Tlp, TlpType
from cocotbext.pcie.core.utils import PcieId
from litepcie.common import msi_layout, phy_layout
from litepcie.phy.s7pciephy import S7PCIEPHY
from litepcie.tlp.packetizer import LitePCIeTLPPacketizer
from migen.sim import run_simulation

from tests.common import CONFIGS
from tpugen_cosim.hosts.litepcie_phy import LitePciePhy
from tpugen_hdl.generator import top_of

DATA = bytes(range(1, 17))


def packetized_write():
    packetizer, beats = LitePCIeTLPPacketizer(64, S7PCIEPHY.endianness), []
    sink, source = packetizer.req_sink, packetizer.source

    def send():
        fields = {"we": 1, "adr": 0x1234_5678, "len": 4, "req_id": 0x0100, "tag": 9, "valid": 1}
        for start in (0, 8):
            word = int.from_bytes(DATA[start : start + 8], "little")
            for name, value in (
                fields | {"dat": word, "first": start == 0, "last": start == 8}
            ).items():
                yield getattr(sink, name).eq(value)
            yield
            while not (yield sink.ready):
                yield
        yield sink.valid.eq(0)

    def receive():
        yield source.ready.eq(1)
        for _ in range(30):
            yield
            if (yield source.valid):
                beats.append(((yield source.dat), (yield source.be)))

    run_simulation(packetizer, [send(), receive()])
    return beats


def test_a_tlp_lies_on_the_pins_as_litepcie_puts_it():
    tlp = Tlp()
    tlp.fmt_type, tlp.requester_id, tlp.tag = TlpType.MEM_WRITE, PcieId(1, 0, 0), 9
    tlp.set_addr_be_data(0x1234_5678, DATA)
    beats = packetized_write()
    assert [used for _, used in beats] == [0xFF, 0xFF, 0xFF, 0x0F]
    on_link = b"".join(LitePciePhy.on_pins(word.to_bytes(8, "little")) for word, _ in beats)
    assert on_link[:28] == tlp.pack()


@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
def test_the_streams_have_litepcies_fields():
    phy = top_of(CONFIGS["1x1"], "pcie:litepcie").phy
    for stream, fields in ((phy.source, phy_layout(64).payload_layout), (phy.msi, msi_layout())):
        assert [(name, len(getattr(stream, name))) for name, _ in fields] == fields
