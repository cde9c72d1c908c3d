"""Holds the requests that a board holds while it answers an earlier one."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import link
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.pipeline import Fifo, delayed, fires, flow, ring
from tpugen_hdl.uart.frames import Deframer

_SIZE = range(link.FRAME_BYTES + 1)


class Inbox(wiring.Component):
    """Holds whole frames whose CRC is right, so that a damaged one changes nothing."""

    def __init__(self) -> None:
        super().__init__(
            {
                "line": In(flow(8)),  # from the host, in at most every other cycle
                "frames": Out(stream.Signature(_SIZE)),  # the oldest one's size; taking it frees it
                "place": In(range(link.FRAME_BYTES)),  # within that frame
                "byte": Out(8),  # what is there, two cycles later
                "accepted": Out(1),  # pulses for each good frame
                "rejected": Out(1),  # and for each that is damaged or finds no room
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.deframer = deframer = Deframer()
        m.submodules.sizes = sizes = Fifo(_SIZE, link.FRAMES_IN_FLIGHT - 1)
        m.submodules.held = held = Ram(8, link.FRAMES_IN_FLIGHT * link.FRAME_BYTES)
        connect(m, flipped(self.line), deframer.line)
        connect(m, sizes.o, flipped(self.frames))
        filling = ring(m, link.FRAMES_IN_FLIGHT, self.accepted, "filling")
        oldest = ring(m, link.FRAMES_IN_FLIGHT, fires(self.frames), "oldest")

        count = Signal(_SIZE)
        spoilt = Signal()
        takes = deframer.bytes.valid & sizes.i.ready & (count < link.FRAME_BYTES)
        with m.If(deframer.ends):
            m.d.sync += [count.eq(0), spoilt.eq(0)]
        with m.Elif(takes):
            m.d.sync += count.eq(count + 1)
        with m.Elif(deframer.bytes.valid):
            m.d.sync += spoilt.eq(1)
        good = deframer.intact & ~spoilt & (count != 0)
        m.d.sync += [
            self.accepted.eq(deframer.ends & good),
            self.rejected.eq(deframer.ends & ~good & (spoilt | (count != 0))),
        ]
        m.d.comb += [
            sizes.i.valid.eq(self.accepted),
            sizes.i.payload.eq(delayed(m, count, name="size")),
            held.write.eq(takes),
            held.write_address.eq(Cat(count[: len(self.place)], filling)),
            held.write_data.eq(deframer.bytes.payload),
            held.read_address.eq(Cat(self.place, oldest)),
            self.byte.eq(delayed(m, held.read_data, name="read")),
        ]
        return m
