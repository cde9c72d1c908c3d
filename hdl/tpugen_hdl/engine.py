"""Everything that executes a program, and is held in reset between programs."""

from amaranth import Module, Mux
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen_hdl.activation.unit import ActivationUnit
from tpugen_hdl.control.fetch import ReadArbiter
from tpugen_hdl.control.sequencer import GRANT, STATUS, Sequencer
from tpugen_hdl.host import ports
from tpugen_hdl.host.dma import LoadDma, StoreDma
from tpugen_hdl.host.float_weights import FloatWeights
from tpugen_hdl.host.sharing import SharedReads
from tpugen_hdl.host.weights import WeightDma
from tpugen_hdl.links.node import network_signature
from tpugen_hdl.links.unit import LinkUnit
from tpugen_hdl.matrix.unit import MatrixUnit, activity_layout
from tpugen_hdl.memory.accumulators import Accumulators
from tpugen_hdl.memory.arbiter import BufferArbiter
from tpugen_hdl.memory.buffer import UnifiedBuffer
from tpugen_hdl.memory.weight_fifo import WeightFifo
from tpugen_hdl.sparse.unit import SparseCore


def probe_layout(config: Config) -> data.StructLayout:
    """What a timeline is made from; docs/integration.md describes it."""
    units = isa.token_bits(config)
    return data.StructLayout({"started": units, "finished": units, "array": 1, "lanes": 1})


class Engine(wiring.Component):
    """The sequencer, the units and the memories between them. Memories survive a reset."""

    def __init__(self, config: Config) -> None:
        self.config = config
        sparse = {"weight_write": Out(ports.write_signature(config.cols)), "rows_fetched": Out(1)}
        links = {"network": Out(network_signature(config)), "sent_bytes": Out(6)}
        super().__init__(
            {
                "grant": In(GRANT),
                "status": Out(STATUS),
                "activity": Out(activity_layout(config)),
                "probe": Out(probe_layout(config)),
                "ports_idle": In(1),
                "host_read": Out(ports.read_signature(config.host_port_bytes)),
                "host_write": Out(ports.write_signature(config.host_port_bytes)),
                "weight_read": Out(ports.read_signature(config.cols, 1 + config.sparse)),
            }
            | ({"vector_active": Out(1)} if config.vector else {})
            | (sparse if config.sparse else {})
            | (links if config.links else {})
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
        spares = LinkUnit.BUFFER_USERS * bool(config.links) + config.sparse
        m.submodules.arbiter = arbiter = BufferArbiter(config, spares)
        m.submodules.buffer = buffer = UnifiedBuffer(
            config.buffer_bytes,
            config.banks,
            matrix_width=config.banks if spares else matrix.setup.width,
            latency=config.buffer_latency,
        )
        m.submodules.weight_fifo = weight_fifo = WeightFifo(
            config.cols * config.operand_bytes, config.weight_fifo_rows, matrix.pop_latency
        )
        m.submodules.accumulators = accumulators = Accumulators(
            config.chunk_rows, config.cols, matrix.mxu.sum_bits, floats=bool(config.bf16)
        )

        optional: list[wiring.Component] = []
        weight_port, matrix_port = flipped(self.weight_read), buffer.matrix
        if config.sparse:
            m.submodules.weight_reads = shared = SharedReads(config.cols)
            connect(m, shared.port, weight_port)
            weight_port = shared.users[0]
            optional.append(self._add_sparse_core(m, sequencer, arbiter, shared.users[1]))
        if config.links:
            optional.append(self._add_link_unit(m, sequencer, arbiter))
        if optional:
            matrix_port = self._lend_matrix_port(m, matrix, arbiter, buffer)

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
            (weights.memory, weight_port),
            (weights.push, weight_fifo.push),
            (matrix.weights, weight_fifo.rows),
            (matrix.buffer, matrix_port),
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
        for unit in optional:
            moving |= unit.busy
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

    def _add_sparse_core(
        self, m: Module, sequencer: Sequencer, arbiter: BufferArbiter, reads: wiring.PureInterface
    ) -> SparseCore:
        m.submodules.sparse = sparse = SparseCore(self.config)
        for source, sink in (
            (sequencer.sparse, sparse.control),
            (sparse.reads, reads),
            (sparse.writes, flipped(self.weight_write)),
            (sparse.buffer, arbiter.spare[-1]),
        ):
            connect(m, source, sink)
        m.d.comb += [
            sparse.granted_rows.eq(self.grant.weight_rows),
            self.rows_fetched.eq(sparse.fetched),
        ]
        return sparse

    def _add_link_unit(self, m: Module, sequencer: Sequencer, arbiter: BufferArbiter) -> LinkUnit:
        m.submodules.link = link = LinkUnit(self.config)
        connect(m, sequencer.link, link.control)
        connect(m, link.network, flipped(self.network))
        for user, port in zip(link.buffer, arbiter.spare, strict=False):
            connect(m, user, port)
        m.d.comb += self.sent_bytes.eq(link.sent_bytes)
        return link

    def _lend_matrix_port(
        self, m: Module, matrix: MatrixUnit, arbiter: BufferArbiter, buffer: UnifiedBuffer
    ) -> wiring.PureInterface:
        """Returns the MXU's share of it."""
        own, borrowed = matrix.buffer.signature.flip().create(path=("own",)), arbiter.borrowed
        m.d.comb += [
            arbiter.multiplying.eq(matrix.activity.array_active),
            buffer.matrix.address.eq(Mux(borrowed.valid, borrowed.payload, own.address)),
            own.data.eq(buffer.matrix.data),
            arbiter.borrowed_data.eq(buffer.matrix.data),
        ]
        return own
