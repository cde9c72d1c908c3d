"""Rows, of weights or of a wide port, on a byte-addressed bus."""

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.depths import BURST_BEATS
from tpugen_hdl.host.bus import HOST_ADDRESS_BITS, read_bus, write_bus
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.pipeline import Loop, fires, named

_BLOCK_BITS = address_bits(BURST_BEATS)


class Cutter(wiring.Component):
    """Cuts runs of words at each multiple of 32 words, or of 16 if `halved`."""

    def __init__(self, word_bits: int, most_words: int) -> None:
        run = data.StructLayout({"word": word_bits, "words": range(most_words + 1)})
        runs = stream.Signature(run)
        super().__init__(
            {
                "i": In(runs),  # a run, by its first word and its length
                "halved": In(1),  # counts as a run is taken
                "o": Out(runs),  # its pieces, in order
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rest, mask = Signal.like(self.i.payload, name="rest"), Signal(_BLOCK_BITS)
        room = named(m, (~rest.word[:_BLOCK_BITS] & mask) + 1, "room")
        m.d.comb += [
            self.i.ready.eq(~self.o.valid),
            self.o.payload.word.eq(rest.word),
            self.o.payload.words.eq(Mux(rest.words > room, room, rest.words)),
        ]
        with m.If(fires(self.i)):
            m.d.sync += [self.o.valid.eq(1), rest.eq(self.i.payload)]
            m.d.sync += mask.eq(BURST_BEATS - 1 >> self.halved)
        with m.If(fires(self.o)):
            m.d.sync += [
                self.o.valid.eq(rest.words > room),
                rest.word.eq((rest.word | mask) + 1),
                rest.words.eq(rest.words - room),
            ]
        return m


class RowReader(wiring.Component):
    """Reads row n at `base` + n × `pitch`, in words of `word_bytes`, which divides that."""

    def __init__(self, cols: int, pitch: int, word_bytes: int, row_bits: int = 32) -> None:
        self.word_bytes, self.row_words = word_bytes, pitch // word_bytes
        super().__init__(
            {
                "base": In(HOST_ADDRESS_BITS),  # the byte address of row 0
                "rows": In(read_bus(row_bits, cols)),  # from the core
                "bus": Out(read_bus(HOST_ADDRESS_BITS, word_bytes)),  # to the memory
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, bus = self.rows, self.bus
        byte_bits, word_bits = (n.bit_length() - 1 for n in (self.word_bytes, self.row_words))
        cutter = Cutter(HOST_ADDRESS_BITS - byte_bits, BURST_BEATS * self.row_words)
        m.submodules.cutter = cutter
        m.d.comb += [
            cutter.i.valid.eq(rows.valid),
            cutter.i.payload.word.eq(self.base[byte_bits:] + (rows.address << word_bits)),
            cutter.i.payload.words.eq(rows.beats << word_bits),
            rows.ready.eq(cutter.i.ready),
            bus.valid.eq(cutter.o.valid),
            bus.address.eq(Cat(C(0, byte_bits), cutter.o.payload.word)),
            bus.beats.eq(cutter.o.payload.words),
            cutter.o.ready.eq(bus.ready),
        ]

        row = Signal(self.row_words * len(bus.data), reset_less=True)
        word = Loop(m, self.row_words - 1, bus.data_valid, "word")
        m.d.comb += rows.data.eq(row)
        m.d.sync += rows.data_valid.eq(word.wraps)
        with m.If(bus.data_valid):
            m.d.sync += row.eq(Cat(row[len(bus.data) :], bus.data))
            with m.If((word.index == 0) | bus.error.any()):
                m.d.sync += rows.error.eq(bus.error)
        return m


class RowWriter(wiring.Component):
    """Writes row n at `base` + n × `pitch`, in words of `word_bytes`.

    A burst may have several rows only if they fill their pitch.
    """

    def __init__(
        self,
        cols: int,
        pitch: int,
        word_bytes: int,
        row_bits: int = 32,
        most_beats: int = BURST_BEATS,
    ) -> None:
        self.pitch = pitch
        super().__init__(
            {
                "base": In(HOST_ADDRESS_BITS),  # the byte address of row 0
                "rows": In(write_bus(cols, row_bits)),  # from the core
                "bus": Out(write_bus(word_bytes, most_beats=most_beats)),  # to the memory
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, bus, word_bytes = self.rows, self.bus, len(self.bus.strobe)
        words, byte_bits = -(-len(rows.strobe) // word_bytes), address_bits(word_bytes)
        offset = Cat(C(0, address_bits(self.pitch)), rows.address)
        first_byte = offset[:byte_bits]  # not zero if several rows share a word
        word = Loop(m, words - 1, fires(bus), "word")
        m.d.comb += [
            bus.valid.eq(rows.valid),
            bus.address.eq(self.base + Cat(C(0, byte_bits), offset[byte_bits:])),
            bus.beats.eq(rows.beats * words),
            bus.data.eq(rows.data.word_select(word.index, 8 * word_bytes) << 8 * first_byte),
            bus.strobe.eq(rows.strobe.word_select(word.index, word_bytes) << first_byte),
            bus.last.eq(word.last & rows.last),
            rows.ready.eq(word.wraps),
            rows.response_valid.eq(bus.response_valid),
            rows.error.eq(bus.error),
        ]
        return m
