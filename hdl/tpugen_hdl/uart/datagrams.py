"""Carries the link's bytes in the 32-bit words of a network's datagrams."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.link import DATAGRAM_WORD_BYTES, END
from tpugen_hdl.pipeline import Loop, flow
from tpugen_hdl.uart.frames import FRAME_BYTE

_WORD_BITS = 8 * DATAGRAM_WORD_BYTES


def network_port() -> wiring.Signature:
    sent = data.StructLayout({"word": _WORD_BITS, "last": 1})
    return wiring.Signature(
        {
            "received": In(stream.Signature(_WORD_BITS)),  # of one datagram after another
            "sent": Out(stream.Signature(sent)),  # with each datagram's last marked
        }
    )


class Datagrams(wiring.Component):
    """Sends each reply as a datagram, filled up to whole words with END."""

    def __init__(self) -> None:
        super().__init__(
            {
                "network": Out(network_port()),  # to the UDP port
                "requests": Out(flow(8)),  # in every other cycle, as the link wants them
                "replies": In(stream.Signature(FRAME_BYTE)),  # from the link
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        received, sent = self.network.received, self.network.sent
        step = Loop(m, 2 * DATAGRAM_WORD_BYTES - 1, received.valid, "step")
        m.d.comb += received.ready.eq(step.last)
        m.d.sync += [
            self.requests.valid.eq(step.index[0]),
            self.requests.payload.eq(received.payload.word_select(step.index[1:], 8)),
        ]

        shifts, has_ended = Signal(name="shifts"), sent.payload.last
        place = Loop(m, DATAGRAM_WORD_BYTES - 1, shifts, "place")
        m.d.comb += [
            self.replies.ready.eq(~sent.valid & ~has_ended),
            shifts.eq(~sent.valid & (has_ended | self.replies.valid)),
        ]
        with m.If(shifts):
            byte = Mux(has_ended, END, self.replies.payload.byte)
            m.d.sync += [
                sent.payload.word.eq(Cat(sent.payload.word[8:], byte)),
                has_ended.eq(has_ended | self.replies.payload.last),
                sent.valid.eq(place.last),
            ]
        with m.Elif(sent.valid & sent.ready):
            m.d.sync += [sent.valid.eq(0), has_ended.eq(0)]
        return m
