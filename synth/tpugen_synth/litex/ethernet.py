"""Puts LiteEth's UDP stack behind the shell's streams of 32-bit words."""

from ipaddress import IPv4Address
from types import SimpleNamespace
from typing import Any

from liteeth.core import LiteEthUDPIPCore
from liteeth.phy.ecp5rgmii import LiteEthPHYRGMII
from liteeth.phy.model import LiteEthPHYModel
from litex.soc.interconnect import stream
from migen import Cat, If, Signal

from tpugen.spec import link
from tpugen_synth.litex.ports import Ported
from tpugen_synth.pins import ETHERNET_PINS, MODEL_PINS

_WORD_BITS = 8 * link.DATAGRAM_WORD_BYTES
_WORD = [("data", _WORD_BITS)]
_FRAME_WORDS = 2 * link.FRAME_BYTES // link.DATAGRAM_WORD_BYTES  # with every byte escaped
_OWN_MAC = 0x02 << 40  # locally administered; the IP address fills its lower bytes


class EthernetModule(Ported):
    """Carries the host link over UDP, and answers ARP and ping.

    Each reply goes to whoever sent the latest datagram to the link's port.
    """

    def __init__(self, address: str, hertz: float, *, modelled: bool) -> None:
        super().__init__()
        self.comb += self.cd_sys.clk.eq(self.port("sys_clock"))
        self.phy = phy = self._model() if modelled else self._rgmii()
        number = int(IPv4Address(address))
        self.stack = stack = LiteEthUDPIPCore(
            *(phy, _OWN_MAC | number, number, int(hertz), 1, _WORD_BITS),
            with_ip_broadcast=False,
            with_sys_datapath=True,
        )
        port = stack.udp.crossbar.get_port(link.UDP_PORT, _WORD_BITS)
        self._receive(port.source)
        self._send(port.sink, port.source)

    def _model(self) -> Any:
        pads = {pad: self.port(pad, bits) for pad, (_, bits) in MODEL_PINS.items()}
        return LiteEthPHYModel(SimpleNamespace(**pads))

    def _rgmii(self) -> Any:
        """Returns an RGMII PHY with no receive delay, as the board's PHY chip adds its own."""
        pads = {pad: self.port(f"pad_{pad}", bits) for pad, (*_, bits) in ETHERNET_PINS.items()}
        clocks = SimpleNamespace(rx=pads["rx_clk"], tx=pads["tx_clk"])
        return LiteEthPHYRGMII(
            clocks, SimpleNamespace(**pads), rx_delay=0, with_inband_status=False
        )

    def _receive(self, source: Any) -> None:
        """Passes the datagrams' words to the core through a FIFO.

        The wire is faster than the link, so all the frames in flight may have to wait here.
        """
        waiting = self.crossing(_WORD, link.FRAMES_IN_FLIGHT * _FRAME_WORDS, to="core")
        self.comb += [
            source.connect(waiting.sink, keep={"valid", "ready", "data"}),
            self.port("received_valid").eq(waiting.source.valid),
            self.port("received_payload", _WORD_BITS).eq(waiting.source.data),
            waiting.source.ready.eq(self.port("received_ready")),
        ]

    def _send(self, sink: Any, source: Any) -> None:
        """Gathers each reply whole and then sends it, as a datagram starts with its length."""
        replies = self.crossing(_WORD, 4, to="sys")
        self.reply = reply = stream.SyncFIFO(_WORD, 2 * _FRAME_WORDS - 1, buffered=True)
        is_whole, peer = Signal(), Signal(len(source.ip_address) + len(source.src_port))
        gathers = replies.source.valid & ~is_whole
        self.comb += [
            replies.sink.valid.eq(self.port("sent_valid")),
            Cat(replies.sink.data, replies.sink.last).eq(self.port("sent_payload", _WORD_BITS + 1)),
            self.port("sent_ready").eq(replies.sink.ready),
            If(~is_whole, replies.source.connect(reply.sink)),
            reply.source.connect(sink, keep={"data", "last"}),
            sink.valid.eq(reply.source.valid & is_whole),
            reply.source.ready.eq(sink.ready & is_whole),
            sink.last_be.eq(sink.last << link.DATAGRAM_WORD_BYTES - 1),
            sink.src_port.eq(link.UDP_PORT),
        ]
        self.sync += [
            If(source.valid, peer.eq(Cat(source.ip_address, source.src_port))),
            If(
                gathers,
                is_whole.eq(replies.source.last),
                sink.length.eq(sink.length + link.DATAGRAM_WORD_BYTES),
                Cat(sink.ip_address, sink.dst_port).eq(peer),
            ),
            If(sink.valid & sink.ready & sink.last, is_whole.eq(0), sink.length.eq(0)),
        ]
