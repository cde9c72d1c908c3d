"""Holds the answers to reads in flight, and hands them on in the order of their requests."""

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.depths import BURST_BEATS
from tpugen_hdl.host.bus import Error
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.memory.ram import block_ram
from tpugen_hdl.pipeline import Fifo, Loop, delayed, flow, named, tally

TAG_BITS = 5  # the most without the extended tags option
SLOTS = 1 << TAG_BITS - 1
_PLACE_BITS = address_bits(BURST_BEATS)

ASKED = data.StructLayout({"words": range(BURST_BEATS + 1), "reader": 1, "dropped": 1})
# `left` counts the words that the request still lacks, this one included. A refusal has no word.
ARRIVAL = data.StructLayout(
    {"tag": TAG_BITS, "left": 9, "data": 64, "error": Error, "refusal": 1, "first": 1}
)
# Whether a read is open; and pulses as one is given up, and as a completion comes for none.
STATUS = data.StructLayout({"pending": 1, "timed_out": 1, "unawaited": 1})
WORD = data.StructLayout({"data": 64, "error": Error, "reader": 1})


class ReorderBuffer(wiring.Component):
    """Keeps a slot for each read. Every read ends: with its data, a refusal, or a timeout.

    A slot has two tags, and changes to the other when it times out, so that a late answer is not
    taken for that of a later read. A word that is not the next one of its slot is ignored.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "timeout": In(32),  # cycles after which a read fails
                "has_room": Out(1),  # a slot is free
                "tag": Out(TAG_BITS),  # for the next read
                "asked": In(flow(ASKED)),  # that read has been sent
                "arrivals": In(flow(ARRIVAL)),  # words, in any order between reads
                "words": Out(flow(WORD)),  # the same, in the order of their requests
                "status": Out(STATUS),  # for the hard block to report
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        state = data.StructLayout({"left": range(BURST_BEATS + 1), "error": Error, "spare_tag": 1})
        slots = Array(Signal(state, name=f"slot{number}") for number in range(SLOTS))
        record = data.StructLayout({"final_word": _PLACE_BITS, "reader": 1, "sent_at": 32})
        m.submodules.order = order = Fifo(record, SLOTS)
        m.submodules.ram = ram = block_ram(64, SLOTS * BURST_BEATS)
        write, read = ram.write_port(), ram.read_port()
        now = Signal(32)
        m.d.sync += now.eq(now + 1)

        self._open_slot(m, slots, order.i, now)
        self._fill_slot(m, slots, write)
        self._drain_oldest(m, slots, order.o, read, now)
        return m

    def _open_slot(self, m: Module, slots: Array, order: stream.Interface, now: Value) -> None:
        """Reads take the slots in turn. One that was dropped is complete at once, as an error."""
        asked = self.asked.payload
        newest = Loop(m, SLOTS - 1, self.asked.valid, "newest").index
        m.d.comb += [
            self.tag.eq(Cat(newest, slots[newest].spare_tag)),
            order.valid.eq(self.asked.valid),
            order.payload.final_word.eq(asked.words - 1),
            order.payload.reader.eq(asked.reader),
            order.payload.sent_at.eq(now),
        ]
        with m.If(self.asked.valid):
            m.d.sync += slots[newest].left.eq(Mux(asked.dropped, 0, asked.words))
            m.d.sync += slots[newest].error.eq(Mux(asked.dropped, Error.BUS_ERROR, Error.NONE))

    def _fill_slot(self, m: Module, slots: Array, write: wiring.PureInterface) -> None:
        """A slot fills from its top, as a completion says only how much of its request is left."""
        arrival = self.arrivals.payload
        slot, place = slots[arrival.tag[:-1]], (arrival.left - 1)[:_PLACE_BITS]
        awaited = (slot.left != 0) & (slot.spare_tag == arrival.tag[-1])
        m.d.comb += [write.addr.eq(Cat(place, arrival.tag[:-1])), write.data.eq(arrival.data)]
        with m.If(self.arrivals.valid & awaited & (arrival.refusal | (arrival.left == slot.left))):
            m.d.comb += write.en.eq(1)
            m.d.sync += slot.left.eq(Mux(arrival.refusal, 0, place))
            with m.If(arrival.error):
                m.d.sync += slot.error.eq(arrival.error)
        with m.Else():
            m.d.comb += self.status.unawaited.eq(self.arrivals.valid & arrival.first)

    def _drain_oldest(
        self,
        m: Module,
        slots: Array,
        order: stream.Interface,
        read: wiring.PureInterface,
        now: Value,
    ) -> None:
        """Hands on the oldest read's words once it is complete, or gives up on it when overdue."""
        oldest, head = Loop(m, SLOTS - 1, order.ready, "oldest").index, order.payload
        complete = named(m, slots[oldest].left == 0, "complete")
        waits, drains = order.valid & ~complete, order.valid & complete
        overdue = waits & ((now - head.sent_at)[:32] > self.timeout)
        with m.If(waits & delayed(m, overdue, name="overdue", reset=True)):
            m.d.comb += self.status.timed_out.eq(1)
            m.d.sync += [
                slots[oldest].left.eq(0),
                slots[oldest].error.eq(Error.COMPLETION_TIMEOUT),
                slots[oldest].spare_tag.eq(~slots[oldest].spare_tag),
            ]

        word = Loop(m, head.final_word, drains, "word")
        in_flight = tally(m, SLOTS, up=self.asked.valid, down=word.wraps, name="in_flight")
        m.d.comb += [
            read.addr.eq(Cat((head.final_word - word.index)[:_PLACE_BITS], oldest)),
            order.ready.eq(word.wraps),
            self.status.pending.eq(in_flight != 0),
            self.has_room.eq(in_flight != SLOTS),
            self.words.payload.data.eq(read.data),
        ]
        m.d.sync += [
            self.words.valid.eq(drains),
            self.words.payload.error.eq(slots[oldest].error),
            self.words.payload.reader.eq(head.reader),
        ]
