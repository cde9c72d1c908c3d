"""A crossbar between the links and this chip's own way in and out."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import latencies
from tpugen.spec.packets import ARRIVAL_WORDS, HOME, SLOT_WORDS
from tpugen_hdl.links import packets
from tpugen_hdl.links.inbox import OPEN, Inbox
from tpugen_hdl.links.receiver import Receiver
from tpugen_hdl.links.transmitter import Transmitter
from tpugen_hdl.pipeline import Fifo, Loop, delayed, fires, named, tally


class Router(wiring.Component):
    """Stores and forwards. A packet crosses only once its next stop has room for all of it."""

    def __init__(self, ports: int, word_bytes: int) -> None:
        self.ports, self.word_bytes = ports, word_bytes
        words = stream.Signature(8 * word_bytes)
        super().__init__(
            {
                "links": Out(packets.links_signature(ports, word_bytes)),  # to the other chips
                # The host's writes to the routing table.
                "table": In(packets.entry_signature(packets.ROUTE.size)),
                "sent": In(words),  # this chip's packets, as plain words
                "arrived": Out(words),  # those for this chip, likewise
                "sound": Out(ports),  # each link's bit pulses for a good frame
                "retries": Out(ports),  # and as the link starts to send again
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        inboxes = [Inbox(self.word_bytes) for _ in range(self.ports + 1)]
        is_open = Signal(OPEN)
        outputs = {port: self._link(m, port, inboxes[port]) for port in range(self.ports)}
        outputs[HOME] = self._home(m, inboxes[-1])
        granted = Value.cast(0)
        for port, (beats, room) in outputs.items():
            granted |= self._switch(m, port, inboxes, beats, room, is_open[port])
        for number, box in enumerate(inboxes):
            m.submodules[f"inbox{number}"] = box
            connect(m, flipped(self.table), box.table)
            m.d.comb += [box.open.eq(is_open), box.wish.ready.eq(granted[number])]
        return m

    def _switch(
        self,
        m: Module,
        port: int,
        inboxes: list[Inbox],
        beats: wiring.PureInterface,
        room: Value,
        is_open: Value,
    ) -> Value:
        """Gives one output to an inbox for a whole packet. Returns the winner, as a bit."""
        wishes = Cat(box.wish.valid & (box.wish.payload.port == port) for box in inboxes)
        owner, busy = Signal(len(inboxes), name=f"owner{port}"), Signal(name=f"busy{port}")
        # The inboxes take turns: the first after the last owner wins, or else the first of all.
        after_owner = wishes & ~(owner | owner - 1)
        rivals = named(m, Mux(after_owner, after_owner, wishes)[: len(owner)], f"rivals{port}")
        winner = named(m, (rivals & -rivals)[: len(owner)], f"winner{port}")  # the lowest bit
        with m.If(winner):
            m.d.sync += [owner.eq(winner), busy.eq(1)]
        with m.Elif(beats.valid & beats.payload.last):
            m.d.sync += busy.eq(0)
        m.d.comb += is_open.eq(Mux(busy, 0, room))
        for owns, box in zip(owner, inboxes, strict=True):
            with m.If(owns):
                m.d.comb += beats.valid.eq(box.leaving.valid & busy)
                m.d.comb += beats.payload.eq(box.leaving.payload)
        return winner

    def _link(self, m: Module, port: int, inbox: Inbox) -> tuple[wiring.PureInterface, Value]:
        """Returns the crossbar's output to it, and the channels that have room."""
        m.submodules[f"receiver{port}"] = receiver = Receiver(self.word_bytes)
        m.submodules[f"transmitter{port}"] = transmitter = Transmitter(self.word_bytes)
        connect(m, receiver.beats, inbox.arriving)
        tx, rx, bits = self.links.tx, self.links.rx, 8 * self.word_bytes
        m.d.comb += [
            receiver.wire.data.eq(rx.data.word_select(port, bits)),
            receiver.wire.first.eq(rx.first[port]),
            tx.data.word_select(port, bits).eq(transmitter.wire.data),
            tx.first[port].eq(transmitter.wire.first),
            inbox.commits.eq(receiver.commits),
            transmitter.heard.eq(receiver.heard),
            transmitter.answer.expected.eq(receiver.expected),
            transmitter.answer.epoch.eq(receiver.epoch),
            transmitter.answer.freed.eq(inbox.freed),
            self.sound[port].eq(receiver.sound),
            self.retries[port].eq(transmitter.retries),
        ]
        return transmitter.beats, transmitter.room

    def _home(self, m: Module, inbox: Inbox) -> tuple[wiring.PureInterface, Value]:
        final_word = Signal(range(SLOT_WORDS), init=1)
        word = Loop(m, final_word, fires(self.sent), "word")
        with m.If(fires(self.sent) & (word.index == 0)):
            m.d.sync += final_word.eq(packets.header_of(self.sent.payload).final_word)

        beats = packets.beat_signature(self.word_bytes).create(path=("home",))
        m.submodules.arrivals = arrivals = Fifo(len(beats.payload.data), ARRIVAL_WORDS)
        connect(m, arrivals.o, flipped(self.arrived))
        level = tally(m, ARRIVAL_WORDS, up=beats.valid, down=fires(arrivals.o), name="level")
        awake = delayed(m, Value.cast(1), name="awake", reset=True)
        m.d.comb += [
            self.sent.ready.eq(awake & ~inbox.full[0] & ~inbox.commits),
            inbox.arriving.valid.eq(fires(self.sent)),
            inbox.arriving.payload.data.eq(self.sent.payload),
            inbox.arriving.payload.index.eq(word.index),
            arrivals.i.valid.eq(beats.valid),
            arrivals.i.payload.eq(beats.payload.data),
        ]
        wait = latencies.INBOX_COMMIT - 1  # the inbox takes the other cycle to count the packet
        m.d.comb += inbox.commits.eq(delayed(m, word.wraps, wait, name="commits", reset=True))
        return beats, Mux(level <= ARRIVAL_WORDS - SLOT_WORDS, -1, 0)
