"""Everything that executes a program, and is held in reset between programs."""

from amaranth import Module
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec.config import Config
from tpugen.spec.isa import Unit
from tpugen_hdl.activation.unit import ActivationUnit
from tpugen_hdl.control.fetch import ReadArbiter
from tpugen_hdl.control.sequencer import GRANT, STATUS, Sequencer
from tpugen_hdl.host import ports
from tpugen_hdl.host.dma import LoadDma, StoreDma
from tpugen_hdl.host.float_weights import FloatWeights
from tpugen_hdl.host.weights import WeightDma
from tpugen_hdl.matrix.unit import MatrixUnit, activity_layout
from tpugen_hdl.memory.accumulators import Accumulators
from tpugen_hdl.memory.arbiter import BufferArbiter
from tpugen_hdl.memory.buffer import UnifiedBuffer
from tpugen_hdl.memory.weight_fifo import WeightFifo

# What a timeline is made from; docs/integration.md describes it.
PROBE = data.StructLayout({"started": len(Unit), "finished": len(Unit), "array": 1, "lanes": 1})


class Engine(wiring.Component):
    """The sequencer, the five units and the memories between them. Memories survive a reset."""

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "grant": In(GRANT),
                "status": Out(STATUS),
                "activity": Out(activity_layout(config)),
                "probe": Out(PROBE),
                "ports_idle": In(1),
                "host_read": Out(ports.read_signature(config.host_port_bytes)),
                "host_write": Out(ports.write_signature(config.host_port_bytes)),
                "weight_read": Out(ports.read_signature(config.cols)),
            }
            | ({"vector_active": Out(1)} if config.vector else {})
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self.config
        m.submodules.matrix = matrix = MatrixUnit(config)
        m.submodules.activation = activation = ActivationUnit(config)
        m.submodules.load = load = LoadDma(config)
        m.submodules.store = store = StoreDma(config)
        m.submodules.weights = weights = (FloatWeights if config.bf16 else WeightDma)(config)
        # Nothing stays unseen for longer than a trip through the array and a few short pipelines.
        m.submodules.sequencer = sequencer = Sequencer(config, patience=matrix.latency + 64)
        m.submodules.reads = reads = ReadArbiter(config.host_port_bytes)
        m.submodules.arbiter = arbiter = BufferArbiter(config)
        m.submodules.buffer = buffer = UnifiedBuffer(
            config.buffer_bytes,
            config.banks,
            matrix_width=matrix.setup.width,
            latency=config.buffer_latency,
        )
        m.submodules.weight_fifo = weight_fifo = WeightFifo(
            config.cols * config.operand_bytes, config.weight_fifo_rows, matrix.pop_latency
        )
        m.submodules.accumulators = accumulators = Accumulators(
            config.chunk_rows, config.cols, matrix.mxu.sum_bits, floats=bool(config.bf16)
        )

        for source, sink in (
            (sequencer.load, load.control),
            (sequencer.store, store.control),
            (sequencer.weights, weights.control),
            (sequencer.matrix, matrix.control),
            (sequencer.activate, activation.control),
            (sequencer.host, reads.fetch),
            (load.host, reads.load),
            (reads.host, flipped(self.host_read)),
            (store.host, flipped(self.host_write)),
            (weights.memory, flipped(self.weight_read)),
            (weights.push, weight_fifo.push),
            (matrix.weights, weight_fifo.rows),
            (matrix.buffer, buffer.matrix),
            (matrix.fill, accumulators.fill),
            (matrix.parameters, activation.parameters),
            (activation.drain, accumulators.drain),
            (activation.lookup, arbiter.lookup),
            (activation.result, arbiter.result),
            (load.buffer, arbiter.load),
            (store.buffer, arbiter.store),
        ):
            connect(m, source, sink)
        if config.bf16:
            connect(m, weights.buffer, arbiter.weights)
        if config.vector:
            m.d.comb += self.vector_active.eq(activation.vector_active)

        moving = matrix.activity.array_active | weight_fifo.freed | activation.busy | arbiter.busy
        m.d.comb += [
            buffer.access.eq(arbiter.access),
            arbiter.data.eq(buffer.data),
            weights.freed.eq(weight_fifo.freed),
            weights.granted_rows.eq(self.grant.weight_rows),
            load.window_bytes.eq(self.grant.window_bytes),
            store.window_bytes.eq(self.grant.window_bytes),
            sequencer.grant.eq(self.grant),
            sequencer.working.eq(moving | ~self.ports_idle),
            self.status.eq(sequencer.status),
            self.activity.eq(matrix.activity),
            self.probe.started.eq(sequencer.started),
            self.probe.finished.eq(sequencer.finished),
            self.probe.array.eq(matrix.activity.array_active),
            self.probe.lanes.eq(activation.busy),
        ]
        return m
