"""Joins the blocks of the SIMT core."""

import dataclasses

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen_hdl.control.sequencer import GRANT, STATUS
from tpugen_hdl.host.ports import read_signature, write_signature
from tpugen_hdl.pipeline import delayed, fires, named
from tpugen_simt.rtl.coalescer import Coalescer
from tpugen_simt.rtl.collector import OperandCollectors
from tpugen_simt.rtl.common import Unit, ones
from tpugen_simt.rtl.decoder import OPERANDS
from tpugen_simt.rtl.execute import Execution
from tpugen_simt.rtl.fetch import Fetcher
from tpugen_simt.rtl.reconvergence import Reconvergence
from tpugen_simt.rtl.registers import RegisterBanks
from tpugen_simt.rtl.scheduler import Scheduler
from tpugen_simt.spec import DOT_MACS, Cause, Counters, SimtConfig

# What each counter gains in a cycle. The registers work out `cycles` and `other` themselves.
GAINS = data.StructLayout(
    {x.name: 10 for x in dataclasses.fields(Counters) if x.name not in ("cycles", "other")}
)


class Engine(wiring.Component):
    """Starts every thread at address zero as it leaves reset, and halts when all have ended."""

    def __init__(self, config: SimtConfig) -> None:
        self.config = config
        super().__init__(
            {
                "grant": In(GRANT),  # the program, and the size of the window
                "status": Out(STATUS),  # how the run ended
                "host_read": Out(read_signature(config.port_bytes)),  # the program, then loads
                "host_write": Out(write_signature(config.port_bytes)),  # stores
                "gains": Out(GAINS),  # of the counters
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fetcher = fetcher = Fetcher(self.config)
        m.submodules.scheduler = scheduler = Scheduler(self.config)
        m.submodules.collectors = collectors = OperandCollectors(self.config)
        m.submodules.registers = registers = RegisterBanks(self.config)
        m.submodules.execution = execution = Execution(self.config)
        m.submodules.reconvergence = reconvergence = Reconvergence(self.config)
        m.submodules.coalescer = coalescer = Coalescer(self.config)
        connect(m, fetcher.fetched, scheduler.fetched)
        connect(m, scheduler.issued, collectors.issued)
        connect(m, collectors.collected, execution.collected)
        connect(m, execution.result, registers.result)
        connect(m, execution.moved, reconvergence.moved)
        connect(m, fetcher.threads, reconvergence.threads)
        connect(m, execution.access, coalescer.access)
        connect(m, coalescer.loaded, registers.loaded)
        connect(m, coalescer.write, flipped(self.host_write))
        for bus in range(OPERANDS):
            connect(m, collectors.reads[bus], registers.reads[bus])
            m.d.comb += collectors.words[bus].eq(registers.words[bus])
        m.d.comb += [
            fetcher.grant.eq(self.grant),
            fetcher.goes_on.eq(scheduler.goes_on),
            scheduler.dispatched.eq(fires(collectors.collected)),
            scheduler.freed.eq(registers.freed),
            coalescer.window_bytes.eq(self.grant.window_bytes),
        ]
        self._share_reads(m, fetcher, coalescer)

        m.d.sync += self.status.halt.eq(reconvergence.has_ended & coalescer.idle)
        for block in (fetcher, scheduler, reconvergence, execution, coalescer):
            with m.If(block.fault.cause != Cause.NONE):
                m.d.comb += self.status.cause.eq(block.fault.cause)
                m.d.comb += self.status.fault_index.eq(block.fault.pc * 4)

        gains = {
            "unit_stall": scheduler.unit_stall,
            "scoreboard_stall": scheduler.scoreboard_stall,
            "register_conflicts": collectors.conflict,
            "bank_conflicts": execution.conflict,
            "shared_bytes": 4 * execution.banks_used,
            "bursts": coalescer.bursts,
            "host_read_bytes": Mux(self.host_read.beat.valid, self.config.port_bytes, 0),
            "host_write_bytes": Mux(fires(self.host_write.beat), self.config.port_bytes, 0),
        } | self._work(m, scheduler, registers)
        m.d.comb += [self.gains[name].eq(gains[name]) for name in GAINS.members]
        return m

    def _share_reads(self, m: Module, fetcher: Fetcher, coalescer: Coalescer) -> None:
        """The port is the fetcher's until it has the program."""
        port = self.host_read
        for user, has_turn in (
            (fetcher.port, ~fetcher.has_program),
            (coalescer.read, fetcher.has_program),
        ):
            m.d.comb += [
                user.request.ready.eq(port.request.ready),
                user.beat.valid.eq(port.beat.valid & has_turn),
                user.beat.payload.eq(port.beat.payload),
            ]
            with m.If(has_turn):
                m.d.comb += port.request.valid.eq(user.request.valid)
                m.d.comb += port.request.payload.eq(user.request.payload)

    def _work(self, m: Module, scheduler: Scheduler, registers: RegisterBanks) -> dict[str, Value]:
        issued, result, loaded = scheduler.issued, registers.result, registers.loaded
        unit = delayed(m, issued.payload.operation.unit, name="unit")
        active = ones(
            delayed(m, Mux(issued.valid, issued.payload.mask, 0), name="mask", reset=True)
        )
        active = named(m, active, "active")
        reads = ones(issued.valid & source.any() for source in issued.payload.sources)
        written = Cat(
            Mux(goes & x.payload.rd.any(), x.payload.mask, 0)
            for x, goes in ((result, result.valid), (loaded, fires(loaded)))
        )
        return {
            "issued": issued.valid,
            "active_lanes": active,
            "macs": Mux(unit == Unit.DOT, DOT_MACS * active, 0),
            "multiplies": Mux((unit == Unit.MULTIPLY) | (unit == Unit.DIVIDE), active, 0),
            "register_read_bytes": reads * (4 * self.config.lanes),
            "register_write_bytes": 4 * ones(delayed(m, written, name="written", reset=True)),
        }
