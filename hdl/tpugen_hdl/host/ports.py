"""Holds the registers at the edge of the core.

They outlive a fault, to finish what the bus began.
"""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import depths, latencies
from tpugen.spec.depths import BURST_BEATS
from tpugen_hdl.host.bus import HOST_ADDRESS_BITS, Error, read_bus, write_bus
from tpugen_hdl.pipeline import Fifo, Loop, delayed, fires, flow, named, require_depth, split, tally

_BURST = {"offset": 32, "final_beat": range(BURST_BEATS)}


def read_signature(data_bytes: int, tag_bits: int = 1) -> wiring.Signature:
    """A burst's `tag` comes back with each of its beats."""
    beat = data.StructLayout({"data": 8 * data_bytes, "error": Error, "tag": tag_bits, "last": 1})
    request = data.StructLayout(_BURST | {"tag": tag_bits})
    return wiring.Signature(
        {
            # A burst, by its offset from the port's base.
            "request": Out(stream.Signature(request)),
            "beat": In(flow(beat)),  # the answers, in order
        }
    )


def write_signature(data_bytes: int) -> wiring.Signature:
    beat = data.StructLayout(_BURST | {"data": 8 * data_bytes, "strobe": data_bytes})
    return wiring.Signature(
        {
            "beat": Out(stream.Signature(beat)),  # each repeats its burst's offset and length
            "settled": In(1),  # every beat so far has been answered
            "error": In(Error),  # for a cycle, when an answer is bad
        }
    )


class ReadPort(wiring.Component):
    """Reads at `base` + offset, with up to `bursts` in flight. Starts none unless `running`."""

    def __init__(self, address_bits: int, data_bytes: int, bursts: int, tag_bits: int = 1) -> None:
        self.bursts = bursts
        super().__init__(
            {
                "running": In(1),  # the run goes on, so new bursts may start
                "base": In(address_bits),  # added to every offset
                "inner": In(read_signature(data_bytes, tag_bits)),  # from the engine
                "bus": Out(read_bus(address_bits, data_bytes)),  # to the memory
                "idle": Out(1),  # no beat is owed
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, beat, bus = self.inner.request, self.inner.beat, self.bus
        burst = {"final_beat": range(BURST_BEATS), "tag": len(request.payload.tag)}
        m.submodules.owed = owed = Fifo(data.StructLayout(burst), self.bursts)

        m.d.comb += [
            request.ready.eq(self.running & ~bus.valid & owed.i.ready),
            owed.i.valid.eq(fires(request)),
            owed.i.payload.final_beat.eq(request.payload.final_beat),
            owed.i.payload.tag.eq(request.payload.tag),
        ]
        require_depth("taking and offering a request", built=2, stated=latencies.READ_SPACING)
        with m.If(~bus.valid & request.valid):  # so that no unknown value shows between requests
            m.d.sync += [
                bus.valid.eq(fires(request)),
                bus.address.eq(self.base + request.payload.offset),
                bus.beats.eq(request.payload.final_beat + 1),
            ]
        with m.Elif(bus.ready):
            m.d.sync += bus.valid.eq(0)

        wait = latencies.READ_BEAT
        m.d.comb += beat.valid.eq(delayed(m, bus.data_valid, wait, name="arrives", reset=True))
        count = Loop(m, owed.o.payload.final_beat, beat.valid, "count")
        in_flight = tally(m, self.bursts + 1, up=fires(request), down=count.wraps, name="in_flight")
        m.d.comb += [
            beat.payload.data.eq(delayed(m, bus.data, wait, name="data")),
            beat.payload.error.eq(delayed(m, bus.error, wait, name="error")),
            beat.payload.tag.eq(owed.o.payload.tag),
            beat.payload.last.eq(count.last),
            owed.o.ready.eq(count.wraps),
            self.idle.eq(in_flight == 0),
        ]
        return m


class WritePort(wiring.Component):
    """Writes at `base` + offset. If `running` falls mid-burst, empty beats complete the burst."""

    def __init__(self, data_bytes: int, address_bits: int = HOST_ADDRESS_BITS) -> None:
        super().__init__(
            {
                "running": In(1),  # the run goes on, so new bursts may start
                "base": In(address_bits),  # added to every offset
                "inner": In(write_signature(data_bytes)),  # from the engine
                "bus": Out(write_bus(data_bytes, address_bits)),  # to the memory
                "idle": Out(1),  # no burst is open or unanswered
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat, bus = self.inner.beat, self.bus
        left = Signal(range(BURST_BEATS))  # beats that the open burst still needs
        starts = Signal()
        mid_burst = Signal()
        wait = latencies.WRITE_ANSWER
        answered = delayed(m, bus.response_valid, wait, name="answered", reset=True)
        in_flight = tally(m, depths.HOST_WRITES + 1, up=starts, down=answered, name="in_flight")

        free = named(m, ~bus.valid | bus.ready, "free")
        room = delayed(m, in_flight < depths.HOST_WRITES, name="room")
        may_go = self.running & (mid_burst | room)
        m.d.comb += [
            beat.ready.eq(free & may_go),
            starts.eq(fires(beat) & ~mid_burst),
            self.idle.eq(in_flight == 0),
            self.inner.settled.eq(self.idle),
            self.inner.error.eq(Mux(answered, delayed(m, bus.error, wait, name="error"), 0)),
        ]
        strobe = named(m, Mux(beat.valid & self.running, beat.payload.strobe, 0), "strobe")
        with m.If(free):
            sends = (beat.valid & may_go) | (mid_burst & ~self.running)
            m.d.sync += [bus.valid.eq(sends), bus.data.eq(beat.payload.data), bus.strobe.eq(strobe)]
            with m.If(~mid_burst & beat.valid):
                m.d.sync += [
                    bus.address.eq(self.base + beat.payload.offset),
                    bus.beats.eq(beat.payload.final_beat + 1),
                    bus.last.eq(beat.payload.final_beat == 0),
                ]
                with m.If(sends):
                    m.d.sync += left.eq(beat.payload.final_beat)
                    m.d.sync += mid_burst.eq(beat.payload.final_beat != 0)
            with m.Elif(mid_burst & sends):
                m.d.sync += [left.eq(left - 1), bus.last.eq(left == 1), mid_burst.eq(left != 1)]
        # Its other bytes are zeroed, or they would show whatever lies beside them in the buffer.
        for byte, is_written in zip(split(bus.data, 8), strobe, strict=True):
            with m.If(free & ~is_written):
                m.d.sync += byte.eq(0)
        return m
