"""Executes READ_WEIGHTS."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.depths import burst_rows
from tpugen.spec.faults import Cause
from tpugen_hdl.host import ports
from tpugen_hdl.host.bus import cause_of
from tpugen_hdl.pipeline import delayed, fires, flow, tally
from tpugen_hdl.unit import unit_signature, view_as


class WeightDma(wiring.Component):
    """Streams a row a cycle into the weight FIFO, running ahead as far as the FIFO has room.

    With bf16 it lends that room: while it `has_room`, another source may have `borrowed` a row.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "control": In(unit_signature(isa.Unit.WEIGHTS, config)),
                "granted_rows": In(32),
                "memory": Out(ports.read_signature(config.cols)),
                "push": Out(flow(8 * config.cols)),
                "freed": In(config.operand_bytes),
            }
            | ({"borrowed": In(1), "has_room": Out(1)} if config.bf16 else {})
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        instruction, request, beat = self.control.instruction, self.memory.request, self.memory.beat
        op = view_as(isa.ReadWeights, self.config, instruction.payload)
        depth, burst = self.config.weight_fifo_rows, burst_rows(self.config)
        left = Signal(32, reset_less=True)  # less one
        final_row = delayed(m, op.first + op.rows, name="final_row")
        outside = delayed(m, final_row >= self.granted_rows, name="outside")
        claimed = Mux(fires(request), request.payload.final_beat + 1, 0)
        claimed = claimed | self.borrowed if self.config.bf16 else claimed
        reserved = tally(m, depth, up=claimed, down=self.freed, name="reserved")
        if self.config.bf16:
            m.d.comb += self.has_room.eq(reserved != depth)

        with m.FSM():
            with m.State("IDLE"):
                m.d.sync += [request.payload.offset.eq(op.first), left.eq(op.rows)]
                with m.If(instruction.valid):
                    m.next = "PLAN"
            with m.State("PLAN"):
                m.d.sync += [
                    request.payload.tag.eq(left < burst),  # marks the instruction's last burst
                    request.payload.final_beat.eq(Mux(left < burst, left, burst - 1)),
                ]
                with m.If(reserved <= depth - burst):
                    m.next = "SEND"
            with m.State("SEND"):
                m.d.comb += request.valid.eq(~outside)
                with m.If(outside & self.control.alone):
                    m.d.comb += self.control.fault.eq(Cause.WEIGHT_RANGE)
                with m.If(fires(request)):
                    m.d.sync += request.payload.offset.eq(request.payload.offset + burst)
                    m.d.sync += left.eq(left - burst)
                    m.d.comb += instruction.ready.eq(request.payload.tag)
                    with m.If(request.payload.tag):
                        m.next = "IDLE"
                    with m.Else():
                        m.next = "PLAN"

        m.d.comb += [self.push.valid.eq(beat.valid), self.push.payload.eq(beat.payload.data)]
        m.d.sync += self.control.done.eq(beat.valid & beat.payload.tag & beat.payload.last)
        error = delayed(m, Mux(beat.valid, beat.payload.error, 0), name="error", reset=True)
        with m.If(error):
            m.d.comb += self.control.fault.eq(cause_of(error))
        return m
