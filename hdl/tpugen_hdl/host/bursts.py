"""What both host DMAs share: rows become checked bursts, and bursts become beats."""

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.depths import BURST_BEATS
from tpugen.spec.faults import Cause
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.pipeline import Loop, fires, first_n
from tpugen_hdl.unit import layout_of


def burst_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "offset": 32,  # in the window, of the first whole word
            "final_beat": range(BURST_BEATS),
            "address": address_bits(config.buffer_bytes),  # where that word's byte 0 would go
            "first_byte": range(config.host_port_bytes),  # of the first beat
            "final_byte": range(config.host_port_bytes),  # of the last beat
            "ends_instruction": 1,
        }
    )


class BurstSplitter(wiring.Component):
    """Checks each row against the window and the buffer, then cuts it at burst boundaries.

    Two cycles a row, and two for each of its bursts. On a bad row it stops, and holds `fault`.
    """

    def __init__(self, config: Config) -> None:
        self.buffer_bytes = config.buffer_bytes
        super().__init__(
            {
                "instruction": In(stream.Signature(layout_of(isa.Transfer, config))),
                "window_bytes": In(32),
                "bursts": Out(stream.Signature(burst_layout(config))),
                "fault": Out(Cause),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, burst = self.instruction.payload, self.bursts.payload
        byte_bits = len(burst.first_byte)
        burst_bits = byte_bits + len(burst.final_beat)
        # Two spare bits keep the first address that is out of range from wrapping into range.
        start, stop = Signal(34, reset_less=True), Signal(34, reset_less=True)
        local, local_stop = (Signal(len(op.address) + 2, name=n) for n in ("local", "local_stop"))
        moved = Signal.like(local)
        ends_row, outside_window, outside_buffer = Signal(), Signal(), Signal()

        row = Loop(m, op.rows, fires(self.bursts) & ends_row, "row")
        plane = Loop(m, op.planes, row.wraps, "plane")
        offset = row.offset(op.row_stride, 34) + plane.offset(op.plane_stride, 34)

        with m.FSM():
            with m.State("START"):
                m.d.sync += [start.eq(op.host + offset), local.eq(op.address + moved)]
                with m.If(self.instruction.valid):
                    m.next = "STOP"
            with m.State("STOP"):
                m.d.sync += [
                    stop.eq(start + op.length),
                    local_stop.eq(local + op.length),
                    local.eq(local - start[:byte_bits]),
                    moved.eq(Mux(row.last & plane.last, 0, moved + op.length + 1)),
                ]
                m.next = "CHECK"
            with m.State("CHECK"):
                m.d.sync += [
                    outside_window.eq(stop >= self.window_bytes),
                    outside_buffer.eq(local_stop >= self.buffer_bytes),
                    ends_row.eq(start[burst_bits:] == stop[burst_bits:]),
                ]
                m.next = "SEND"
            with m.State("SEND"):
                m.d.comb += self.bursts.valid.eq(~outside_window & ~outside_buffer)
                with m.If(fires(self.bursts)):
                    m.d.sync += [
                        start.eq((start[burst_bits:] + 1) << burst_bits),
                        local.eq(local + (~start[byte_bits:burst_bits] + 1 << byte_bits)),
                    ]
                    with m.If(ends_row):
                        m.next = "START"
                    with m.Else():
                        m.next = "CHECK"

        final = Mux(ends_row, stop[:burst_bits], (1 << burst_bits) - 1)
        cause = Mux(outside_buffer, Cause.BUFFER_RANGE, Cause.NONE)
        m.d.comb += [
            burst.offset.eq(Cat(C(0, byte_bits), start[byte_bits:])),
            burst.final_beat.eq(final[byte_bits:] - start[byte_bits:burst_bits]),
            burst.address.eq(local),
            burst.first_byte.eq(start),
            burst.final_byte.eq(final),
            burst.ends_instruction.eq(ends_row & row.last & plane.last),
            self.instruction.ready.eq(plane.wraps),
            self.fault.eq(Mux(outside_window, Cause.WINDOW_RANGE, cause)),
        ]
        return m


class Beats:
    """Steps through the burst on `bursts`, a beat for each `advance`, and takes it with the last.

    The buffer takes any address, so a word goes there as it is, with a `mask`, and needs no shift.
    """

    def __init__(self, m: Module, bursts: stream.Interface, advance: Signal) -> None:
        burst = bursts.payload
        byte_bits = len(burst.first_byte)
        width = 1 << byte_bits
        beat = Loop(m, burst.final_beat, advance, "beat")
        skipped = Mux(beat.index == 0, first_n(burst.first_byte, width), 0)
        used = Mux(beat.last, first_n(burst.final_byte + 1, width), (1 << width) - 1)
        m.d.comb += bursts.ready.eq(beat.wraps)
        self.address = burst.address + (beat.index << byte_bits)
        self.mask = used & ~skipped
        self.ends_instruction = beat.last & burst.ends_instruction
