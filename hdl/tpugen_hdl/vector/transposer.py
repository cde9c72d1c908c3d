"""Executes TRANSPOSE."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.faults import Cause
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.pipeline import Loop, delayed, first_n, named


class Transposer(wiring.Component):
    """Reads a square of halves or words, a row a cycle, and then writes it a column a cycle.

    A square's side is one access to the buffer. Each waits once for the buffer's latency.
    """

    def __init__(self, transpose: data.StructLayout, buffer: BufferShape) -> None:
        self._buffer = buffer
        super().__init__(
            {
                "instruction": In(stream.Signature(transpose)),  # taken after its last write
                "buffer": Out(buffer.lookup_port(writes=True)),  # its reads and writes
                "active": Out(1),  # it makes one
                "fault": Out(Cause),  # holds once an access lies outside the buffer
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, halves = self.instruction.payload, self._buffer.banks // 2
        bits = halves.bit_length() - 1
        reading = Signal()
        writing = Signal()

        def cut(final: Value) -> tuple[Value, Value]:
            """Returns the last square along an axis, and the last element within that."""
            return Mux(op.words, final >> bits - 1, final >> bits), Mux(
                op.words, final[: bits - 1], final[:bits]
            )

        (final_down, final_row), (final_across, final_column) = cut(op.rows), cut(op.width)
        full, ends_square = Mux(op.words, halves // 2 - 1, halves - 1), Signal(name="ends_square")
        across = Loop(m, final_across, ends_square, "across")
        down = Loop(m, final_down, across.wraps, "down")
        plane = Loop(m, op.planes, down.wraps, "plane")
        rows = named(m, Mux(down.last, final_row, full), "rows")
        columns = named(m, Mux(across.last, final_column, full), "columns")
        row, column = Loop(m, rows, reading, "row"), Loop(m, columns, writing, "column")
        m.d.comb += ends_square.eq(column.wraps)

        # Two more bits keep the first address outside the buffer from wrapping back in.
        width, banks = self._buffer.address_bits + 2, self._buffer.banks
        source = op.source + plane.offset(op.source_plane, width) + across.index * banks
        source += down.offset(
            Mux(op.words, op.source_stride << bits - 1, op.source_stride << bits), width
        )
        target = op.target + plane.offset(op.target_plane, width) + down.index * banks
        target += across.offset(
            Mux(op.words, op.target_stride << bits - 1, op.target_stride << bits), width
        )
        start = Mux(
            writing,
            target + column.offset(op.target_stride, width),
            source + row.offset(op.source_stride, width),
        )
        size = Mux(writing, rows, columns) + 1 << Mux(op.words, 2, 1)
        self._access(m, reading | writing, writing, start, size[: bits + 2])

        wait = 2 + latencies.lookup(self._buffer.latency)  # until a row is on the buffer's data
        arrives = delayed(m, reading, wait, name="arrives", reset=True)
        self._turn(m, arrives, delayed(m, row.index, wait, name="arriving"), writing)
        has_all = delayed(m, row.wraps, wait - 2, name="has_all", reset=True)
        finished = delayed(m, plane.wraps, 3, name="finished", reset=True)
        with m.FSM():
            with m.State("READ"):
                m.d.comb += reading.eq(self.instruction.valid)
                with m.If(row.wraps):
                    m.next = "WAIT"
            with m.State("WAIT"), m.If(has_all):
                m.next = "WRITE"
            with m.State("WRITE"):
                m.d.comb += writing.eq(1)
                with m.If(plane.wraps):
                    m.next = "FINISH"
                with m.Elif(column.wraps):
                    m.next = "READ"
            with m.State("FINISH"), m.If(finished):
                m.d.comb += self.instruction.ready.eq(1)
                m.next = "READ"
        return m

    def _access(self, m: Module, valid: Value, writes: Value, start: Value, size: Value) -> None:
        """Makes the access two cycles later. A write outside the buffer writes nothing."""
        valid, writes = (
            delayed(m, valid, name="valid", reset=True),
            delayed(m, writes, name="writes"),
        )
        start, size = delayed(m, start, name="start"), delayed(m, size, name="size")
        outside = named(m, start + size > self._buffer.size, "outside")
        stores = valid & writes & ~outside & (self.fault == Cause.NONE)
        m.d.comb += self.active.eq(valid)
        m.d.sync += [
            self.buffer.address.valid.eq(valid),
            self.buffer.address.payload.eq(start),
            self.buffer.mask.eq(Mux(stores, first_n(size, self._buffer.banks), 0)),
        ]
        with m.If(valid & outside):
            m.d.sync += self.fault.eq(Cause.BUFFER_RANGE)

    def _turn(self, m: Module, arrives: Value, number: Value, writing: Value) -> None:
        """Each row has a register. Their first elements are a column, and then they shift."""
        words, banks = self.instruction.payload.words, self._buffer.banks
        rows = [Signal(8 * banks, name=f"row{n}", reset_less=True) for n in range(banks // 2)]
        shifts = delayed(m, writing, 2, name="shifts")
        for n, row in enumerate(rows):
            with m.If(arrives & (number == n)):
                m.d.sync += row.eq(self.buffer.data)
            with m.Elif(shifts):
                m.d.sync += row.eq(Mux(words, row[32:], row[16:]))
        column = Mux(
            words, Cat(row[:32] for row in rows[: banks // 4]), Cat(row[:16] for row in rows)
        )
        m.d.comb += self.buffer.written.eq(column)
