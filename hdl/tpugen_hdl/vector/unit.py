"""Executes SET_STREAM, SET_BUNDLE and VECTOR."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa, latencies, vector
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause
from tpugen.spec.formats import Format
from tpugen.spec.vector import SUBLANES, Access
from tpugen_hdl.activation.lane import TABLE_WRITE
from tpugen_hdl.floats import conversions
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.pipeline import Loop, delayed, first_n, flow, named, require_depth, select, split
from tpugen_hdl.unit import layout_of, view
from tpugen_hdl.vector import lane

_INDEX = range(vector.MAX_COUNT)
# What one cycle works on.
_PLACE = data.StructLayout(
    {
        "valid": 1,
        "row": _INDEX,
        "left": _INDEX,  # the column of the first lane
        "step": _INDEX,  # of the bundles' own loop
        "columns": range(_INDEX.stop + 1),  # that are in use; 0 in a row past the last
    }
)


class VectorUnit(wiring.Component):
    """A bundle takes a cycle for each sublane, which hides the slots' latency. Nothing stalls.

    It takes a VECTOR once its pipeline is empty. Stages count from a bundle leaving its RAM.
    """

    INSTRUCTIONS: tuple[type[isa.Queued], ...] = (isa.SetStream, isa.SetBundle, isa.Vector)

    def __init__(self, config: Config) -> None:
        self._layouts = {kind: layout_of(kind, config) for kind in self.INSTRUCTIONS}
        self._buffer = buffer = BufferShape.of(config)
        self._lanes, self._floats = config.vector_lanes, bool(config.bf16)
        # The formats that a core lacks are illegal, so they need no wires of their own.
        self._itemsizes = [f.itemsize if config.bf16 or f >= Format.WORD else 1 for f in Format]
        bits = max(layout.size for layout in self._layouts.values())
        super().__init__(
            {
                "instruction": In(stream.Signature(bits)),  # any of `INSTRUCTIONS`
                "buffer": Out(buffer.lookup_port(writes=True)),  # the bundles' loads and stores
                "table": In(flow(TABLE_WRITE)),  # writes an entry of every lane's
                "active": Out(1),  # a bundle is in stage 0
                "fault": Out(Cause),  # holds once an access lies outside the buffer
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        counter, place = self._walk(m)
        bundle = self._table(m, isa.SetBundle, vector.BUNDLES, counter)
        bundle = lane.BUNDLE(bundle.as_value()[-lane.BUNDLE.size :])
        operand = self._table(m, isa.SetStream, vector.STREAMS, bundle.stream)
        sublane = place.row[: SUBLANES.bit_length() - 1]
        targets = self._targets(m, bundle, place.valid)

        lanes = [lane.VectorLane(floats=self._floats) for _ in range(self._lanes)]
        issued = delayed(m, bundle, name="issued")
        written = delayed(m, sublane, lane.WRITE_STAGE, name="written_sublane")
        for number, one in enumerate(lanes):
            m.submodules[f"lane{number}"] = one
            wiring.connect(m, wiring.flipped(self.table), one.table)
            m.d.comb += [one.sublane.eq(sublane), one.bundle.eq(issued)]
            m.d.comb += [one.targets.eq(targets), one.written_sublane.eq(written)]

        place = delayed(m, place, name="addressed", reset=True)
        self._address(m, issued.access, operand, place)
        self._store(m, lanes, operand)
        self._load(m, lanes, operand, place.columns)
        return m

    def _instruction_as(self, kind: type[isa.Queued]) -> data.View:
        return view(self._layouts[kind], self.instruction.payload)

    def _targets(self, m: Module, bundle: data.View, valid: Value) -> data.View:
        """Returns the register that each slot writes now. Register 0 stands for none."""
        targets = Signal(lane.TARGETS)
        for slot in lane.TARGETS.members:
            writes = valid & ((bundle.access == Access.LOAD) if slot == "data" else 1)
            slow = slot in ("data", "special_to")
            stage = lane.SLOW_WRITE_STAGE if slow else lane.WRITE_STAGE
            target = delayed(m, Mux(writes, bundle[slot], 0), stage, name=slot, reset=True)
            m.d.comb += targets[slot].eq(target)
        return targets

    def _walk(self, m: Module) -> tuple[Value, data.View]:
        """Returns the number of the next bundle, and the place of the one in stage 0."""
        op, lanes = self._instruction_as(isa.Vector), self._lanes
        all_issued = Signal()
        counter = Signal(range(vector.BUNDLES))
        runs = op.opcode == isa.Vector.opcode
        issue = named(m, self.instruction.valid & runs & ~all_issued, "issue")
        sublane = Loop(m, SUBLANES - 1, issue, "sublane")
        step = Loop(m, op.steps, sublane.wraps & (counter == op.loop_last), "step")
        repeats = (counter == op.loop_last) & ~step.last
        ends = (counter == op.last) & ~repeats
        column = Loop(m, op.width // lanes, sublane.wraps & ends, "column")
        row = Loop(m, op.rows // SUBLANES, column.wraps, "row")
        with m.If(sublane.wraps):
            m.d.sync += counter.eq(Mux(repeats, op.loop_first, Mux(ends, 0, counter + 1)))
        # By then the last store is in the buffer, or has faulted.
        finished = delayed(m, row.wraps, SUBLANES, name="finished", reset=True)
        with m.If(row.wraps | finished):
            m.d.sync += all_issued.eq(row.wraps)
        m.d.comb += [self.instruction.ready.eq(finished | ~runs)]

        place = Signal(_PLACE)
        number = Cat(sublane.index, row.index)
        columns = Mux(column.last, op.width % lanes + 1, lanes)
        m.d.sync += [
            place.valid.eq(issue),
            place.row.eq(number),
            place.left.eq(column.index * lanes),
            place.step.eq(step.index),
            place.columns.eq(Mux(issue & (number <= op.rows), columns, 0)),
        ]
        m.d.comb += self.active.eq(place.valid)
        return counter, place

    def _table(self, m: Module, kind: type[isa.Queued], entries: int, index: Value) -> data.View:
        """Holds instructions of one kind by their `index`, and gives one a cycle later."""
        layout, op = self._layouts[kind], self._instruction_as(kind)
        m.submodules[kind.mnemonic.lower()] = ram = Ram(layout.size, entries)
        m.d.comb += [
            ram.write.eq(self.instruction.valid & (op.opcode == kind.opcode)),
            ram.write_address.eq(op.index),
            ram.write_data.eq(op),
            ram.read_address.eq(index),
        ]
        return layout(ram.read_data)

    def _address(self, m: Module, access: Value, operand: data.View, place: data.View) -> None:
        """Makes the access of the bundle in stage 1. A store outside the buffer writes nothing."""
        require_depth("a bundle's address", built=1 + 3, stated=latencies.VECTOR_ACCESS)

        def in_bytes(count: Value) -> Value:
            return select(operand.format, [count * size for size in self._itemsizes])

        used = (place.columns != 0) & Value.cast(access).matches(Access.LOAD, Access.STORE)
        first = operand.address + Mux(operand.broadcast, 0, in_bytes(place.left))
        start = sum(
            delayed(m, term, name=name)
            for name, term in (
                ("first", first),
                ("down", place.row * operand.row_stride),
                ("along", place.step * operand.step_stride),
            )
        )
        start = delayed(m, start, name="start")
        size = delayed(m, in_bytes(Mux(operand.broadcast, 1, place.columns)), 2, name="size")
        valid = delayed(m, used, 2, name="accesses", reset=True)
        stores = delayed(m, access == Access.STORE, 2, name="stores")
        outside = named(m, (start < 0) | (start + size > self._buffer.size), "outside")
        m.d.sync += [
            self.buffer.address.valid.eq(valid),
            self.buffer.address.payload.eq(start),
            self.buffer.mask.eq(
                Mux(valid & stores & ~outside, first_n(size, self._buffer.banks), 0)
            ),
        ]
        with m.If(valid & outside):
            m.d.sync += self.fault.eq(Cause.BUFFER_RANGE)

    def _store(self, m: Module, lanes: list[lane.VectorLane], operand: data.View) -> None:
        """Narrows each lane's stored register to the stream's format, and packs them into a row."""

        format = delayed(m, operand.format, latencies.VECTOR_OPERANDS - 1, name="store_format")
        saturate = delayed(
            m, operand.saturate, latencies.VECTOR_OPERANDS - 1, name="store_saturate"
        )
        codes = []
        for number, one in enumerate(lanes):
            if not self._floats:
                codes.append(delayed(m, one.stored, conversions.LATENCY, name=f"stored{number}"))
                continue
            narrower = conversions.Narrower(len(Format))
            m.d.comb += narrower.saturate.eq(saturate)
            codes.append(narrower.of(m, one.stored, format, f"narrower{number}"))
        rows = [Cat(code[: 8 * size] for code in codes) for size in self._itemsizes]
        format = delayed(m, format, conversions.LATENCY, name="stored_format")
        m.d.comb += self.buffer.written.eq(select(format, rows))

    def _load(
        self, m: Module, lanes: list[lane.VectorLane], operand: data.View, columns: Value
    ) -> None:
        """A lane that is not in use gets zero. An integer becomes an int32, and so is a word."""
        arrival_stage = latencies.VECTOR_ACCESS + latencies.lookup(self._buffer.latency)
        widening_stage = lane.SLOW_WRITE_STAGE - conversions.LATENCY
        wait = widening_stage - 1  # for what is now in stage 1
        format = delayed(m, operand.format, wait, name="load_format")
        broadcast = delayed(m, operand.broadcast, wait, name="load_broadcast")
        in_use = delayed(m, first_n(columns, len(lanes)), wait, name="in_use")
        row = delayed(m, self.buffer.data, widening_stage - arrival_stage, name="load_data")
        is_int8, is_int16 = format == Format.INT8, format == Format.INT16
        for number, one in enumerate(lanes):
            own = select(format, [split(row, 8 * size)[number] for size in self._itemsizes])
            code = named(m, Mux(in_use[number], Mux(broadcast, row[:32], own), 0), f"code{number}")
            whole = Mux(is_int8, code[:8].as_signed(), Mux(is_int16, code[:16].as_signed(), code))
            if not self._floats:
                m.d.comb += one.loaded.eq(delayed(m, whole, conversions.LATENCY, name="loaded"))
                continue
            given = whole, Mux(is_int8 | is_int16, Format.WORD, format)
            widener = conversions.Widener(len(Format))
            m.d.comb += one.loaded.eq(widener.of(m, *given, f"widener{number}"))
