"""Runs ACTIVATE's loops, which say which accumulator row to read and where its result goes."""

from dataclasses import dataclass

from amaranth import C, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.faults import Cause
from tpugen.spec.isa import Mode
from tpugen_hdl.activation.datapath import LaneShape
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.pipeline import Loop, delayed, flow, named, select

ADDRESS_STAGES = 2  # from a beat's issue to the addresses of its result and its residuals


def target_layout(buffer: BufferShape) -> data.StructLayout:
    """A write is known by its first address, and by the index of its final byte."""
    return data.StructLayout({"address": buffer.address_bits, "final": range(buffer.banks)})


@dataclass(frozen=True)
class _Walk:
    """Holds the loops' place in this cycle. A group is one chunk, of `outer` × `inner` rows."""

    issue: Value  # a beat is issued
    beat: Loop
    inner: Loop
    outer: Loop
    group: Loop
    raw: Value  # the mode is RAW
    in_pairs: Value  # it is REQUANTIZE, in which a lane takes two sums
    adds: Value  # it is one that reads residuals
    final_beat: Value  # of a row
    final_col: Value  # the last column that this chunk uses


class DrainWalker(wiring.Component):
    """For each chunk, it shifts in the parameters and then issues a beat in every cycle it can.

    A new pass takes `lead` cycles to reach the accumulators, so it may start before the drain ends.
    """

    def __init__(
        self,
        activate: data.StructLayout,
        lanes: LaneShape,
        buffer: BufferShape,
        chunk_rows: int,
        lead: int,
    ) -> None:
        self._lead = lead
        self._lanes, self._buffer_bytes, self._chunk_rows = lanes, buffer.size, chunk_rows
        # Wide enough that the first address outside the buffer cannot wrap back into it.
        self._offset_bits = buffer.address_bits + 3
        super().__init__(
            {
                "instruction": In(stream.Signature(activate)),  # taken after its last chunk
                "parameter_ready": In(1),  # a row of channel parameters waits
                "parameter_last": In(1),  # it is the chunk's last
                "parameter_taken": Out(1),  # and is taken in this cycle
                "filled": In(1),  # the accumulators hold a whole chunk
                "room": In(1),  # the results' queue can take one more
                "claims": Out(1),  # a beat is issued that will use that room
                "row": Out(range(chunk_rows)),  # to read, a cycle after the issue
                "release": Out(1),  # with the chunk's last `row`
                "notice": Out(1),  # with that, or with one up to `lead` rows before
                "beat": Out(flow(lanes.beat)),  # for the datapath, with `row`
                "target": Out(flow(target_layout(buffer))),  # `ADDRESS_STAGES` after `claims`
                "residual": Out(flow(buffer.address_bits)),  # as long after a row's first beat
                "fault": Out(Cause),  # holds once a row or an address is out of range
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        walk = self._walk(m)
        self._issue_beats(m, walk)
        first_channel = walk.group.offset(self._lanes.cols, self._offset_bits)
        final_byte = self._locate_result(m, walk, first_channel)
        self._locate_residuals(m, walk, first_channel, final_byte)
        return m

    def _walk(self, m: Module) -> _Walk:
        op, lanes = self.instruction.payload, self._lanes
        issue = Signal()
        settling = Signal()
        final_beat = Signal(range(lanes.cols), reset_less=True)
        beat = Loop(m, final_beat, issue, "beat")
        inner = Loop(m, op.inner, beat.wraps, "inner")
        outer = Loop(m, op.outer, inner.wraps, "outer")
        settle = Loop(m, latencies.BEAT_SUMS - 1, settling, "settle")
        group = Loop(m, op.groups, settle.wraps, "group")
        m.d.comb += self.instruction.ready.eq(group.wraps)
        rested = self._has_rested(m, issue) if lanes.serial else 1

        with m.FSM():
            with m.State("PARAMETERS"):
                m.d.comb += self.parameter_taken.eq(self.instruction.valid & self.parameter_ready)
                with m.If(self.parameter_taken & self.parameter_last):
                    m.next = "DRAIN"
            with m.State("DRAIN"):
                m.d.comb += issue.eq(self.filled & self.room & rested)
                with m.If(outer.wraps):
                    m.next = "SETTLE"
            with m.State("SETTLE"):  # the last beats still need this chunk's parameters
                m.d.comb += settling.eq(1)
                with m.If(settle.last):
                    m.next = "PARAMETERS"

        # These hold for a whole chunk, and are worked out while its parameters shift in.
        raw = delayed(m, op.mode == Mode.RAW, name="raw")
        final_col = delayed(m, Mux(group.last, op.last_cols, lanes.cols - 1), name="final_col")
        in_pairs = delayed(m, (op.mode == Mode.REQUANTIZE) & (not lanes.serial), name="in_pairs")
        adds = delayed(m, op.mode.matches(Mode.ADD, Mode.ADD_SWAPPED), name="adds")
        final_phase = (final_col // lanes.lanes) >> in_pairs
        m.d.sync += final_beat.eq(Mux(raw, final_col // lanes.raw_lanes, final_phase))
        return _Walk(issue, beat, inner, outer, group, raw, in_pairs, adds, final_beat, final_col)

    def _has_rested(self, m: Module, issue: Value) -> Value:
        """Returns whether serial lanes can take another beat."""
        periods = [C(latencies.SERIAL_BEAT[mode] - 1) for mode in sorted(Mode)]
        rest = delayed(m, select(self.instruction.payload.mode, periods), name="rest")
        rest_left = Signal.like(rest, reset_less=False, name="rest_left")
        rested = Signal(init=1)
        with m.If(issue):
            m.d.sync += [rest_left.eq(rest), rested.eq(rest == 0)]
        with m.Elif(~rested):
            m.d.sync += [rest_left.eq(rest_left - 1), rested.eq(rest_left == 1)]
        return rested

    def _issue_beats(self, m: Module, walk: _Walk) -> None:
        """Every RAW beat makes a write. In the other modes, only a row's last does."""
        row = Signal(range(self._chunk_rows + 1))
        with m.If(walk.beat.wraps):
            m.d.sync += row.eq(Mux(walk.outer.wraps, 0, row + 1))
        with m.If(walk.issue & (row == self._chunk_rows)):
            m.d.sync += self.fault.eq(Cause.ACCUMULATOR_RANGE)

        number, shares, emits = walk.beat.index, self._lanes.shares, walk.raw | walk.beat.last
        m.d.comb += self.claims.eq(walk.issue & emits)
        m.d.sync += [
            self.row.eq(row),
            self.release.eq(walk.outer.wraps),
            self.notice.eq(self._gives_notice(m, walk, row)),
            self.beat.valid.eq(walk.issue),
            self.beat.payload.phase.eq(Mux(walk.raw, number // shares, number << walk.in_pairs)),
            self.beat.payload.share.eq(number % shares),
            self.beat.payload.emits.eq(emits),
        ]

    def _gives_notice(self, m: Module, walk: _Walk, row: Value) -> Value:
        """Only residuals can hold a drain up. Without them, its end is known from its start."""
        op = self.instruction.payload
        full_rate = walk.raw if self._lanes.serial else ~walk.adds
        is_steady = delayed(m, full_rate & (walk.final_beat == 0), name="is_steady")
        product = delayed(m, (op.outer * op.inner)[: len(row)], name="product")
        early = delayed(m, product + op.outer + op.inner - self._lead, name="early")
        first_row = delayed(m, Mux(early < 0, 0, early)[: len(row)], name="notice_row")
        return Mux(is_steady, walk.issue & (row == first_row), walk.outer.wraps)

    def _locate_result(self, m: Module, walk: _Walk, first_channel: Value) -> Value:
        """Drives `target`, and returns the index of its final byte. A RAW sum takes four."""
        op, words = self.instruction.payload, self._lanes.raw_lanes
        channel_offset = Mux(walk.raw, first_channel << 2, first_channel)
        beat_offset = Mux(walk.raw, walk.beat.offset(4 * words, self._offset_bits), 0)
        start = op.address + channel_offset + beat_offset
        address = self._in_row(m, walk, start, op.inner_stride, op.outer_stride, "target")

        raw_final = Mux(walk.beat.last, walk.final_col % words * 4 + 3, 4 * words - 1)
        final = delayed(m, Mux(walk.raw, raw_final, walk.final_col), ADDRESS_STAGES, name="final")
        writes = delayed(m, self.claims, ADDRESS_STAGES, name="writes", reset=True)
        m.d.comb += [
            self.target.valid.eq(writes),
            self.target.payload.address.eq(address),
            self.target.payload.final.eq(final),
        ]
        self._check_range(m, writes, address + final, "target")
        return final

    def _locate_residuals(
        self, m: Module, walk: _Walk, first_channel: Value, final_byte: Value
    ) -> None:
        """One read fetches the residuals of a whole row, which are as many as its results."""
        op = self.instruction.payload
        starts_row = named(m, walk.issue & walk.adds & (walk.beat.index == 0), "starts_row")
        reads = delayed(m, starts_row, ADDRESS_STAGES, name="reads", reset=True)
        strides = op.residual_inner_stride, op.residual_outer_stride
        address = self._in_row(m, walk, op.residual + first_channel, *strides, "residual")
        m.d.comb += [self.residual.valid.eq(reads), self.residual.payload.eq(address)]
        self._check_range(m, reads, address + final_byte, "residual")

    def _in_row(
        self, m: Module, walk: _Walk, start: Value, inner: Value, outer: Value, name: str
    ) -> Value:
        """Returns `start`, moved to the present row by two strides, `ADDRESS_STAGES` later."""
        bits = self._offset_bits
        offset = walk.inner.offset(inner, bits) + walk.outer.offset(outer, bits)
        total = delayed(m, start, name=f"{name}_start") + delayed(m, offset, name=f"{name}_offset")
        return delayed(m, total, ADDRESS_STAGES - 1, name=f"{name}_address")

    def _check_range(self, m: Module, valid: Value, final_address: Value, name: str) -> None:
        checked = delayed(m, valid, name=f"{name}_checked", reset=True)
        outside = delayed(m, final_address, name=f"{name}_end") >= self._buffer_bytes
        with m.If(checked & outside):
            m.d.sync += self.fault.eq(Cause.BUFFER_RANGE)
