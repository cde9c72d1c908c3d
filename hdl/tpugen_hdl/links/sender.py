"""Describes one lane of the LINK unit, which turns SENDs into packets."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import latencies, packets
from tpugen.spec.packets import LANE_SENDS, PAYLOAD_WORDS, SENDING_ACCESSES
from tpugen_hdl.links.packets import HEADER
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.pipeline import Fifo, fires, require_depth, tally


def parcel_layout(buffer: BufferShape) -> data.StructLayout:
    """Returns the layout of a SEND whose peers are looked up.

    Its `header` lacks only each packet's size.
    """
    places = dict.fromkeys(("source", "target"), buffer.address_bits)
    return data.StructLayout({"header": HEADER, "length": range(buffer.size + 1)} | places)


class Sender(wiring.Component):
    """Sends a word a cycle. It reads ahead, into the next parcel too, `parts` words at a time."""

    def __init__(self, buffer: BufferShape, word_bytes: int, parts: int) -> None:
        self._word_bytes, self._parts = word_bytes, parts
        super().__init__(
            {
                "parcels": In(stream.Signature(parcel_layout(buffer))),  # sent in order
                "buffer": Out(buffer.spare_port(parts * word_bytes)),  # reads their bytes
                "words": Out(stream.Signature(8 * word_bytes)),  # the packets, headers included
                "sent_bytes": Out(range(word_bytes + 1)),  # of payload, taken in this cycle
                "finished": Out(1),  # pulses with a parcel's last word
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.unread = unread = Fifo(self.parcels.payload.shape(), LANE_SENDS)
        m.submodules.unsent = unsent = Fifo(self.parcels.payload.shape(), LANE_SENDS)
        connect(m, flipped(self.parcels), unread.i)
        self._send(m, unsent.o, self._read(m, unread.o, unsent.i))
        return m

    def _read(
        self, m: Module, parcels: stream.Interface, begun: stream.Interface
    ) -> stream.Interface:
        """Passes each parcel on as it begins to read it, and returns what it has read."""
        size, request = self._parts * self._word_bytes, self.buffer.access
        m.submodules.fetched = fetched = Fifo(8 * size, SENDING_ACCESSES)
        owed = tally(m, SENDING_ACCESSES, up=fires(request), down=fires(fetched.o), name="owed")
        address, left = Signal.like(parcels.payload.source), Signal.like(parcels.payload.length)
        m.d.comb += [
            begun.valid.eq(parcels.valid & (left == 0)),
            begun.payload.eq(parcels.payload),
            parcels.ready.eq(fires(begun)),
            request.valid.eq((left != 0) & (owed != SENDING_ACCESSES)),
            request.payload.address.eq(address),
            fetched.i.valid.eq(self.buffer.data.valid),
            fetched.i.payload.eq(self.buffer.data.payload),
        ]
        with m.If(fires(begun)):
            m.d.sync += [address.eq(parcels.payload.source), left.eq(parcels.payload.length)]
        with m.If(fires(request)):
            m.d.sync += [address.eq(address + size), left.eq(Mux(left > size, left - size, 0))]
        return fetched.o

    def _send(self, m: Module, parcels: stream.Interface, fetched: stream.Interface) -> None:
        """Each packet takes as many of the bytes as fit. Only a parcel's last notifies."""
        parcel, width = parcels.payload, self._word_bytes
        most, gone = PAYLOAD_WORDS * width, Signal.like(parcel.length, name="gone")
        header, target = Signal(HEADER), Signal.like(parcel.target)
        word, ends = Signal(range(PAYLOAD_WORDS + packets.HEADER_WORDS)), Signal()
        left = (parcel.length - gone)[: len(gone)]
        final_byte = Mux(left > most, most, left) + packets.HEADER_WORDS * width - 1
        require_depth("PLAN with SEND", built=2, stated=latencies.NEXT_PACKET)
        with m.FSM():
            with m.State("PLAN"):
                m.d.sync += [
                    header.eq(parcel.header),
                    header.final_word.eq(final_byte[address_bits(width) :]),
                    header.final_byte.eq(final_byte[: address_bits(width)]),
                    header.notify.eq(parcel.header.notify & (left <= most)),
                    target.eq(parcel.target + gone),
                    ends.eq(left <= most),
                    word.eq(0),
                ]
                with m.If(parcels.valid):
                    m.next = "SEND"
            with m.State("SEND"):
                is_last = word == header.final_word
                self._offer(m, word, header, target, fetched, ends_parcel=is_last & ends)
                with m.If(fires(self.words)):
                    m.d.sync += word.eq(word + 1)
                    with m.If(is_last):
                        m.d.sync += gone.eq(Mux(ends, 0, gone + most))
                        m.d.comb += [parcels.ready.eq(ends), self.finished.eq(ends)]
                        m.next = "PLAN"

    def _offer(
        self,
        m: Module,
        word: Value,
        header: data.View,
        target: Value,
        fetched: stream.Interface,
        ends_parcel: Value,
    ) -> None:
        """Offers the header, then the target, then the payload."""
        in_header, part = word < packets.HEADER_WORDS, Signal(range(self._parts))
        payload = fetched.payload.word_select(part, 8 * self._word_bytes)
        size = Mux(word == header.final_word, header.final_byte + 1, self._word_bytes)
        m.d.comb += [
            self.words.valid.eq(in_header | fetched.valid),
            self.words.payload.eq(Mux(in_header, Mux(word, target, header), payload)),
        ]
        with m.If(fires(self.words) & ~in_header):
            m.d.comb += [fetched.ready.eq(ends_parcel | part.all()), self.sent_bytes.eq(size)]
            m.d.sync += part.eq(Mux(ends_parcel, 0, part + 1))
