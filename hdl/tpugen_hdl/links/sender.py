"""Executes SEND."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies, packets
from tpugen.spec.packets import CHIP_BITS, PAYLOAD_WORDS, SENDING_ACCESSES
from tpugen_hdl.links.packets import HEADER, entry_signature
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.pipeline import Fifo, delayed, fires, require_depth, tally


class Sender(wiring.Component):
    """Looks up its three peers, checks both ranges, and cuts the bytes into packets."""

    def __init__(
        self, send: data.StructLayout, buffer: BufferShape, word_bytes: int, parts: int
    ) -> None:
        self._buffer_bytes, self._word_bytes, self._parts = buffer.size, word_bytes, parts
        self._packet_bytes = PAYLOAD_WORDS * word_bytes
        super().__init__(
            {
                "instruction": In(stream.Signature(send)),  # taken with its last word
                "peer": In(entry_signature(CHIP_BITS)),  # the host's writes to the table of peers
                "buffer": Out(buffer.spare_port()),  # reads `parts` words at a time
                "words": Out(stream.Signature(8 * word_bytes)),  # the packets, headers included
                "sent_bytes": Out(range(word_bytes + 1)),  # of payload, taken in this cycle
                "outside": Out(1),  # holds while either range lies outside the buffer
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, peers = self.instruction.payload, self._add_peers(m)
        # Three look-ups go through one pipeline: the source's block, the target's, and the chip.
        rank, stride = delayed(m, peers.read_data, name="rank"), Signal.like(op.stride)
        block_offset = delayed(m, rank * stride, name="block_offset")
        source, target = (Signal(len(block_offset) + 1, name=n) for n in ("source", "target"))
        unread = Signal.like(op.length)
        unsent = Signal.like(op.length)
        header = Signal(HEADER)
        word = Signal(range(PAYLOAD_WORDS + packets.HEADER_WORDS))
        fetched, most = self._read(m, source, unread), self._packet_bytes

        require_depth("FIND_SOURCE to ADD_TARGET", built=5, stated=latencies.SEND_SETUP)
        require_depth("PLAN with SEND", built=2, stated=latencies.NEXT_PACKET)
        with m.FSM():
            with m.State("FIND_SOURCE"):
                m.d.comb += peers.read_address.eq(op.block)
                with m.If(self.instruction.valid):
                    m.next = "FIND_TARGET"
            with m.State("FIND_TARGET"):
                m.d.comb += peers.read_address.eq(op.remote_block)
                m.d.sync += [stride.eq(op.stride), unsent.eq(op.length)]
                m.next = "MULTIPLY"
            with m.State("MULTIPLY"):
                m.d.sync += stride.eq(op.remote_stride)
                m.next = "ADD_SOURCE"
            with m.State("ADD_SOURCE"):
                m.d.sync += source.eq(op.address + block_offset)
                m.next = "ADD_TARGET"
            with m.State("ADD_TARGET"):
                m.d.sync += target.eq(op.remote_address + block_offset)
                m.next = "CHECK"
            with m.State("CHECK"):
                with m.If(Mux(source > target, source, target) + op.length > self._buffer_bytes):
                    m.d.comb += self.outside.eq(1)
                with m.Else():
                    m.d.sync += unread.eq(op.length)
                    m.next = "PLAN"
            with m.State("PLAN"):
                self._fill_header(m, header, rank, unsent)
                m.d.sync += word.eq(0)
                m.next = "SEND"
            with m.State("SEND"):
                is_last = self._offer_word(m, word, header, target, fetched)
                with m.If(fires(self.words)):
                    m.d.sync += word.eq(word + 1)
                    with m.If(is_last & (unsent > most)):
                        m.d.sync += [unsent.eq(unsent - most), target.eq(target + most)]
                        m.next = "PLAN"
                    with m.Elif(is_last):
                        m.d.comb += self.instruction.ready.eq(1)
                        m.next = "FIND_SOURCE"
        return m

    def _add_peers(self, m: Module) -> Ram:
        """The table gives the chip that the packets go to, unless a state asks it for another."""
        m.submodules.peers = peers = Ram(CHIP_BITS, packets.PEERS)
        m.d.comb += [
            peers.write.eq(self.peer.valid),
            peers.write_address.eq(self.peer.payload.index),
            peers.write_data.eq(self.peer.payload.value),
            peers.read_address.eq(self.instruction.payload.to),
        ]
        return peers

    def _fill_header(self, m: Module, header: data.View, chip: Value, unsent: Value) -> None:
        """The next packet takes as many of the `unsent` bytes as fit. Only the last notifies."""
        op, most, width = self.instruction.payload, self._packet_bytes, self._word_bytes
        final_byte = Mux(unsent > most, most, unsent) + packets.HEADER_WORDS * width - 1
        m.d.sync += [
            header.to.eq(chip),
            header.final_word.eq(final_byte[address_bits(width) :]),
            header.final_byte.eq(final_byte[: address_bits(width)]),
            header.add.eq(op.add),
            header.notify.eq(op.notify & (unsent <= most)),
            header.flag.eq(op.flag),
        ]

    def _offer_word(
        self, m: Module, word: Value, header: data.View, target: Value, fetched: stream.Interface
    ) -> Value:
        """Offers the header, then the target, then the payload. Returns whether `word` is last."""
        is_last, in_header = word == header.final_word, word < packets.HEADER_WORDS
        part = (word - packets.HEADER_WORDS)[: address_bits(self._parts)]
        payload = fetched.payload.word_select(part, 8 * self._word_bytes)
        m.d.comb += [
            self.words.valid.eq(in_header | fetched.valid),
            self.words.payload.eq(Mux(in_header, Mux(word, target, header), payload)),
        ]
        with m.If(fires(self.words)), m.If(~in_header):
            m.d.comb += fetched.ready.eq(is_last | part.all())
            m.d.comb += self.sent_bytes.eq(Mux(is_last, header.final_byte + 1, self._word_bytes))
        return is_last

    def _read(self, m: Module, address: Signal, left: Signal) -> stream.Interface:
        """Reads ahead while any bytes are `left`, and returns what it has read."""
        size, request = self._parts * self._word_bytes, self.buffer.access
        m.submodules.fetched = fetched = Fifo(8 * size, SENDING_ACCESSES)
        owed = tally(m, SENDING_ACCESSES, up=fires(request), down=fires(fetched.o), name="owed")
        m.d.comb += [
            request.valid.eq((left != 0) & (owed != SENDING_ACCESSES)),
            request.payload.address.eq(address),
            fetched.i.valid.eq(self.buffer.data.valid),
            fetched.i.payload.eq(self.buffer.data.payload),
        ]
        with m.If(fires(request)):
            m.d.sync += [address.eq(address + size), left.eq(Mux(left > size, left - size, 0))]
        return fetched.o
