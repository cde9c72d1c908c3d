"""Runs a program: fetch, decode, a queue for each unit, and the watch for faults."""

from collections.abc import Callable

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause
from tpugen_hdl.control.decoder import Decoder
from tpugen_hdl.control.fetch import Fetcher
from tpugen_hdl.control.queue import UnitQueue
from tpugen_hdl.host import ports
from tpugen_hdl.pipeline import delayed, fires
from tpugen_hdl.unit import unit_signature

# What the driver grants to a run, and what the run reports back.
GRANT = data.StructLayout(
    {"window_bytes": 32, "program_offset": 32, "program_words": isa.INDEX_BITS, "weight_rows": 32}
)
STATUS = data.StructLayout(
    {
        "halt": 1,
        "mark": 1,
        "cause": Cause,
        "fault_index": isa.INDEX_BITS,
        "dispatched": isa.INDEX_BITS,
    }
)


class Sequencer(wiring.Component):
    """Starts as it leaves reset, and ends with `status.halt` or a `status.cause`.

    `working` says that data moves or a memory owes an answer. After `patience` cycles with neither
    that nor a step of its own, nothing can ever change, and it reports a deadlock.
    """

    def __init__(self, config: Config, patience: int) -> None:
        self.config, self.patience = config, patience
        super().__init__(
            {
                "grant": In(GRANT),
                "host": Out(ports.read_signature(config.host_port_bytes)),
                "working": In(1),
                "status": Out(STATUS),
                "started": Out(isa.token_bits(config)),
                "finished": Out(isa.token_bits(config)),
            }
            | {unit.name.lower(): Out(unit_signature(unit, config)) for unit in isa.units(config)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fetcher = fetcher = Fetcher(self.config.host_port_bytes)
        m.submodules.decoder = decoder = Decoder(self.config)
        connect(m, fetcher.host, flipped(self.host))
        connect(m, fetcher.words, decoder.words)

        by_unit = {unit.value: UnitQueue(unit, self.config) for unit in isa.units(self.config)}
        queues = list(by_unit.values())

        def of_each(bit: Callable[..., Value]) -> Value:
            return Cat(bit(by_unit[n]) if n in by_unit else 0 for n in range(len(self.started)))

        for unit, queue in zip(isa.units(self.config), queues, strict=True):
            m.submodules[f"{unit.name.lower()}_queue"] = queue
            connect(m, queue.unit, flipped(getattr(self, unit.name.lower())))
            m.d.comb += [
                queue.entry.valid.eq(decoder.offered[unit]),
                queue.entry.payload.bits.eq(decoder.instruction),
                queue.entry.payload.index.eq(decoder.index),
                queue.received.eq(of_each(lambda other, unit=unit: other.given[unit])),
                queue.blocked.eq(of_each(lambda other, unit=unit: other.crowded[unit])),
            ]
        m.d.comb += [
            fetcher.window_bytes.eq(self.grant.window_bytes),
            fetcher.program_offset.eq(self.grant.program_offset),
            fetcher.program_words.eq(self.grant.program_words),
            decoder.fetch_fault.eq(fetcher.fault),
            decoder.room.eq(delayed(m, of_each(lambda queue: queue.entry.ready), name="room")),
            decoder.units_idle.eq(delayed(m, Cat(q.idle for q in queues).all(), name="idle")),
        ]
        m.d.sync += [
            self.status.halt.eq(decoder.halt),
            self.status.mark.eq(decoder.mark),
            self.status.dispatched.eq(decoder.index),
            self.started.eq(of_each(lambda queue: queue.starts)),
            self.finished.eq(of_each(lambda queue: queue.unit.done)),
        ]

        steps = Cat(fires(fetcher.words), *(queue.unit.done for queue in queues))
        stuck = self._stuck(m, self.working | steps.any())
        suspects = [
            (Mux(stuck, Cause.DEADLOCK, Cause.NONE), self._oldest(m, queues)),
            (decoder.fault, decoder.index),
            *((queue.fault, queue.oldest) for queue in queues),
        ]
        with m.If(self.status.cause == Cause.NONE):
            for cause, index in suspects:
                with m.If(cause != Cause.NONE):
                    m.d.sync += [self.status.cause.eq(cause), self.status.fault_index.eq(index)]
        return m

    def _stuck(self, m: Module, progress: Value) -> Value:
        still = Signal(range(self.patience + 1))
        m.d.sync += still.eq(Mux(delayed(m, progress, name="progress"), 0, still + 1))
        return delayed(m, still == self.patience, name="stuck", reset=True)

    def _oldest(self, m: Module, queues: list[UnitQueue]) -> Value:
        """The first unfinished instruction. It matters only once all is still, so it can lag."""
        oldest = Value.cast((1 << isa.INDEX_BITS) - 1)
        for number, queue in enumerate(queues):
            older = ~queue.idle & (queue.oldest < oldest)
            oldest = delayed(m, Mux(older, queue.oldest, oldest), name=f"oldest{number}")
        return oldest
