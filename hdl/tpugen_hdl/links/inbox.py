"""Keeps whole packets waiting at one of the router's inputs, each with its route."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.packets import CHANNELS, HOME, MAX_CHIPS, SLOT_WORDS, SLOTS
from tpugen_hdl.links import packets
from tpugen_hdl.links.packets import COUNT_BITS, ROUTE, ROUTE_ENTRY
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.pipeline import delayed, fires, named, require_depth

_WAITING = data.StructLayout({"route": ROUTE, "final_word": range(SLOT_WORDS)})
OPEN = data.ArrayLayout(CHANNELS, HOME + 1)  # the channels of each port that can take a packet now


class Inbox(wiring.Component):
    """Keeps a queue for each channel, and a copy of the routing table.

    It has a `wish` only for an output that is `open`, so one channel never blocks the other.
    """

    def __init__(self, word_bytes: int) -> None:
        self.word_bytes = word_bytes
        super().__init__(
            {
                # The host's writes to the routing table.
                "table": In(packets.entry_signature(ROUTE_ENTRY.size)),
                # A packet's words, which count only once it `commits`.
                "arriving": In(packets.beat_signature(word_bytes)),
                "commits": In(1),  # the packet that has just arrived is to be kept
                "full": Out(CHANNELS),  # the channels that have no free slot
                # Each channel's count of the packets that have left.
                "freed": Out(data.ArrayLayout(COUNT_BITS, CHANNELS)),
                "open": In(OPEN),  # the outputs that can take a packet now
                # The route of a waiting packet; `ready` grants it.
                "wish": Out(stream.Signature(ROUTE)),
                # That packet's words, from `latencies.INBOX_READ` after the grant.
                "leaving": Out(packets.beat_signature(word_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = Ram(8 * self.word_bytes, CHANNELS * SLOTS * SLOT_WORDS)
        m.submodules.waiting = waiting = Memory(shape=_WAITING, depth=CHANNELS * SLOTS, init=[])
        held, heads, can_go = self._fill(m, words, waiting), [], []
        for number in range(CHANNELS):
            head = waiting.read_port(domain="comb")
            m.d.comb += head.addr.eq(Cat(self.freed[number][:-1], number))
            has_packet, route = held[number] != self.freed[number], head.data.route
            heads.append(head.data)
            can_go.append(has_packet & self.open[route.port].bit_select(route.channel, 1))

        # If both channels can go, the one that did not go last is chosen.
        channel = Signal()  # of the latest packet to be granted
        chosen = named(m, can_go[1] & (~can_go[0] | ~channel), "chosen")
        head = _WAITING(Mux(chosen, heads[1], heads[0]))
        with m.If(fires(self.wish)):
            m.d.sync += channel.eq(chosen)
        reading = self._empty(m, words, head, channel)
        m.d.comb += [
            self.wish.valid.eq(Cat(can_go).any() & ~reading),
            self.wish.payload.eq(head.route),
        ]
        return m

    def _empty(self, m: Module, words: Ram, head: data.View, channel: Value) -> Value:
        """Sends the packet at `head` once it is granted. Returns whether one is leaving."""
        require_depth("starting to read a packet", built=2, stated=latencies.INBOX_READ)
        packet = Signal(_WAITING)
        reading = Signal()
        index = Signal(range(SLOT_WORDS))
        last, beat = index == packet.final_word, self.leaving.payload
        with m.If(fires(self.wish)):
            m.d.sync += [packet.eq(head), reading.eq(1), index.eq(0)]
        with m.If(reading):
            m.d.sync += [index.eq(index + 1), reading.eq(~last)]
            m.d.sync += self.freed[channel].eq(self.freed[channel] + last)
        m.d.comb += [
            words.read_address.eq(Cat(index, self.freed[channel][:-1], channel)),
            beat.data.eq(words.read_data),
            beat.index.eq(delayed(m, index, name="index_read")),
            beat.last.eq(delayed(m, last, name="last")),
            beat.channel.eq(packet.route.channel),
        ]
        m.d.sync += self.leaving.valid.eq(reading)
        return reading

    def _fill(self, m: Module, words: Ram, waiting: Memory) -> data.View:
        """Stores each arriving packet with its route. Returns each channel's count of them."""
        m.submodules.routes = routes = Ram(ROUTE_ENTRY.size, MAX_CHIPS)
        beat, write = self.arriving.payload, waiting.write_port()
        held = Signal.like(self.freed)
        header = Signal(packets.HEADER)
        entry = ROUTE_ENTRY(routes.read_data)
        turned = entry.either_way & header.odd
        slot = Cat(held[beat.channel][:-1], beat.channel)
        with m.If(self.arriving.valid & (beat.index == 0)):
            m.d.sync += header.eq(beat.data)
        with m.If(self.commits):
            m.d.sync += held[beat.channel].eq(held[beat.channel] + 1)
        m.d.comb += [
            self.full.eq(Cat((held[n] ^ self.freed[n]) == SLOTS for n in range(CHANNELS))),
            # A damaged frame may claim a channel that has no room.
            words.write.eq(self.arriving.valid & ~self.full.bit_select(beat.channel, 1)),
            words.write_address.eq(Cat(beat.index, slot)),
            words.write_data.eq(beat.data),
            routes.write.eq(self.table.valid),
            routes.write_address.eq(self.table.payload.index),
            routes.write_data.eq(self.table.payload.value),
            routes.read_address.eq(header.to),
            write.en.eq(self.commits),
            write.addr.eq(slot),
            write.data.route.port.eq(entry.route.port ^ turned),
            write.data.route.channel.eq(entry.route.channel ^ turned),
            write.data.final_word.eq(header.final_word),
        ]
        return held
