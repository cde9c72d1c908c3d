"""Describes the receiving half of a link."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen_hdl.links import packets
from tpugen_hdl.links.packets import ANSWER, COUNT_BITS, FRAME, Checksum
from tpugen_hdl.pipeline import delayed


class Receiver(wiring.Component):
    """Passes on the words of any frame, but `commits` only the next packet, with a sound CRC.

    It believes nothing of a frame that is not `sound`. The next sound one shows by its number
    whether a packet was lost, and it then asks for a new `epoch`, once.
    """

    def __init__(self, word_bytes: int) -> None:
        self.word_bytes = word_bytes
        super().__init__(
            {
                "wire": In(packets.wire_signature(word_bytes)),  # from the far end
                # The packet of any frame, even a damaged one.
                "beats": Out(packets.beat_signature(word_bytes)),
                "commits": Out(1),  # that packet was sound, and the next in order
                "sound": Out(1),  # pulses at the end of a frame whose CRC is right
                # The number of the next packet, for the far end to hear.
                "expected": Out(COUNT_BITS),
                "epoch": Out(1),  # changes to ask the far end to send again
                "heard": Out(ANSWER),  # the far end's latest answer
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.checksum = checksum = Checksum(self.word_bytes)
        word = delayed(m, self.wire.data, latencies.RECEIVE, name="word")
        first = delayed(m, self.wire.first, latencies.RECEIVE, name="first", reset=True)
        frame = Signal(FRAME)
        beat = self.beats.payload
        in_packet = Signal()
        at_crc = Signal()
        m.d.comb += [
            checksum.start.eq(first),
            checksum.word.eq(word),
            self.beats.valid.eq(in_packet & ~first),
            beat.data.eq(word),
            beat.channel.eq(frame.packet.channel),
            beat.last.eq(beat.index == frame.packet.final_word),
            self.sound.eq(at_crc & ~first & (word == checksum.value)),
        ]
        with m.If(first):
            has_packet = FRAME(word[: FRAME.size]).has_packet
            m.d.sync += [frame.eq(word), beat.index.eq(0)]
            m.d.sync += [in_packet.eq(has_packet), at_crc.eq(~has_packet)]
        with m.Else():
            m.d.sync += beat.index.eq(beat.index + 1)
            m.d.sync += [in_packet.eq(in_packet & ~beat.last), at_crc.eq(in_packet & beat.last)]

        with m.If(self.sound):
            m.d.sync += self.heard.eq(frame.answer)
            with m.If(frame.number == self.expected):
                m.d.comb += self.commits.eq(frame.has_packet)
                m.d.sync += self.expected.eq(self.expected + frame.has_packet)
            with m.Else():
                m.d.sync += self.epoch.eq(~frame.epoch)
        return m
