"""Cuts rows into checked bursts, and bursts into beats, for both host DMAs."""

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.depths import BURST_BEATS
from tpugen.spec.faults import Cause
from tpugen_hdl.cmem.ports import unless_in_cmem
from tpugen_hdl.host.far import FAR_SIZE_BITS, lies_outside
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.pipeline import Loop, fires, first_n, require_depth, saturated


def burst_layout(buffer_bytes: int, port_bytes: int) -> data.StructLayout:
    return data.StructLayout(
        {
            "offset": 32,  # in the window, of the first whole word
            "final_beat": range(BURST_BEATS),
            "address": address_bits(buffer_bytes),  # where that word's byte 0 would go
            "first_byte": range(port_bytes),  # of the first beat
            "final_byte": range(port_bytes),  # of the last beat
            "ends_instruction": 1,
        }
    )


class BurstSplitter(wiring.Component):
    """Checks each row against the window and the buffer, then cuts it at burst boundaries.

    It takes two cycles for each row, and two for each of its bursts. It stops at a bad row.
    """

    def __init__(
        self,
        transfer: data.StructLayout,
        buffer_bytes: int,
        port_bytes: int,
        offset_bits: int = 32,
        far: bool = False,
        cmem: bool = False,
    ) -> None:
        self.buffer_bytes, self._offset_bits, self._has_cmem = buffer_bytes, offset_bits, cmem
        self._byte_bits = address_bits(port_bytes)  # of a host address, within its word
        self._burst_bits = address_bits(port_bytes * BURST_BEATS)  # and within its burst
        super().__init__(
            {
                "instruction": In(stream.Signature(transfer)),  # taken with its last burst
                "window_bytes": In(32),  # of host memory that the run may use
                "bursts": Out(stream.Signature(burst_layout(buffer_bytes, port_bytes))),  # in order
                "fault": Out(Cause),  # holds while the row in hand is out of range
            }
            | ({"far_bytes": In(FAR_SIZE_BITS)} if far else {})  # that it may use at far addresses
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, byte_bits, burst_bits = self.instruction.payload, self._byte_bits, self._burst_bits
        # The next byte and the row's final byte, in the window and in the buffer. Two spare bits
        # keep the first address that is out of range from wrapping into range.
        bits = max(self._offset_bits, len(op.length)) + 2
        start = Signal(bits, reset_less=True)
        stop = Signal(bits, reset_less=True)
        local, local_stop = (Signal(len(op.address) + 2, name=n) for n in ("local", "local_stop"))
        bytes_moved = Signal.like(local)  # by the instruction's earlier rows
        ends_row = Signal()
        outside_window = Signal()
        outside_buffer = Signal()

        row = Loop(m, op.rows, fires(self.bursts) & ends_row, "row", unhurried=True)
        plane = Loop(m, op.planes, row.wraps, "plane", unhurried=True)
        host, row_stride, plane_stride = (
            saturated(op[name], self._offset_bits)
            for name in ("host", "row_stride", "plane_stride")
        )
        offset = row.offset(row_stride, bits) + plane.offset(plane_stride, bits)

        require_depth("START with STOP", built=2, stated=latencies.ROW_START)
        require_depth("CHECK with SEND", built=2, stated=latencies.BURST_CUT)
        with m.FSM():
            with m.State("START"):
                m.d.sync += [start.eq(host + offset), local.eq(op.address + bytes_moved)]
                with m.If(self.instruction.valid):
                    m.next = "STOP"
            with m.State("STOP"):
                m.d.sync += [
                    stop.eq(start + op.length),
                    local_stop.eq(local + op.length),
                    local.eq(local - start[:byte_bits]),  # back to the start of the word
                    bytes_moved.eq((Cat(1, bytes_moved) + Cat(1, op.length))[1:]),  # carries 1 in
                ]
                m.next = "CHECK"
            with m.State("CHECK"):
                m.d.sync += [
                    outside_window.eq(self._lies_outside(start, stop)),
                    outside_buffer.eq(local_stop >= self.buffer_bytes),
                    ends_row.eq(start[burst_bits:] == stop[burst_bits:]),
                ]
                m.next = "SEND"
            with m.State("SEND"):
                m.d.comb += self.bursts.valid.eq(~outside_window & ~outside_buffer)
                with m.If(fires(self.bursts)):
                    beats_to_boundary = ~start[byte_bits:burst_bits] + 1
                    m.d.sync += start.eq((start[burst_bits:] + 1) << burst_bits)
                    m.d.sync += local.eq(local + (beats_to_boundary << byte_bits))
                    with m.If(ends_row):
                        m.next = "START"
                    with m.Else():
                        m.next = "CHECK"

        with m.If(plane.wraps):
            m.d.sync += bytes_moved.eq(0)

        final = Mux(ends_row, stop[:burst_bits], (1 << burst_bits) - 1)
        self._describe_burst(m, start, final, local, is_last=ends_row & row.last & plane.last)
        cause = Mux(outside_buffer, Cause.BUFFER_RANGE, Cause.NONE)
        m.d.comb += self.fault.eq(Mux(outside_window, Cause.WINDOW_RANGE, cause))
        m.d.comb += self.instruction.ready.eq(plane.wraps)
        return m

    def _lies_outside(self, start: Value, stop: Value) -> Value:
        outside = stop >= self.window_bytes
        if "far_bytes" in self.signature.members:
            outside = lies_outside(start, stop, self.window_bytes, self.far_bytes)
        return unless_in_cmem(outside, start, stop) if self._has_cmem else outside

    def _describe_burst(
        self, m: Module, start: Value, final: Value, address: Value, is_last: Value
    ) -> None:
        """It runs from `start` to the byte `final` of the same aligned block."""
        burst, byte_bits = self.bursts.payload, self._byte_bits
        m.d.comb += [
            burst.offset.eq(Cat(C(0, byte_bits), start[byte_bits : self._offset_bits])),
            burst.final_beat.eq(final[byte_bits:] - start[byte_bits : self._burst_bits]),
            burst.address.eq(address),
            burst.first_byte.eq(start),
            burst.final_byte.eq(final),
            burst.ends_instruction.eq(is_last),
        ]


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
        self.ends_burst = beat.last
        self.ends_instruction = beat.last & burst.ends_instruction
