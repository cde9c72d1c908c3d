"""Runs a program: fetch, decode, a queue for each unit, and the watch for faults."""

import functools

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import depths, isa
from tpugen.spec.config import Config
from tpugen.spec.far import FAR, FAR_BIT, far_bytes
from tpugen.spec.faults import Cause
from tpugen_hdl.control.decoder import Decoder
from tpugen_hdl.control.fetch import Fetcher
from tpugen_hdl.control.jumps import JumpingFetcher
from tpugen_hdl.control.queue import UnitQueue
from tpugen_hdl.control.scalars import ScalarUnit
from tpugen_hdl.host import ports
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.pipeline import delayed, fires, select
from tpugen_hdl.unit import layout_of, unit_signature, view_as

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

    After `patience` cycles with no `working` and no step of its own, nothing can ever change, and
    it reports a deadlock.
    """

    def __init__(self, config: Config, patience: int) -> None:
        self.config, self.patience = config, patience
        members = {
            "grant": In(GRANT),  # the program, and the memory that it may use
            "host": Out(ports.read_signature(config.host_port_bytes)),  # reads of the program
            "working": In(1),  # data moves, or a memory owes an answer
            "status": Out(STATUS),  # how far the run is, and how it ended
            "started": Out(isa.token_bits(config)),  # a unit's bit pulses as an instruction starts
            "finished": Out(isa.token_bits(config)),  # and as one finishes
        }
        for unit in isa.units(config):
            members[unit.name.lower()] = Out(unit_signature(unit, config))  # to that unit
        if config.vector:
            # LOAD_SCALAR's read of the buffer, made only while every unit is idle.
            members["lookup"] = Out(BufferShape.of(config).lookup_port())
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        kind = JumpingFetcher if self.config.vector else Fetcher
        fetcher = kind(self.config.host_port_bytes, in_block_ram=bool(self.config.save_luts))
        decoder = Decoder(self.config)
        m.submodules.fetcher, m.submodules.decoder = fetcher, decoder
        connect(m, fetcher.host, flipped(self.host))
        connect(m, fetcher.words, decoder.words)
        m.d.comb += [
            fetcher.program.offset.eq(self.grant.program_offset),
            fetcher.program.words.eq(self.grant.program_words),
            fetcher.program.window_bytes.eq(self._end_of_program_memory()),
            decoder.fetch_fault.eq(fetcher.fault),
        ]
        m.d.sync += [
            self.status.halt.eq(decoder.halt),
            self.status.mark.eq(decoder.mark),
            self.status.dispatched.eq(decoder.index),
        ]
        queues = self._add_queues(m, decoder)
        if isinstance(fetcher, JumpingFetcher):
            self._add_scalar_unit(m, fetcher, decoder, queues)
        self._report_first_fault(m, decoder, list(queues.values()))
        return m

    def _end_of_program_memory(self) -> Value:
        grant = self.grant
        if not self.config.far_row_bytes:
            return grant.window_bytes
        is_far = grant.program_offset[FAR_BIT]
        granted = Mux(is_far, far_bytes(grant.weight_rows, self.config), grant.window_bytes)
        return Cat(Mux(granted[FAR_BIT:].any(), FAR - 1, granted[:FAR_BIT])[:FAR_BIT], is_far)

    def _add_queues(self, m: Module, decoder: Decoder) -> dict[isa.Unit, UnitQueue]:
        config, header = self.config, layout_of(isa.Queued, self.config)
        # With no jumps, no more instructions can run than the window holds.
        most = (
            isa.INDEX_BITS
            if config.vector
            else address_bits(2**config.offset_bits // isa.WORD_BYTES)
        )
        kind = functools.partial(
            UnitQueue, index_bits=min(most, isa.INDEX_BITS), in_block_ram=bool(config.save_luts)
        )
        queues = {
            unit: kind(
                unit_signature(unit, config), header, in_hand=depths.started_instructions(unit)
            )
            for unit in isa.units(config)
        }
        for unit, queue in queues.items():
            m.submodules[f"{unit.name.lower()}_queue"] = queue
            connect(m, queue.unit, flipped(getattr(self, unit.name.lower())))
            m.d.comb += [
                queue.entry.valid.eq(decoder.offered[unit]),
                queue.entry.payload.bits.eq(decoder.instruction),
                queue.entry.payload.index.eq(decoder.index),
            ]
            for number, other in queues.items():
                m.d.comb += queue.received[number].eq(other.given[unit])
                m.d.comb += queue.blocked[number].eq(other.crowded[unit])
            m.d.sync += [
                decoder.room[unit].eq(queue.entry.ready),
                self.started[unit].eq(queue.starts),
                self.finished[unit].eq(queue.unit.done),
            ]
        m.d.sync += decoder.units_idle.eq(Cat(queue.idle for queue in queues.values()).all())
        return queues

    def _add_scalar_unit(
        self,
        m: Module,
        fetcher: JumpingFetcher,
        decoder: Decoder,
        queues: dict[isa.Unit, UnitQueue],
    ) -> None:
        m.submodules.scalars = scalars = ScalarUnit(self.config, len(decoder.instruction))
        connect(m, scalars.jump, fetcher.jump)
        connect(m, scalars.lookup, flipped(self.lookup))
        m.d.comb += [
            scalars.instruction.eq(decoder.instruction),
            scalars.start.eq(decoder.scalar_start),
            decoder.scalar_done.eq(scalars.done),
        ]
        for kind in (isa.ReadHost, isa.WriteHost):  # each is all that its queue holds
            transfer = view_as(kind, self.config, queues[kind.unit].entry.payload.bits)
            m.d.comb += transfer.host.eq(scalars.total)

    def _report_first_fault(self, m: Module, decoder: Decoder, queues: list[UnitQueue]) -> None:
        steps = Cat(fires(decoder.words), *(queue.unit.done for queue in queues))
        still = Signal(range(self.patience + 1))  # cycles
        progress = delayed(m, self.working | steps.any(), name="progress")
        m.d.sync += still.eq(Mux(progress, 0, still + 1))
        stuck = delayed(m, still == self.patience, name="stuck", reset=True)
        suspects = [
            (Mux(stuck, Cause.DEADLOCK, Cause.NONE), self._oldest(m, queues, still)),
            (decoder.fault, decoder.index),
            *((queue.fault, queue.oldest) for queue in queues),
        ]
        with m.If(self.status.cause == Cause.NONE):
            for cause, index in suspects:
                with m.If(cause != Cause.NONE):
                    m.d.sync += [self.status.cause.eq(cause), self.status.fault_index.eq(index)]

    def _oldest(self, m: Module, queues: list[UnitQueue], still: Value) -> Value:
        """Finds the first unfinished instruction.

        It matters only once all is still, so the queues take
        turns at one comparator, after a first round in which they settle.
        """
        turn = still[: (len(queues) - 1).bit_length()]
        offers = [Cat(queue.oldest, queue.idle) for queue in queues]
        offer = delayed(m, select(turn, offers), name="offer")
        oldest = Signal.like(queues[0].oldest, reset_less=True, name="oldest")
        with m.If(still[len(turn) :] == 0):
            m.d.sync += oldest.eq(-1)
        with m.Elif(offer < oldest):
            m.d.sync += oldest.eq(offer)
        return oldest
