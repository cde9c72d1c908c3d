"""Writes the packets that arrive into the buffer, or adds them to what is there."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies, packets
from tpugen.spec.formats import ADDER_LATENCY, Addition
from tpugen_hdl.floats.arithmetic import sum_of_words
from tpugen_hdl.links.packets import HEADER
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.memory.buffer import write_layout
from tpugen_hdl.pipeline import Fifo, delayed, fires, first_n, flow, named, require_depth, tally


class Lander(wiring.Component):
    """Takes a word a cycle, and puts `parts` of them in an access. It waits only for the buffer."""

    def __init__(self, buffer: BufferShape, word_bytes: int, parts: int, *, adds: bool) -> None:
        self._buffer, self._word_bytes, self._adds = buffer, word_bytes, adds
        self.parts, self.depth = parts, packets.LANDING_WORDS // parts
        self._tags = {
            "address": range(buffer.size),
            "notify": 1,
            "flag": range(packets.FLAGS),
        }
        super().__init__(
            {
                # The packets for this chip, headers included.
                "words": In(stream.Signature(8 * word_bytes)),
                "reads": Out(buffer.spare_port(parts * word_bytes)),  # what a packet is added to
                "writes": Out(buffer.spare_port(parts * word_bytes)),  # the payload, or those sums
                # A packet that names this flag is all written.
                "notified": Out(flow(range(packets.FLAGS))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        width = self._word_bytes
        word = {"data": 8 * width, "mask": width, "part": range(self.parts), "ends": 1}
        word |= {"add": 1, "integers": 1}
        m.submodules.words = words = Fifo(
            data.StructLayout(self._tags | word), packets.LANDING_WORDS
        )
        m.submodules.addresses = addresses = Fifo(
            len(self.reads.access.payload.address), self.depth
        )
        self._parse(m, words.i, addresses.i)
        m.d.comb += [
            self.reads.access.valid.eq(addresses.o.valid),
            self.reads.access.payload.address.eq(addresses.o.payload),
            addresses.o.ready.eq(self.reads.access.ready),
        ]
        if self._adds:
            self._write(m, *self._add(m, words.o))
        else:
            m.d.comb += words.o.ready.eq(1)
            self._write(m, words.o.valid, words.o.payload)
        return m

    def _parse(self, m: Module, words: stream.Interface, addresses: stream.Interface) -> None:
        """It claims room for each access in all the later queues. An empty packet makes one too."""
        width, word = self._word_bytes, words.payload
        header = Signal(HEADER)
        index = Signal(range(packets.SLOT_WORDS))
        address = Signal.like(word.address)
        last = (index != 0) & (index == header.final_word)
        in_header = index < packets.HEADER_WORDS
        part = (index - packets.HEADER_WORDS)[: len(word.part)]
        begins = named(m, words.valid & (in_header | (part == 0)), "begins")
        claimed = tally(m, self.depth, up=begins, down=fires(self.writes.access), name="claimed")
        mask = Mux(last, first_n(header.final_byte + 1, width), -1)
        # Between runs, packets stay in the router: their sender may have started first.
        awake = delayed(m, Value.cast(1), name="awake", reset=True)
        m.d.comb += [
            self.words.ready.eq(awake & ((claimed != self.depth) | (~in_header & (part != 0)))),
            words.valid.eq(fires(self.words) & (last | ~in_header)),
            word.address.eq(address),
            word.notify.eq(header.notify & last),
            word.flag.eq(header.flag),
            word.data.eq(self.words.payload),
            word.mask.eq(Mux(in_header, 0, mask)),
            word.part.eq(Mux(in_header, 0, part)),
            word.ends.eq(last | part.all()),
            word.add.eq(header.add.any() & ~in_header),
            word.integers.eq(header.add == Addition.INTEGER),
            addresses.valid.eq(begins & word.add),
            addresses.payload.eq(address),
        ]
        with m.If(fires(self.words)):
            m.d.sync += index.eq(Mux(last, 0, index + 1))
            with m.If(index == 0):
                m.d.sync += header.eq(self.words.payload)
            with m.Elif(in_header):
                m.d.sync += address.eq(self.words.payload)
            with m.Elif(word.ends):
                m.d.sync += address.eq(address + self.parts * width)

    def _add(self, m: Module, words: stream.Interface) -> tuple[Value, data.View]:
        """Adds each word to the buffer's own, if its packet says so. Returns the words, later."""

        word = words.payload
        m.submodules.own = own = Fifo(self.parts * len(word.data), self.depth)
        here = own.o.payload.word_select(word.part, len(word.data))
        total = sum_of_words(m, here, word.data, word.integers)
        later = delayed(m, word, ADDER_LATENCY, name="later")
        result = Signal.like(word, name="result")
        m.d.comb += [
            own.i.valid.eq(self.reads.data.valid),
            own.i.payload.eq(self.reads.data.payload),
            words.ready.eq(~word.add | own.o.valid),
            own.o.ready.eq(words.valid & word.add & word.ends),
            result.eq(later),
            result.data.eq(Mux(later.add, total, later.data)),
        ]
        return delayed(m, fires(words), ADDER_LATENCY, name="added", reset=True), result

    def _write(self, m: Module, valid: Value, word: data.View) -> None:
        """Gathers words into whole accesses, and writes them."""

        width, access = self._word_bytes, self.writes.access
        bits = self._buffer.address_bits
        layout = data.StructLayout(write_layout(bits, self.parts * width).members | self._tags)
        m.submodules.accesses = accesses = Fifo(layout, self.depth)
        new, old = accesses.i.payload, accesses.o.payload
        m.d.sync += accesses.i.valid.eq(valid & word.ends)
        with m.If(valid):
            m.d.sync += [new[name].eq(word[name]) for name in self._tags]
            m.d.sync += [
                new.data.word_select(word.part, 8 * width).eq(word.data),
                new.mask.eq(Mux(word.part == 0, 0, new.mask) | word.mask << word.part * width),
            ]
        m.d.comb += [access.payload[name].eq(old[name]) for name in ("address", "mask", "data")]
        m.d.comb += [access.valid.eq(accesses.o.valid), accesses.o.ready.eq(access.ready)]
        require_depth(
            "raising a flag", built=1 + 1, stated=latencies.NOTIFY
        )  # here, and in its count
        m.d.sync += [
            self.notified.valid.eq(fires(access) & old.notify),
            self.notified.payload.eq(old.flag),
        ]
