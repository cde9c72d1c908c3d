"""Executes ACTIVATE, LOAD_TABLE and the vector unit's instructions, one at a time."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect

from tpugen.spec import depths, isa, latencies
from tpugen.spec.config import Config
from tpugen_hdl.activation.datapath import Datapath, LaneShape, parameter_layout
from tpugen_hdl.activation.drain import ADDRESS_STAGES, DrainWalker, target_layout
from tpugen_hdl.activation.table import TableLoader
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.memory.accumulators import drain_signature
from tpugen_hdl.pipeline import Fifo, delayed, fires, first_n, require_depth, tally
from tpugen_hdl.unit import layout_of, unit_signature
from tpugen_hdl.vector.transposer import Transposer
from tpugen_hdl.vector.unit import VectorUnit


class ActivationUnit(wiring.Component):
    """A chunk of n rows takes `n × ⌈channels / lanes⌉` cycles, and 12 more for its parameters.

    In REQUANTIZE mode each lane counts twice. An instruction is done when the buffer has taken its
    last write.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._buffer = buffer = BufferShape.of(config)
        members = {
            "control": In(unit_signature(isa.Unit.ACTIVATE, config)),  # from the sequencer
            # Each chunk's biases and scales.
            "parameters": In(stream.Signature(parameter_layout(config.cols))),
            "drain": Out(drain_signature(config.chunk_rows, config.cols)),  # reads the sums
            # Reads residuals and tables, and makes the vector unit's loads and stores.
            "lookup": Out(buffer.lookup_port(writes=bool(config.vector))),
            "result": Out(buffer.write_port(config.banks)),  # ACTIVATE's writes
            "busy": Out(1),  # the lanes of either kind have work in this cycle
        }
        if config.vector:
            members["vector_active"] = Out(1)  # those of the vector unit have
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, buffer = self.config, self._buffer
        lanes = LaneShape(
            config.cols, config.lanes, depths.raw_lanes(config), bool(config.serial_rescale)
        )
        activate = layout_of(isa.Activate, config)
        lead = latencies.bank_lead(config)
        m.submodules.walker = walker = DrainWalker(activate, lanes, buffer, config.chunk_rows, lead)
        m.submodules.datapath = datapath = Datapath(lanes, buffer.banks)
        m.submodules.table = table = TableLoader(layout_of(isa.LoadTable, config), buffer)
        connect(m, table.write, datapath.table)
        self._feed_datapath(m, walker, datapath)
        self._read_buffer(m, walker, datapath, table)
        all_written = self._write_buffer(m, walker, datapath)

        blocks = {"TABLE": table, "DRAIN": walker}
        fault, busy = walker.fault | table.fault, walker.beat.valid
        if config.vector:
            blocks["VECTOR"] = vector = self._add_vector_unit(m, table)
            blocks["TRANSPOSE"] = transposer = self._add_transposer(m)
            for block in (vector, transposer):
                fault, busy = fault | block.fault, busy | block.active
        m.d.comb += [self.control.fault.eq(fault), self.busy.eq(busy)]
        self._dispatch(m, blocks, all_written)
        return m

    def _dispatch(self, m: Module, blocks: dict[str, wiring.Component], all_written: Value) -> None:
        """Offers each instruction to the block that executes it, and waits for its writes.

        Every block sees every instruction's bits. It has a state here, under its key in `blocks`,
        and acts only in that state.
        """
        instruction = self.control.instruction
        opcode = instruction.payload[: isa.OPCODE_BITS]
        m.d.comb += [block.instruction.payload.eq(instruction.payload) for block in blocks.values()]

        require_depth("CHOOSE", built=1, stated=latencies.DISPATCH)
        require_depth("AWAIT_WRITES with RETIRE", built=2, stated=latencies.RETIRE)
        with m.FSM():
            with m.State("CHOOSE"), m.If(instruction.valid):
                with m.If(opcode == isa.LoadTable.opcode):
                    m.next = "TABLE"
                if "VECTOR" in blocks:
                    with m.Elif(opcode == isa.Transpose.opcode):
                        m.next = "TRANSPOSE"
                    with m.Elif(opcode != isa.Activate.opcode):
                        m.next = "VECTOR"
                with m.Else():
                    m.next = "DRAIN"
            for state, block in blocks.items():
                with m.State(state):
                    m.d.comb += block.instruction.valid.eq(1)
                    with m.If(block.instruction.ready):
                        m.next = "AWAIT_WRITES"
            with m.State("AWAIT_WRITES"), m.If(all_written):
                m.next = "RETIRE"
            with m.State("RETIRE"):
                m.d.comb += [instruction.ready.eq(1), self.control.done.eq(1)]
                m.next = "CHOOSE"

    def _feed_datapath(self, m: Module, walker: DrainWalker, datapath: Datapath) -> None:
        """Brings it the instruction's settings, a chunk's parameters, and each beat's sums."""
        op, settings = walker.instruction.payload, Signal.like(datapath.settings, name="decoded")
        m.d.comb += [settings[n].eq(op[n]) for n in ("mode", "add_multiplier", "add_shift")]
        for name in ("zero_point", "low", "high"):
            m.d.comb += settings.range[name].eq(op[name])
            m.d.comb += settings.add_range[name].eq(op[f"add_{name}"])

        row, taken = self.parameters.payload, walker.parameter_taken
        beat, wait = walker.beat, latencies.ACCUMULATOR_READ
        m.d.comb += [
            datapath.settings.eq(delayed(m, settings, name="settings")),
            walker.parameter_ready.eq(self.parameters.valid),
            walker.parameter_last.eq(row.is_last),
            self.parameters.ready.eq(taken),
            datapath.parameters.eq(delayed(m, row.bytes, name="plane")),
            datapath.takes_bias.eq(delayed(m, taken & row.is_bias, name="takes_bias")),
            datapath.takes_scale.eq(delayed(m, taken & ~row.is_bias, name="takes_scale")),
            walker.filled.eq(self.drain.filled),
            self.drain.row.eq(walker.row),
            self.drain.release.eq(walker.release),
            self.drain.notice.eq(walker.notice),
            datapath.beat.valid.eq(delayed(m, beat.valid, wait, name="beat_valid", reset=True)),
            datapath.beat.payload.eq(delayed(m, beat.payload, wait, name="beat")),
            datapath.sums.eq(self.drain.sums),
        ]

    def _read_buffer(
        self, m: Module, walker: DrainWalker, datapath: Datapath, table: TableLoader
    ) -> None:
        """Reads each row's residuals so that they arrive just as its first beat needs them."""
        wait = latencies.residual_read(self._buffer.latency) - ADDRESS_STAGES
        valid = delayed(m, walker.residual.valid, wait, name="residual_valid", reset=True)
        address = delayed(m, walker.residual.payload, wait, name="residual_address")
        arrive = delayed(m, valid, latencies.lookup(self._buffer.latency), name="residuals_arrive")
        residuals = Signal.like(datapath.residuals, reset_less=True, name="residuals")
        with m.If(arrive):
            m.d.sync += residuals.eq(self.lookup.data)
        for_table = table.buffer.address
        m.d.comb += [
            self.lookup.address.valid.eq(valid | for_table.valid),
            self.lookup.address.payload.eq(Mux(valid, address, for_table.payload)),
            table.buffer.data.eq(self.lookup.data),
            datapath.residuals.eq(residuals),
        ]

    def _write_buffer(self, m: Module, walker: DrainWalker, datapath: Datapath) -> Value:
        """Pairs each output with its address. Returns whether all that was issued is written."""
        m.submodules.targets = targets = Fifo(target_layout(self._buffer), depths.RESULTS)
        m.submodules.outputs = outputs = Fifo(
            8 * self._buffer.banks, depths.RESULTS, in_block_ram=bool(self.config.save_luts)
        )
        write, written = self.result.payload, fires(self.result)
        claimed = tally(m, depths.RESULTS, up=walker.claims, down=written, name="claimed")
        for source, fifo in ((walker.target, targets), (datapath.output, outputs)):
            m.d.comb += [fifo.i.valid.eq(source.valid), fifo.i.payload.eq(source.payload)]
            m.d.comb += fifo.o.ready.eq(written)
        m.d.comb += [
            walker.room.eq(claimed < depths.RESULTS),
            self.result.valid.eq(outputs.o.valid),  # its target is always there first
            write.address.eq(targets.o.payload.address),
            write.mask.eq(first_n(targets.o.payload.final + 1, self._buffer.banks)),
            write.data.eq(outputs.o.payload),
        ]
        return claimed == 0

    def _add_vector_unit(self, m: Module, table: TableLoader) -> VectorUnit:
        m.submodules.vector = vector = VectorUnit(self.config)
        connect(m, table.write, vector.table)
        self._lend_port(m, vector.buffer)
        m.d.comb += self.vector_active.eq(vector.active)
        return vector

    def _add_transposer(self, m: Module) -> Transposer:
        transposer = Transposer(layout_of(isa.Transpose, self.config), self._buffer)
        m.submodules.transposer = transposer
        self._lend_port(m, transposer.buffer)
        return transposer

    def _lend_port(self, m: Module, port: wiring.PureInterface) -> None:
        """A block takes the lookup port, which the others leave alone while it works."""
        with m.If(port.address.valid):
            m.d.comb += [
                self.lookup.address.valid.eq(1),
                self.lookup.address.payload.eq(port.address.payload),
                self.lookup.mask.eq(port.mask),
                self.lookup.written.eq(port.written),
            ]
        m.d.comb += port.data.eq(self.lookup.data)
