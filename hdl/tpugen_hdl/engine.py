"""Describes everything that executes a program, and is held in reset between programs."""

from collections.abc import Callable
from typing import Any

from amaranth import Module, Mux
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import depths, isa
from tpugen.spec.config import Config
from tpugen.spec.far import far_bytes
from tpugen_hdl.activation.unit import ActivationUnit
from tpugen_hdl.cmem.filler import Filler
from tpugen_hdl.cmem.junction import Junction, cmem_signature
from tpugen_hdl.control.fetch import ReadArbiter
from tpugen_hdl.control.sequencer import GRANT, STATUS, Sequencer
from tpugen_hdl.host import ports
from tpugen_hdl.host.dma import LoadDma, StoreDma
from tpugen_hdl.host.far import FarReads, FarWrites, SharedRowWrites
from tpugen_hdl.host.sharing import SharedReads
from tpugen_hdl.host.weights import WeightUnit
from tpugen_hdl.links.node import network_signature
from tpugen_hdl.links.unit import LinkUnit
from tpugen_hdl.matrix.unit import MatrixUnit, activity_layout
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.memory.accumulators import Accumulators
from tpugen_hdl.memory.arbiter import BufferArbiter
from tpugen_hdl.memory.buffer import UnifiedBuffer
from tpugen_hdl.memory.weight_fifo import WeightFifo
from tpugen_hdl.sparse.unit import SparseCore

Port = Any  # an interface of a signature
Branch = Callable[[str, Port], Port]  # gives a unit's way to memory, with any turn to CMEM in it


def _straight(user: str, port: Port) -> Port:
    return port


def probe_layout(config: Config) -> data.StructLayout:
    """A timeline is made from these signals, which docs/integration.md describes."""
    units = isa.token_bits(config)
    return data.StructLayout({"started": units, "finished": units, "array": 1, "lanes": 1})


def weight_readers(config: Config) -> int:
    """Counts the readers: the weight DMA, the SparseCore, far addresses and FILL_CMEM."""
    return 1 + config.sparse + bool(config.far_row_bytes) + bool(config.cmem_bytes)


def weight_tag_bits(config: Config) -> int:
    return 1 + (weight_readers(config) - 1).bit_length()


class Engine(wiring.Component):
    """Joins the sequencer, the units and the memories between them. Memories survive a reset."""

    def __init__(self, config: Config) -> None:
        self.config = config
        members = {
            "grant": In(GRANT),  # the program, and the memory that it may use
            "status": Out(STATUS),  # how far the run is, and how it ended
            "activity": Out(activity_layout(config)),  # what the array's counters gain
            "probe": Out(probe_layout(config)),  # what the units are doing, for a timeline
            "ports_idle": In(1),  # no memory owes an answer
            "host_read": Out(ports.read_signature(config.host_port_bytes)),  # program and inputs
            "host_write": Out(ports.write_signature(config.host_port_bytes)),  # results
            # Weights, and the SparseCore's tables.
            "weight_read": Out(ports.read_signature(config.cols, weight_tag_bits(config))),
        }
        if config.vector:
            members["vector_active"] = Out(1)  # the vector unit works on a row
        if config.sparse:
            members["weight_write"] = Out(ports.write_signature(config.cols))  # SCATTER's rows
            members["rows_fetched"] = Out(1)  # pulses as the SparseCore asks for an entry
        if config.links:
            # To this chip's router.
            members["network"] = Out(network_signature(config.links, config.link_bytes))
            members["sent_bytes"] = Out(9)  # that SEND has just handed over
        if config.cmem_bytes:
            members["cmem"] = Out(cmem_signature(config))  # to its banks
            members["warm"] = In(1)  # the run skips FILL_CMEM
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.matrix = matrix = MatrixUnit(self.config)
        # Nothing stays unseen for longer than a trip through the array and a few short pipelines.
        m.submodules.sequencer = sequencer = Sequencer(self.config, patience=matrix.latency + 64)
        connect(m, sequencer.matrix, matrix.control)

        arbiter = self._add_buffer(m, matrix)
        branch = Junction(m, self.config, self.cmem).before if self.config.cmem_bytes else _straight
        weight_memory, *other_readers = self._share_weight_memory(m)
        *host, table_writes = self._reach_far(m, other_readers[1:])
        self._add_host_dmas(m, sequencer, arbiter, branch, *host)
        control = sequencer.weights
        if self.config.cmem_bytes:
            control = self._add_filler(m, control, other_readers[-1], branch("fill_writes", None))
        weight_memory = branch("weight_reads", weight_memory)
        weight_fifo = self._add_weight_path(m, control, arbiter, matrix, weight_memory)
        activation = self._add_activation(m, sequencer, arbiter, matrix)

        moving = matrix.activity.array_active | weight_fifo.freed | activation.busy | arbiter.busy
        if self.config.sparse:
            tables = branch("table_reads", other_readers[0]), branch("table_writes", table_writes)
            moving |= self._add_sparse_core(m, sequencer, arbiter, *tables).busy
        if self.config.cmem_bytes:
            moving |= self.cmem.read_bytes.any() | self.cmem.write_bytes.any()
        if self.config.links:
            moving |= self._add_link_unit(m, sequencer, arbiter).busy
        m.d.comb += [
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

    def _add_buffer(self, m: Module, matrix: MatrixUnit) -> BufferArbiter:
        """The MXU has the buffer's first port, and every other unit goes through the arbiter."""
        config = self.config
        # With links, the load DMA goes before them, as it could never make up for lost time.
        gathered = depths.load_beats(config) * config.host_port_bytes
        wide = [gathered, *[config.link_words * config.link_bytes] * LinkUnit.BUFFER_USERS]
        spares = wide * bool(config.links) + [config.banks] * config.sparse
        m.submodules.arbiter = arbiter = BufferArbiter(
            BufferShape.of(config),
            host_bytes=config.host_port_bytes,
            weight_bytes=config.fifo_row_bytes,
            spares=spares,
            lookup_writes=bool(config.vector),
        )
        m.submodules.buffer = buffer = UnifiedBuffer(
            config.buffer_bytes,
            config.buffer_width,
            matrix_width=config.banks if spares else matrix.setup.width,
            latency=config.buffer_latency,
        )
        address = matrix.buffer.address
        if spares:
            address = Mux(arbiter.borrowed.valid, arbiter.borrowed.payload, address)
            m.d.comb += [
                arbiter.multiplying.eq(matrix.activity.array_active),
                arbiter.borrowed_data.eq(buffer.matrix.data),
            ]
        m.d.comb += [
            buffer.matrix.address.eq(address),
            matrix.buffer.data.eq(buffer.matrix.data),
            buffer.access.eq(arbiter.access),
            arbiter.data.eq(buffer.data),
        ]
        return arbiter

    def _reach_far(self, m: Module, readers: list[Port]) -> tuple[Port, Port, Port]:
        """Returns the ports for the DMAs' reads and writes, and for any SparseCore's writes."""
        config, own = self.config, (flipped(self.host_read), flipped(self.host_write))
        if not config.far_row_bytes:
            return *own, flipped(self.weight_write) if config.sparse else None
        sizes = config.host_port_bytes, config.cols, config.far_row_bytes
        m.submodules.far_reads = reads = FarReads(*sizes)
        m.submodules.far_writes = writes = FarWrites(*sizes)
        m.submodules.weight_writes = shared = SharedRowWrites(config.cols)
        for block, near, far in ((reads, own[0], readers[0]), (writes, own[1], shared.users[1])):
            connect(m, block.near, near)
            connect(m, block.far, far)
        connect(m, shared.port, flipped(self.weight_write))
        return reads.inner, writes.inner, shared.users[0]

    def _add_host_dmas(
        self,
        m: Module,
        sequencer: Sequencer,
        arbiter: BufferArbiter,
        branch: Branch,
        read: Port,
        write: Port,
    ) -> None:
        """The load DMA shares the host's read port with the sequencer, which fetches there."""
        m.submodules.load = load = LoadDma(self.config)
        m.submodules.store = store = StoreDma(self.config)
        m.submodules.reads = reads = ReadArbiter(self.config.host_port_bytes)
        connect(m, sequencer.host, reads.fetch)
        connect(m, reads.host, read)
        connect(m, sequencer.load, load.control)
        connect(m, load.host, branch("dma_reads", reads.load))
        connect(m, load.buffer, arbiter.spare[0].access if self.config.links else arbiter.load)
        connect(m, sequencer.store, store.control)
        connect(m, store.buffer, arbiter.store)
        connect(m, store.host, branch("dma_writes", write))
        m.d.comb += [dma.window_bytes.eq(self.grant.window_bytes) for dma in (load, store)]
        if self.config.far_row_bytes:
            granted = far_bytes(self.grant.weight_rows, self.config)
            m.d.comb += [dma.far_bytes.eq(granted) for dma in (load, store)]

    def _share_weight_memory(self, m: Module) -> list[wiring.PureInterface]:
        """Returns a read port for the weight DMA, and then one for each other reader."""
        if weight_readers(self.config) == 1:
            return [flipped(self.weight_read)]
        m.submodules.weight_reads = shared = SharedReads(
            self.config.cols, weight_readers(self.config)
        )
        connect(m, shared.port, flipped(self.weight_read))
        return list(shared.users)

    def _add_filler(self, m: Module, control: Port, reads: Port, writes: Port) -> Port:
        """Returns the instructions that it leaves to the WEIGHTS unit."""
        m.submodules.filler = filler = Filler(self.config)
        connect(m, control, filler.control)
        connect(m, filler.reads, reads)
        connect(m, filler.writes, writes)
        m.d.comb += [filler.warm.eq(self.warm), filler.granted_rows.eq(self.grant.weight_rows)]
        return filler.others

    def _add_weight_path(
        self,
        m: Module,
        control: Port,
        arbiter: BufferArbiter,
        matrix: MatrixUnit,
        memory: wiring.PureInterface,
    ) -> WeightFifo:
        """Rows go from the WEIGHTS unit through the weight FIFO to the MXU."""
        config = self.config
        m.submodules.weights = weights = WeightUnit(config)
        m.submodules.weight_fifo = fifo = WeightFifo(
            config.fifo_row_bytes, config.weight_fifo_rows, matrix.pop_latency
        )
        connect(m, control, weights.control)
        connect(m, weights.memory, memory)
        connect(m, weights.buffer, arbiter.weights)
        connect(m, weights.push, fifo.push)
        connect(m, matrix.weights, fifo.rows)
        m.d.comb += [weights.freed.eq(fifo.freed), weights.granted_rows.eq(self.grant.weight_rows)]
        return fifo

    def _add_activation(
        self, m: Module, sequencer: Sequencer, arbiter: BufferArbiter, matrix: MatrixUnit
    ) -> ActivationUnit:
        """Sums go from the MXU through the accumulators to the activation unit."""
        config = self.config
        m.submodules.accumulators = accumulators = Accumulators(
            config.chunk_rows, config.cols, matrix.mxu.sum_bits, floats=bool(config.bf16)
        )
        m.submodules.activation = activation = ActivationUnit(config)
        connect(m, sequencer.activate, activation.control)
        connect(m, matrix.fill, accumulators.fill)
        connect(m, matrix.parameters, activation.parameters)
        connect(m, activation.drain, accumulators.drain)
        connect(m, activation.lookup, arbiter.lookup)
        connect(m, activation.result, arbiter.result)
        if config.vector:
            m.d.comb += self.vector_active.eq(activation.vector_active)
            # LOAD_SCALAR reads only while the units are idle, so it borrows the port for look-ups.
            borrowed, port = sequencer.lookup.address, arbiter.lookup.address
            with m.If(borrowed.valid):
                m.d.comb += [port.valid.eq(1), port.payload.eq(borrowed.payload)]
            m.d.comb += sequencer.lookup.data.eq(arbiter.lookup.data)
        return activation

    def _add_sparse_core(
        self, m: Module, sequencer: Sequencer, arbiter: BufferArbiter, reads: Port, writes: Port
    ) -> SparseCore:
        m.submodules.sparse = sparse = SparseCore(self.config)
        connect(m, sequencer.sparse, sparse.control)
        connect(m, sparse.reads, reads)
        connect(m, sparse.writes, writes)
        connect(m, sparse.buffer, arbiter.spare[-1])
        m.d.comb += [
            sparse.granted_rows.eq(self.grant.weight_rows),
            self.rows_fetched.eq(sparse.fetched),
        ]
        return sparse

    def _add_link_unit(self, m: Module, sequencer: Sequencer, arbiter: BufferArbiter) -> LinkUnit:
        m.submodules.link = link = LinkUnit(self.config)
        connect(m, sequencer.link, link.control)
        connect(m, link.network, flipped(self.network))
        for user, port in zip(link.buffer, arbiter.spare[1:], strict=False):
            connect(m, user, port)
        m.d.comb += self.sent_bytes.eq(link.sent_bytes)
        return link
