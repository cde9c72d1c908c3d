"""ACTIVATE's loops: which accumulator row to read next, and where its result goes."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.depths import raw_lanes
from tpugen.spec.faults import Cause
from tpugen.spec.isa import Mode
from tpugen_hdl.activation.datapath import beat_layout
from tpugen_hdl.memory.accumulators import Accumulators
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.pipeline import Loop, delayed, flow, named
from tpugen_hdl.unit import layout_of


def target_layout(config: Config) -> data.StructLayout:
    """A write's first address, and the index of its final byte."""
    return data.StructLayout(
        {"address": address_bits(config.buffer_bytes), "final": range(config.banks)}
    )


class DrainWalker(wiring.Component):
    """For each chunk: shifts in its parameters, then issues a beat a cycle while there is `room`.

    `row`, `beat` and `release` come a cycle after the issue, `target` and `residual` two after.
    `claims` marks the issue of a beat that will write.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "instruction": In(stream.Signature(layout_of(isa.Activate, config))),
                "parameter_ready": In(1),
                "parameter_taken": Out(1),
                "filled": In(1),
                "room": In(1),
                "claims": Out(1),
                "row": Out(range(config.chunk_rows)),
                "release": Out(1),
                "beat": Out(flow(beat_layout(config))),
                "target": Out(flow(target_layout(config))),
                "residual": Out(flow(address_bits(config.buffer_bytes))),
                "fault": Out(Cause),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, op = self.config, self.instruction.payload
        issue, settling = Signal(), Signal()
        final_beat = Signal(range(config.cols), reset_less=True)
        parameter = Loop(m, isa.PARAMETER_ROWS - 1, self.parameter_taken, "parameter")
        beat = Loop(m, final_beat, issue, "beat")
        inner = Loop(m, op.inner, beat.wraps, "inner")
        outer = Loop(m, op.outer, inner.wraps, "outer")
        settle = Loop(m, Accumulators.READ_LATENCY, settling, "settle")
        group = Loop(m, op.groups, settle.wraps, "group")

        with m.FSM():
            with m.State("PARAMETERS"):
                m.d.comb += self.parameter_taken.eq(self.instruction.valid & self.parameter_ready)
                with m.If(parameter.wraps):
                    m.next = "DRAIN"
            with m.State("DRAIN"):
                m.d.comb += issue.eq(self.filled & self.room)
                with m.If(outer.wraps):
                    m.next = "SETTLE"
            with m.State("SETTLE"):  # the last beats still need this chunk's parameters
                m.d.comb += settling.eq(1)
                with m.If(settle.last):
                    m.next = "PARAMETERS"

        # These hold for a whole chunk, and have the parameters' nine cycles to settle.
        raw = delayed(m, op.mode == Mode.RAW, name="raw")
        final_col = delayed(m, Mux(group.last, op.last_cols, config.cols - 1), name="final_col")
        words, shares = raw_lanes(config), config.lanes // raw_lanes(config)
        m.d.sync += final_beat.eq(Mux(raw, final_col // words, final_col // config.lanes))

        row = Signal(range(config.chunk_rows + 1))
        with m.If(beat.wraps):
            m.d.sync += row.eq(Mux(outer.wraps, 0, row + 1))
        with m.If(issue & (row == config.chunk_rows)):
            m.d.sync += self.fault.eq(Cause.ACCUMULATOR_RANGE)
        m.d.comb += [
            self.claims.eq(issue & (raw | beat.last)),
            self.instruction.ready.eq(group.wraps),
        ]
        m.d.sync += [
            self.row.eq(row),
            self.release.eq(outer.wraps),
            self.beat.valid.eq(issue),
            self.beat.payload.phase.eq(Mux(raw, beat.index // shares, beat.index)),
            self.beat.payload.share.eq(beat.index % shares),
            self.beat.payload.emits.eq(raw | beat.last),
        ]

        # Wide enough that the first address outside the buffer cannot wrap back into it.
        bits = len(op.address) + 3
        channel = group.offset(config.cols, bits)
        raw_final = Mux(beat.last, final_col % words * 4 + 3, 4 * words - 1)
        address = self._sum(
            m,
            "target",
            op.address
            + Mux(raw, channel << 2, channel)
            + Mux(raw, beat.offset(4 * words, bits), 0),
            inner.offset(op.inner_stride, bits) + outer.offset(op.outer_stride, bits),
        )
        final = delayed(m, Mux(raw, raw_final, final_col), 2, name="final")
        m.d.comb += [
            self.target.valid.eq(delayed(m, self.claims, 2, name="writes", reset=True)),
            self.target.payload.address.eq(address),
            self.target.payload.final.eq(final),
        ]
        self._check(m, self.target.valid, address + final, "target")

        adds = delayed(m, op.mode.matches(Mode.ADD, Mode.ADD_SWAPPED), name="adds")
        reads = named(m, issue & adds & (beat.index == 0), "starts_row")
        address = self._sum(
            m,
            "residual",
            op.residual + channel,
            inner.offset(op.residual_inner_stride, bits)
            + outer.offset(op.residual_outer_stride, bits),
        )
        m.d.comb += [
            self.residual.valid.eq(delayed(m, reads, 2, name="reads", reset=True)),
            self.residual.payload.eq(address),
        ]
        self._check(m, self.residual.valid, address + final, "residual")
        return m

    def _sum(self, m: Module, name: str, start: Value, offset: Value) -> Value:
        total = delayed(m, start, name=f"{name}_start") + delayed(m, offset, name=f"{name}_offset")
        return delayed(m, total, name=f"{name}_address")

    def _check(self, m: Module, valid: Value, final_byte: Value, name: str) -> None:
        checked = delayed(m, valid, name=f"{name}_checked", reset=True)
        outside = delayed(m, final_byte, name=f"{name}_end") >= self.config.buffer_bytes
        with m.If(checked & outside):
            m.d.sync += self.fault.eq(Cause.BUFFER_RANGE)
