"""Carries out the host's requests, in order. `tpugen.spec.link` gives their format."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import link
from tpugen_hdl.pipeline import Loop, StreamRegister, delayed, flow, split
from tpugen_hdl.uart.frames import FRAME_BYTE, Framer
from tpugen_hdl.uart.inbox import Inbox

_HEADER = data.StructLayout({"sequence": 16, "address": 32, "length": 16, "writes": 8})


def link_bus() -> wiring.Signature:
    """An access is to the 32-bit word that holds `address`. A read waits for its `answer`."""
    access = data.StructLayout({"address": 32, "write": 1, "strobe": 4, "data": 32})
    return wiring.Signature(
        {
            "access": Out(stream.Signature(access)),  # reads a word, or writes some of its bytes
            "answer": In(flow(32)),  # the word that was read
        }
    )


class Link(wiring.Component):
    """Answers one frame while later ones arrive. It does a write only when its turn has come."""

    def __init__(self) -> None:
        super().__init__(
            {
                "requests": In(flow(8)),  # the host's bytes, in at most every other cycle
                "replies": Out(stream.Signature(FRAME_BYTE)),  # and those for it
                "bus": Out(link_bus()),  # the accesses that frames ask for
                "accepted": Out(1),  # pulses for each good frame
                "rejected": Out(1),  # and for each damaged one
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.inbox = inbox = Inbox()
        m.submodules.framer = framer = Framer()
        connect(m, flipped(self.requests), inbox.line)
        m.submodules.line = line = StreamRegister(FRAME_BYTE, half_rate=True)
        connect(m, framer.line, line.i)
        connect(m, line.o, flipped(self.replies))
        m.d.comb += [self.accepted.eq(inbox.accepted), self.rejected.eq(inbox.rejected)]
        m.submodules.reply = reply = StreamRegister(FRAME_BYTE, half_rate=True)
        connect(m, reply.o, framer.bytes)
        self._answer(m, inbox, reply.i)
        return m

    def _answer(self, m: Module, inbox: Inbox, reply: stream.Interface) -> None:
        access, header = self.bus.access, Signal(_HEADER, reset_less=True, name="header")
        writes, writes_done = header.writes[0], Signal.like(header.sequence, name="writes_done")
        takes_byte, steps, opens = (Signal(name=n) for n in ("takes_byte", "steps", "opens"))
        final = delayed(m, (header.length - 1)[: len(inbox.place)], name="final")
        index = Loop(m, final, steps, "index", unhurried=True)
        opening = Loop(m, link.REPLY.size - 1, opens, "opening")
        with m.If(inbox.frames.ready):
            m.d.sync += inbox.place.eq(0)
        with m.Elif(takes_byte):
            m.d.sync += inbox.place.eq(inbox.place + 1)
        # The inbox's byte, the address and the checks are right two cycles after any change.
        changed = delayed(m, takes_byte | steps, name="changed")
        settled = ~changed & ~delayed(m, changed, name="settling")
        is_last = index.last
        is_due = delayed(m, header.sequence == writes_done, name="is_due")
        is_sound = self._is_sound(m, header, inbox.frames.payload)

        m.d.sync += access.payload.address.eq(header.address + index.index)
        m.d.comb += access.payload.write.eq(writes)
        lane = access.payload.address[:2]
        word, byte = (Signal(n, reset_less=True, name=x) for x, n in (("word", 32), ("byte", 8)))
        with m.FSM():
            with m.State("IDLE"), m.If(inbox.frames.valid):
                m.next = "WAIT"
            with m.State("WAIT"):
                m.next = "HEADER"
            with m.State("HEADER"), m.If(settled):
                m.d.comb += takes_byte.eq(1)
                m.d.sync += header.eq(Cat(header.as_value()[8:], inbox.byte))
                with m.If(inbox.place == link.HEADER.size - 1):
                    m.next = "CHECK"
            with m.State("CHECK"), m.If(settled):
                with m.If(~is_sound):
                    m.next = "DROP"
                with m.Elif(writes & is_due):
                    m.d.sync += writes_done.eq(writes_done + 1)
                    m.next = "GATHER"
                with m.Else():
                    m.next = "FREE"
            with m.State("DROP"):
                m.d.comb += inbox.frames.ready.eq(1)
                m.next = "IDLE"
            with m.State("GATHER"), m.If(settled):
                for number, part in enumerate(split(access.payload.data, 8)):
                    with m.If(lane == number):
                        m.d.sync += [part.eq(inbox.byte), access.payload.strobe[number].eq(1)]
                with m.If(is_last | lane.all()):
                    m.next = "WRITE"
                with m.Else():
                    m.d.comb += [takes_byte.eq(1), steps.eq(1)]
            with m.State("WRITE"):
                m.d.comb += access.valid.eq(1)
                with m.If(access.ready):
                    m.next = "WRITTEN"
            with m.State("WRITTEN"):
                m.d.comb += [takes_byte.eq(1), steps.eq(1)]
                m.d.sync += access.payload.strobe.eq(0)
                with m.If(is_last):
                    m.next = "FREE"
                with m.Else():
                    m.next = "GATHER"
            with m.State("FREE"):
                m.d.comb += inbox.frames.ready.eq(1)
                m.next = "OPEN"
            with m.State("OPEN"):
                m.d.comb += [
                    reply.valid.eq(1),
                    reply.payload.byte.eq(
                        Cat(header.sequence, writes_done).word_select(opening.index, 8)
                    ),
                    reply.payload.last.eq(opening.last & writes),
                    opens.eq(reply.ready),
                ]
                with m.If(opening.wraps & writes):
                    m.next = "IDLE"
                with m.Elif(opening.wraps):
                    m.next = "READ"
            with m.State("READ"):
                m.d.comb += access.valid.eq(1)
                with m.If(access.ready):
                    m.next = "AWAIT"
            with m.State("AWAIT"), m.If(self.bus.answer.valid):
                m.d.sync += word.eq(self.bus.answer.payload)
                m.next = "PICK"
            with m.State("PICK"):
                m.d.sync += byte.eq(word.word_select(lane, 8))
                m.next = "SEND"
            with m.State("SEND"):
                m.d.comb += [
                    reply.valid.eq(1),
                    reply.payload.byte.eq(byte),
                    reply.payload.last.eq(is_last),
                    steps.eq(reply.ready),
                ]
                with m.If(reply.ready & is_last):
                    m.next = "IDLE"
                with m.Elif(reply.ready):
                    m.next = "STEP"
            with m.State("STEP"):  # the address is still that of the byte that was sent
                with m.If(lane.all()):
                    m.next = "READ"
                with m.Else():
                    m.next = "PICK"

    def _is_sound(self, m: Module, header: data.View, size: Value) -> Value:
        """Returns, two cycles late, whether the header agrees with its frame's size."""
        data_bytes = Mux(header.writes[0], header.length[: len(size)], 0)
        stated = delayed(m, data_bytes + (link.HEADER.size + link.CRC_BYTES), name="stated")
        fits = delayed(m, (header.length != 0) & (header.length <= link.DATA_BYTES), name="fits")
        return delayed(m, fits & (stated == size), name="is_sound")
