"""Executes FILL_CMEM."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa, latencies
from tpugen.spec.cmem import CMEM, FILL_ROWS
from tpugen.spec.config import Config
from tpugen.spec.depths import burst_rows
from tpugen.spec.faults import Cause
from tpugen_hdl.host import ports
from tpugen_hdl.host.bus import cause_of
from tpugen_hdl.pipeline import Fifo, fires, named, require_depth, tally
from tpugen_hdl.unit import unit_signature, view_as


class Filler(wiring.Component):
    """Stands before the WEIGHTS unit, and passes its other instructions on. A fill runs alone."""

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "control": In(unit_signature(isa.Unit.WEIGHTS, config)),  # from the sequencer
                "others": Out(unit_signature(isa.Unit.WEIGHTS, config)),  # to the WEIGHTS unit
                "warm": In(1),  # CMEM has these rows already
                "granted_rows": In(32),  # of weight memory that the program may read
                "reads": Out(ports.read_signature(config.cols)),  # of weight memory
                "writes": Out(ports.write_signature(config.cols)),  # to CMEM
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        control, others, instruction = self.control, self.others, self.control.instruction
        op = view_as(isa.FillCmem, self.config, instruction.payload)
        is_fill = named(m, op.opcode == isa.FillCmem.opcode, "is_fill")
        ends, ended, fault = Signal(), Signal(), Signal(Cause)
        m.d.comb += [
            others.instruction.valid.eq(instruction.valid & ~is_fill),
            others.instruction.payload.eq(instruction.payload),
            others.alone.eq(control.alone),
            instruction.ready.eq(others.instruction.ready | ends),
            control.done.eq(others.done | ended),
            control.fault.eq(Mux(fault == Cause.NONE, others.fault, fault)),
        ]
        m.d.sync += ended.eq(ends)

        unread = Signal(len(op.rows) + 1)
        in_flight = self._copy(m, unread)
        require_depth("IDLE, CHECK and COPY", built=3, stated=latencies.WARM_FILL)
        with m.FSM():
            with m.State("IDLE"), m.If(instruction.valid & is_fill & control.alone):
                m.next = "CHECK"
            with m.State("CHECK"):
                with m.If(op.first + op.rows >= self.granted_rows):
                    m.d.sync += fault.eq(Cause.WEIGHT_RANGE)
                with m.Else():
                    m.d.sync += [
                        unread.eq(Mux(self.warm, 0, op.rows + 1)),
                        self.reads.request.payload.offset.eq(op.first),
                        self.writes.beat.payload.offset.eq(CMEM | op.target),
                    ]
                    m.next = "COPY"
            with m.State("COPY"), m.If((unread == 0) & (in_flight == 0) & self.writes.settled):
                m.d.comb += ends.eq(fault == Cause.NONE)
                with m.If(ends):
                    m.next = "IDLE"
        for error in (
            Mux(self.reads.beat.valid, self.reads.beat.payload.error, 0),
            self.writes.error,
        ):
            with m.If(error):
                m.d.sync += fault.eq(cause_of(error))
        return m

    def _copy(self, m: Module, unread: Signal) -> Value:
        """Asks for the `unread` rows as far as it has room. Returns how many are on their way."""
        request, beat, write = self.reads.request, self.reads.beat, self.writes.beat
        burst = burst_rows(self.config)
        m.submodules.rows = rows = Fifo(len(beat.payload.data), FILL_ROWS)
        count = named(m, Mux(unread > burst, burst, unread)[: burst.bit_length()], "count")
        asked = Mux(fires(request), count, 0)
        in_flight = tally(m, FILL_ROWS, up=asked, down=fires(write), name="in_flight")
        m.d.comb += [
            request.valid.eq((unread != 0) & (in_flight <= FILL_ROWS - burst)),
            request.payload.final_beat.eq(count - 1),
            rows.i.valid.eq(beat.valid),
            rows.i.payload.eq(beat.payload.data),
            write.valid.eq(rows.o.valid),
            write.payload.data.eq(rows.o.payload),
            write.payload.strobe.eq(-1),
            rows.o.ready.eq(write.ready),
        ]
        with m.If(fires(request)):
            m.d.sync += unread.eq(unread - count)
            m.d.sync += request.payload.offset.eq(request.payload.offset + count)
        with m.If(fires(write)):
            m.d.sync += write.payload.offset.eq(write.payload.offset + 1)
        return in_flight
