"""A crossbar between the links and this chip's own way in and out."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec.config import Config
from tpugen.spec.packets import ARRIVAL_WORDS, HOME, SLOT_WORDS
from tpugen_hdl.links import packets
from tpugen_hdl.links.inbox import OPEN, Inbox
from tpugen_hdl.links.receiver import Receiver
from tpugen_hdl.links.transmitter import Transmitter
from tpugen_hdl.pipeline import Fifo, Loop, delayed, fires, named, tally


class Router(wiring.Component):
    """Stores and forwards. A packet crosses only once its next stop has room for all of it.

    `sent` and `arrived` carry this chip's packets as plain words. `sound` and `retries` pulse.
    """

    def __init__(self, config: Config) -> None:
        self.ports, self.word_bytes = config.links, config.link_bytes
        words = stream.Signature(8 * config.link_bytes)
        super().__init__(
            {
                "links": Out(packets.links_signature(config)),
                "table": In(packets.entry_signature(packets.ROUTE.size)),
                "sent": In(words),
                "arrived": Out(words),
                "sound": Out(config.links),
                "retries": Out(config.links),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        inboxes, is_open = [Inbox(self.word_bytes) for _ in range(self.ports + 1)], Signal(OPEN)
        outputs = {port: self._link(m, port, inboxes[port]) for port in range(self.ports)}
        outputs[HOME] = self._home(m, inboxes[-1])
        granted = Value.cast(0)
        for port, (beats, room) in outputs.items():
            wishes = Cat(box.wish.valid & (box.wish.payload.port == port) for box in inboxes)
            # The inputs take turns: the first after the last `owner`, or else the first of all.
            owner, busy = Signal(len(inboxes), name=f"owner{port}"), Signal(name=f"busy{port}")
            later = wishes & ~(owner | owner - 1)
            rivals = named(m, Mux(later, later, wishes)[: len(owner)], f"rivals{port}")
            winner = named(m, (rivals & -rivals)[: len(owner)], f"winner{port}")
            granted |= winner
            with m.If(winner):
                m.d.sync += [owner.eq(winner), busy.eq(1)]
            with m.Elif(beats.valid & beats.payload.last):
                m.d.sync += busy.eq(0)
            m.d.comb += is_open[port].eq(Mux(busy, 0, room))
            for owns, box in zip(owner, inboxes, strict=True):
                with m.If(owns):
                    m.d.comb += beats.valid.eq(box.leaving.valid & busy)
                    m.d.comb += beats.payload.eq(box.leaving.payload)
        for number, box in enumerate(inboxes):
            m.submodules[f"inbox{number}"] = box
            connect(m, flipped(self.table), box.table)
            m.d.comb += [box.open.eq(is_open), box.wish.ready.eq(granted[number])]
        return m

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
        m.d.sync += inbox.commits.eq(word.wraps)
        return beats, Mux(level <= ARRIVAL_WORDS - SLOT_WORDS, -1, 0)
