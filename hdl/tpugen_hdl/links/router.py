"""Describes a crossbar between the links and this chip's own way in and out."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import latencies
from tpugen.spec.packets import ARRIVAL_WORDS, HOME, SLOT_WORDS
from tpugen_hdl.links import packets
from tpugen_hdl.links.inbox import Inbox
from tpugen_hdl.links.receiver import Receiver
from tpugen_hdl.links.transmitter import Transmitter
from tpugen_hdl.pipeline import Fifo, Loop, delayed, fires, in_turn, named, tally

Output = tuple[wiring.PureInterface, Value]  # of the crossbar, and its channels that have room


class Router(wiring.Component):
    """Stores and forwards. A packet crosses only once its next stop has room for all of it.

    This chip has a lane in and a lane out for each link, so all of them can be busy at once.
    """

    def __init__(self, ports: int, word_bytes: int) -> None:
        self.ports, self.word_bytes = ports, word_bytes
        words = stream.Signature(8 * word_bytes)
        super().__init__(
            {
                "links": Out(packets.links_signature(ports, word_bytes)),  # to the other chips
                # The host's writes to the routing table.
                "table": In(packets.entry_signature(packets.ROUTE_ENTRY.size)),
                "sent": In(words).array(ports),  # this chip's packets, as plain words
                # Those for this chip, by the link or the lane that brought them.
                "arrived": Out(words).array(ports),
                "sound": Out(ports),  # each link's bit pulses for a good frame
                "retries": Out(ports),  # and as the link starts to send again
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        theirs, ours = ([Inbox(self.word_bytes) for _ in range(self.ports)] for _ in range(2))
        for number, box in enumerate(theirs + ours):
            m.submodules[f"inbox{number}"] = box
            connect(m, flipped(self.table), box.table)
        for port in range(self.ports):
            link, home = self._link(m, port, theirs[port]), self._home(m, port, ours[port])
            straight = theirs[port ^ 1 :][:1]
            rivals = straight + [box for box in theirs + ours if box not in straight]
            self._switch(m, f"link{port}", port, rivals, link)
            self._switch(m, f"home{port}", HOME, [theirs[port], ours[port]], home)
        return m

    def _switch(
        self, m: Module, name: str, port: int, inboxes: list[Inbox], output: Output
    ) -> None:
        """Gives one output to an inbox for a whole packet.

        The first always wins, so that packets which go on round a ring never pile up in it.
        """
        beats, room = output
        wishes = Cat(box.wish.valid & (box.wish.payload.port == port) for box in inboxes)
        owner, busy = Signal(len(inboxes), name=f"{name}_owner"), Signal(name=f"{name}_busy")
        other = in_turn(m, wishes[1:], wishes[1:].any() & ~wishes[0], f"{name}_other")
        winner = named(m, Cat(wishes[0], Mux(wishes[0], 0, other)), f"{name}_winner")
        with m.If(winner):
            m.d.sync += [owner.eq(winner), busy.eq(1)]
        with m.Elif(beats.valid & beats.payload.last):
            m.d.sync += busy.eq(0)
        for wins, owns, box in zip(winner, owner, inboxes, strict=True):
            m.d.comb += box.open[port].eq(Mux(busy, 0, room))
            with m.If(wins):
                m.d.comb += box.wish.ready.eq(1)
            with m.If(owns):
                m.d.comb += beats.valid.eq(box.leaving.valid & busy)
                m.d.comb += beats.payload.eq(box.leaving.payload)

    def _link(self, m: Module, port: int, inbox: Inbox) -> Output:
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

    def _home(self, m: Module, lane: int, inbox: Inbox) -> Output:
        sent, final_word = self.sent[lane], Signal(range(SLOT_WORDS), init=1)
        word = Loop(m, final_word, fires(sent), f"word{lane}")
        with m.If(fires(sent) & (word.index == 0)):
            m.d.sync += final_word.eq(packets.header_of(sent.payload).final_word)

        beats = packets.beat_signature(self.word_bytes).create(path=(f"home{lane}",))
        m.submodules[f"arrivals{lane}"] = arrivals = Fifo(len(beats.payload.data), ARRIVAL_WORDS)
        connect(m, arrivals.o, flipped(self.arrived[lane]))
        level = tally(m, ARRIVAL_WORDS, up=beats.valid, down=fires(arrivals.o), name=f"level{lane}")
        awake = delayed(m, Value.cast(1), name=f"awake{lane}", reset=True)
        wait = latencies.INBOX_COMMIT - 1  # the inbox takes the other cycle to count the packet
        m.d.comb += [
            sent.ready.eq(awake & ~inbox.full[0] & ~inbox.commits),
            inbox.arriving.valid.eq(fires(sent)),
            inbox.arriving.payload.data.eq(sent.payload),
            inbox.arriving.payload.index.eq(word.index),
            inbox.commits.eq(delayed(m, word.wraps, wait, name=f"commits{lane}", reset=True)),
            arrivals.i.valid.eq(beats.valid),
            arrivals.i.payload.eq(beats.payload.data),
        ]
        return beats, Mux(level <= ARRIVAL_WORDS - SLOT_WORDS, -1, 0)
