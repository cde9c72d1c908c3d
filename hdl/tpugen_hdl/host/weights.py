"""Fills the weight FIFO from weight memory and from the buffer, as the WEIGHTS unit."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa, latencies
from tpugen.spec.config import Config
from tpugen.spec.depths import burst_rows
from tpugen.spec.faults import Cause
from tpugen_hdl.cmem.ports import unless_in_cmem
from tpugen_hdl.host import ports
from tpugen_hdl.host.bus import cause_of
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.pipeline import Loop, delayed, fires, flow, named, require_depth, saturated, tally
from tpugen_hdl.unit import unit_signature, view_as


class WeightUnit(wiring.Component):
    """Executes READ_WEIGHTS and PUSH_WEIGHTS, a row a cycle, as far ahead as the FIFO has room.

    It reserves a place in the FIFO as it asks for a row, so rows never wait once they arrive.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "control": In(unit_signature(isa.Unit.WEIGHTS, config)),  # from the sequencer
                "granted_rows": In(32),  # of weight memory that the program may read
                "memory": Out(ports.read_signature(config.cols)),  # READ_WEIGHTS's rows
                # PUSH_WEIGHTS's rows.
                "buffer": Out(BufferShape.of(config).read_port(config.fifo_row_bytes)),
                "push": Out(flow(8 * config.fifo_row_bytes)),  # to the weight FIFO
                "freed": In(1),  # a place in the FIFO is free again
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        control, request = self.control, self.memory.request
        reads, pushes, wide = self._admit(m)
        halved = self._deliver(m, wide)

        burst_claim = Mux(fires(request), request.payload.final_beat + 1, 0)
        reserved = tally(
            m,
            self.config.weight_fifo_rows,
            up=burst_claim | fires(self.buffer.address),  # never both in one cycle
            down=self.freed + halved if self.config.bf16 else self.freed,
            name="reserved",
        )
        last_burst = self._read_memory(m, reads, reserved)
        last_row = self._read_buffer(m, pushes, reserved)

        beat = self.memory.beat
        all_read = beat.valid & beat.payload.tag & beat.payload.last
        latency = latencies.granted_read(self.config.buffer_latency)
        all_pushed = delayed(m, last_row, latency - 1, name="all_pushed", reset=True)
        m.d.comb += control.instruction.ready.eq(last_burst | last_row)
        m.d.sync += control.done.eq(all_read | all_pushed)
        error = delayed(m, Mux(beat.valid, beat.payload.error, 0), name="error", reset=True)
        with m.If(error):
            m.d.comb += control.fault.eq(cause_of(error))
        return m

    def _admit(self, m: Module) -> tuple[Value, Value, Value]:
        """Returns whether a READ_WEIGHTS may go on, or a PUSH_WEIGHTS, and whether rows are wide.

        To keep rows in order, an instruction of another kind than the last waits until that ends.
        """
        instruction = self.control.instruction
        op = view_as(isa.ReadWeights, self.config, instruction.payload)
        is_push = named(m, op.opcode == isa.PushWeights.opcode, "is_push")
        kind = Signal(data.StructLayout({"pushes": 1, "wide": self.config.bf16}))
        wanted = Cat(is_push, op.wide & ~is_push)[: kind.shape().size]
        require_depth("`alone` with `kind`", built=2, stated=latencies.WEIGHT_SOURCE)
        with m.If(instruction.valid & self.control.alone):
            m.d.sync += kind.eq(wanted)
        admitted = named(m, instruction.valid & (kind.as_value() == wanted), "admitted")
        return admitted & ~kind.pushes, admitted & kind.pushes, kind.wide

    def _deliver(self, m: Module, wide: Value) -> Value:
        """Drives `push`. Returns whether a first half arrives, which gives its place back."""
        beat, pushed = self.memory.beat, self.buffer.data
        row, halved = beat.payload.data, Value.cast(0)
        if self.config.bf16:
            has_half = Signal()
            first_half = Signal.like(row, reset_less=True, name="first_half")
            halved = named(m, beat.valid & wide & ~has_half, "halved")
            with m.If(beat.valid):
                m.d.sync += [has_half.eq(halved), first_half.eq(row)]
            row = Mux(wide, Cat(first_half, row), row)
        m.d.comb += [
            self.push.valid.eq(beat.valid & ~halved | pushed.valid),
            self.push.payload.eq(Mux(pushed.valid, pushed.payload, row)),
        ]
        return halved

    def _read_memory(self, m: Module, valid: Value, reserved: Value) -> Value:
        """Asks for READ_WEIGHTS's rows in bursts. Returns whether the last is being taken."""
        request = self.memory.request
        op = view_as(isa.ReadWeights, self.config, self.control.instruction.payload)
        depth, burst = self.config.weight_fifo_rows, burst_rows(self.config)
        bits = self.config.offset_bits
        row = Signal(bits)
        left = Signal(bits, reset_less=True)  # less one
        first, rows = saturated(op.first, bits), saturated(op.rows, bits)
        final_row = delayed(m, first + rows, name="final_row")
        beyond = final_row >= self.granted_rows
        if self.config.cmem_bytes:
            beyond = unless_in_cmem(beyond, first, final_row)
        outside = delayed(m, beyond, name="outside")
        m.d.comb += request.payload.offset.eq(row)
        with m.FSM():
            with m.State("IDLE"):
                m.d.sync += [row.eq(op.first), left.eq(op.rows)]
                with m.If(valid):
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
                    m.d.sync += [row.eq(row + burst), left.eq(left - burst)]
                    with m.If(request.payload.tag):
                        m.next = "IDLE"
                    with m.Else():
                        m.next = "PLAN"
        return fires(request) & request.payload.tag

    def _read_buffer(self, m: Module, valid: Value, reserved: Value) -> Value:
        """Asks for PUSH_WEIGHTS's rows one by one. Returns whether the last is being taken."""
        request = self.buffer.address
        op = view_as(isa.PushWeights, self.config, self.control.instruction.payload)
        row = Loop(m, op.rows, fires(request), "row")
        group = Loop(m, op.groups, row.wraps, "group")
        # With one more bit, the first address outside the buffer cannot wrap back in.
        address = Signal(len(op.address) + 1, reset_less=True)
        group_start = Signal.like(op.address, reset_less=True, name="group_start")
        begun = Signal()
        m.d.sync += begun.eq(valid & ~group.wraps)
        with m.If(~begun | row.wraps):
            start = Mux(begun, group_start + op.group_stride, op.address)
            m.d.sync += [address.eq(start), group_start.eq(start)]
        with m.Elif(fires(request)):
            m.d.sync += address.eq(address + op.row_stride)

        inside = address < self.config.buffer_bytes
        has_room = reserved < self.config.weight_fifo_rows
        m.d.comb += [request.valid.eq(begun & inside & has_room), request.payload.eq(address)]
        with m.If(begun & ~inside & self.control.alone):
            m.d.comb += self.control.fault.eq(Cause.BUFFER_RANGE)
        return group.wraps
