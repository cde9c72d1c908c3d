"""Describes the sending half of a link."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.packets import CHANNELS, SLOT_WORDS, SLOTS
from tpugen_hdl.links import packets
from tpugen_hdl.links.packets import ANSWER, COUNT_BITS, FRAME, PACKET, Checksum
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.pipeline import delayed, require_depth


class Transmitter(wiring.Component):
    """Sends frames without pause, and keeps each packet until the far end has `heard` it.

    A channel has `room` while the far inbox has a slot for it. When the far end asks for a new
    epoch, it `retries` from the first packet that is missing there. No timer is involved.
    """

    def __init__(self, word_bytes: int) -> None:
        self.word_bytes = word_bytes
        super().__init__(
            {
                "beats": In(packets.beat_signature(word_bytes)),  # a packet from the crossbar
                "room": Out(CHANNELS),  # the channels that can take a whole packet
                "answer": In(ANSWER),  # what this end has to say, in every frame
                "heard": In(ANSWER),  # what the far end last said
                "retries": Out(1),  # pulses as it goes back to send again
                "wire": Out(packets.wire_signature(word_bytes)),  # to the far end
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = Ram(8 * self.word_bytes, SLOTS * SLOT_WORDS)
        m.submodules.kept = kept = Memory(shape=PACKET, depth=SLOTS, init=[])
        m.submodules.checksum = checksum = Checksum(self.word_bytes)
        taken = self._keep(m, words, kept)

        frame = Signal(FRAME)
        index = Signal(range(SLOT_WORDS))
        opens = Signal()
        closes = Signal()
        packet = kept.read_port(domain="comb")
        number = Signal(COUNT_BITS)
        epoch = Signal()
        m.d.comb += [
            packet.addr.eq(number),
            frame.answer.eq(self.answer),
            frame.number.eq(number),
            frame.epoch.eq(epoch),
            frame.has_packet.eq(number != taken),
            frame.packet.eq(Mux(frame.has_packet, packet.data, 0)),
            words.read_address.eq(Cat(index, number)),
        ]
        with m.FSM():
            with m.State("OPEN"):
                m.d.comb += opens.eq(1)
                m.d.sync += index.eq(0)
                with m.If(frame.has_packet):
                    m.next = "PACKET"
                with m.Else():
                    m.next = "CLOSE"
            with m.State("PACKET"):
                m.d.sync += index.eq(index + 1)
                with m.If(index == packet.data.final_word):
                    m.d.sync += number.eq(number + 1)
                    m.next = "CLOSE"
            with m.State("CLOSE"):
                m.d.comb += [closes.eq(1), self.retries.eq(epoch != self.heard.epoch)]
                with m.If(self.retries):
                    m.d.sync += [number.eq(self.heard.expected), epoch.eq(~epoch)]
                m.next = "OPEN"

        # A packet is counted in one cycle, opens its frame in the next, and meets the CRC after.
        require_depth("opening a frame", built=3, stated=latencies.TRANSMIT)
        opened = delayed(m, opens, name="opened")
        word = Mux(opened, delayed(m, frame, name="opening"), words.read_data)
        m.d.comb += [checksum.start.eq(opened), checksum.word.eq(word)]
        m.d.sync += [
            self.wire.first.eq(opened),
            self.wire.data.eq(Mux(delayed(m, closes, name="closed"), checksum.value, word)),
        ]
        return m

    def _keep(self, m: Module, words: Ram, kept: Memory) -> Signal:
        """Returns the count of packets that have begun to come. One can leave as it comes."""
        beat, write = self.beats.payload, kept.write_port()
        taken = Signal(COUNT_BITS)
        sent = Signal(data.ArrayLayout(COUNT_BITS, CHANNELS))
        begins = self.beats.valid & (beat.index == 0)
        with m.If(begins):
            m.d.sync += [taken.eq(taken + 1), sent[beat.channel].eq(sent[beat.channel] + 1)]
        has_slot = (taken - self.heard.expected)[:COUNT_BITS] != SLOTS
        credits = Cat(
            (sent[n] - self.heard.freed[n])[:COUNT_BITS] != SLOTS for n in range(CHANNELS)
        )
        m.d.comb += [
            words.write.eq(self.beats.valid),
            words.write_address.eq(Cat(beat.index, taken - ~begins)),
            words.write_data.eq(beat.data),
            write.en.eq(begins),
            write.addr.eq(taken),
            write.data.channel.eq(beat.channel),
            write.data.final_word.eq(packets.header_of(beat.data).final_word),
            self.room.eq(Mux(has_slot, credits, 0)),
        ]
        return taken
