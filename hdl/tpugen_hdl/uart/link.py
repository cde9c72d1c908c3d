"""Carries out the host's requests, a byte at a time. `tpugen.spec.link` gives their format."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect

from tpugen.spec import link
from tpugen_hdl.memory.ram import block_ram
from tpugen_hdl.pipeline import Loop, delayed, fires, flow
from tpugen_hdl.uart.frames import Deframer, Framer
from tpugen_hdl.uart.serial import Receiver, Transmitter

_HEADER = data.StructLayout({"sequence": 16, "address": 32, "length": 16, "writes": 8})


def byte_bus() -> wiring.Signature:
    """An access cannot be refused. A read's byte comes back as `answer`, before the next access."""
    access = data.StructLayout({"address": 32, "write": 1, "byte": 8})
    return wiring.Signature(
        {
            "access": Out(flow(access)),  # reads or writes one byte
            "answer": In(flow(8)),  # the byte that was read
        }
    )


class Link(wiring.Component):
    """Holds a frame until its CRC is seen to be right, so that a damaged one changes nothing.

    It is deaf while it answers.
    """

    def __init__(self, divisor: int) -> None:
        self.divisor = divisor
        super().__init__(
            {
                "rx": In(1, init=1),  # the serial line from the host
                "tx": Out(1, init=1),  # and to it
                "bus": Out(byte_bus()),  # the accesses that frames ask for
                "accepted": Out(1),  # pulses for each good frame
                "rejected": Out(1),  # and for each damaged one
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.receiver = receiver = Receiver(self.divisor)
        m.submodules.deframer = deframer = Deframer()
        m.submodules.framer = framer = Framer()
        m.submodules.transmitter = transmitter = Transmitter(self.divisor)
        m.submodules.held = held = block_ram(8, link.FRAME_BYTES)
        connect(m, receiver.bytes, deframer.line)
        connect(m, framer.line, transmitter.bytes)
        m.d.comb += [receiver.pin.eq(self.rx), self.tx.eq(transmitter.pin)]

        header = Signal(_HEADER)
        listening = Signal()
        self._receive(m, deframer, held.write_port(), header, listening)
        self._answer(m, framer.bytes, held.read_port(), header, listening)
        return m

    def _receive(
        self,
        m: Module,
        deframer: Deframer,
        write: wiring.PureInterface,
        header: data.View,
        listening: Signal,
    ) -> None:
        count = Signal(range(link.FRAME_BYTES + 1))
        spoilt = Signal()
        byte, takes = deframer.bytes.payload, deframer.bytes.valid & listening
        m.d.comb += [write.addr.eq(count), write.data.eq(byte), write.en.eq(takes)]
        with m.If(takes & (count < link.HEADER.size)):
            m.d.sync += header.eq(Cat(header.as_value()[8:], byte))
        with m.If(deframer.ends):
            m.d.sync += [count.eq(0), spoilt.eq(0)]
        with m.Elif(takes & (count != link.FRAME_BYTES)):
            m.d.sync += count.eq(count + 1)
        with m.Elif(deframer.bytes.valid):
            m.d.sync += spoilt.eq(1)

        size = Mux(header.writes[0], header.length, 0) + link.HEADER.size + link.CRC_BYTES
        whole = (count == delayed(m, size, name="size")) & (header.length != 0) & ~spoilt
        good = delayed(m, whole, name="whole") & deframer.intact
        m.d.sync += [
            self.accepted.eq(deframer.ends & good),
            self.rejected.eq(deframer.ends & ~good & (count != 0)),
        ]

    def _answer(
        self,
        m: Module,
        reply: wiring.PureInterface,
        read: wiring.PureInterface,
        header: data.View,
        listening: Signal,
    ) -> None:
        access, writes = self.bus.access, header.writes[0]
        step = Signal()
        last_sequence = Signal.like(header.sequence)
        byte = Signal(8)
        index = Loop(m, delayed(m, (header.length - 1)[:16], name="final"), step, "index")
        m.d.comb += read.addr.eq(index.index + link.HEADER.size)
        m.d.sync += [
            access.valid.eq(0),
            access.payload.address.eq(header.address + index.index),
            access.payload.write.eq(writes),
            access.payload.byte.eq(read.data),
        ]

        def send(value: Signal, then: str, last: Signal | int = 0) -> None:
            m.d.comb += [
                reply.valid.eq(1),
                reply.payload.byte.eq(value),
                reply.payload.last.eq(last),
            ]
            with m.If(reply.ready & last):
                m.next = "LISTEN"
            with m.Elif(reply.ready):
                m.next = then

        with m.FSM():
            with m.State("LISTEN"):
                m.d.comb += listening.eq(1)
                with m.If(self.accepted):
                    m.d.sync += last_sequence.eq(header.sequence)
                    with m.If(writes & (header.sequence != last_sequence)):
                        m.next = "FETCH"
                    with m.Else():
                        m.next = "SEQUENCE_LOW"
            with m.State("FETCH"):
                m.next = "WRITE"
            with m.State("WRITE"):
                m.d.sync += access.valid.eq(1)
                m.d.comb += step.eq(1)
                with m.If(index.last):
                    m.next = "SEQUENCE_LOW"
                with m.Else():
                    m.next = "FETCH"
            with m.State("SEQUENCE_LOW"):
                send(header.sequence[:8], "SEQUENCE_HIGH")
            with m.State("SEQUENCE_HIGH"):
                send(header.sequence[8:], "READ", last=writes)
            with m.State("READ"):
                m.d.sync += access.valid.eq(1)
                m.next = "AWAIT"
            with m.State("AWAIT"), m.If(self.bus.answer.valid):
                m.d.sync += byte.eq(self.bus.answer.payload)
                m.next = "DATA"
            with m.State("DATA"):
                send(byte, "READ", last=index.last)
                m.d.comb += step.eq(fires(reply))
