"""Describes a unit's instruction queue, with the tokens that order it against the other units."""

import functools

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import depths, isa, latencies
from tpugen.spec.faults import Cause
from tpugen_hdl.pipeline import Fifo, delayed, fires, require_depth, tally


class UnitQueue(wiring.Component):
    """Starts its instructions in order, each once the tokens that it waits for are here.

    `unit` is the signature of its unit, and `header` the layout that all its instructions begin
    with. In the ports for tokens, bit u stands for unit u.
    """

    def __init__(
        self,
        unit: wiring.Signature,
        header: data.StructLayout,
        *,
        in_hand: int,
        index_bits: int = isa.INDEX_BITS,
        in_block_ram: bool = False,
    ) -> None:
        self._in_hand = in_hand
        self._header, units, self._in_block_ram = header, header["wait"].width, in_block_ram
        bits = unit.members["instruction"].signature.members["payload"].shape
        entry = data.StructLayout({"bits": bits, "index": index_bits})
        super().__init__(
            {
                "entry": In(stream.Signature(entry)),  # offered only when there is room
                "unit": Out(unit),  # to the unit that executes them
                "given": Out(units),  # pulses with a token for u
                "received": In(units),  # pulses with a token from u
                "crowded": Out(units),  # this unit holds all the tokens from u that it may
                "blocked": In(units),  # u holds all the tokens from this unit that it may
                "starts": Out(1),  # pulses as an instruction starts
                "idle": Out(1),  # every instruction has finished
                "oldest": Out(index_bits),  # the index of the first unfinished instruction
                "fault": Out(Cause),  # of that instruction
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        units = len(self.given)
        record = data.StructLayout({"signal": units, "index": len(self.oldest)})
        queue = functools.partial(Fifo, in_block_ram=self._in_block_ram)
        waiting = queue(
            self.entry.payload.shape(), depths.WAITING_INSTRUCTIONS, quick_bits=self._header.size
        )
        started = queue(record, self._in_hand, quick_bits=units)
        m.submodules.waiting, m.submodules.started = waiting, started
        wiring.connect(m, wiring.flipped(self.entry), waiting.i)
        head, instruction, done = waiting.o.payload, self.unit.instruction, self.unit.done
        op, late = self._header(head.bits[: self._header.size]), delayed(m, head, name="late")
        held = late if self._in_block_ram else head  # which is slow; there is a cycle to spare

        # The queue and its unit lie far apart, so each step between them takes its own cycle.
        require_depth("starting an instruction", built=2, stated=latencies.QUEUE_START)
        require_depth("passing a token", built=2, stated=latencies.TOKEN)
        require_depth("popping an instruction", built=2, stated=latencies.QUEUE_POP)
        start = self.starts
        pop = delayed(m, fires(instruction), name="pop", reset=True)
        in_hand = start | instruction.valid | pop
        m.d.sync += start.eq(waiting.o.valid & ~in_hand & started.i.ready & self._may_start(m, op))
        with m.If(start | fires(instruction)):
            m.d.sync += instruction.valid.eq(start)

        running = tally(m, self._in_hand + 1, up=start, down=done, name="running")
        require_depth("`idle` with the sequencer's register", built=2, stated=latencies.UNITS_IDLE)
        most = depths.WAITING_INSTRUCTIONS + self._in_hand + 2
        unfinished = tally(m, most, up=self.entry.valid, down=done, name="unfinished")
        m.d.comb += [
            instruction.payload.eq(held.bits),
            waiting.o.ready.eq(pop),
            started.i.valid.eq(start),
            started.i.payload.signal.eq(op.signal),
            started.i.payload.index.eq(held.index),
            started.o.ready.eq(done),
            self.unit.alone.eq((running == 1) & started.o.valid),
            self.idle.eq(unfinished == 0),
        ]
        m.d.sync += [
            self.given.eq(started.o.payload.signal & done.replicate(units)),
            self.fault.eq(self.unit.fault),
        ]
        first = delayed(m, started.o.payload.index, name="first_started")
        has_started = delayed(m, started.o.valid, name="has_started")
        m.d.comb += self.oldest.eq(Mux(has_started, first, late.index))
        return m

    def _may_start(self, m: Module, op: data.View) -> Value:
        """Counts tokens. Returns whether `op` has those it waits for, and room for its own."""
        spent = Signal.like(self.received, name="spent")
        most = {u: isa.MAX_TOKENS + depths.started_instructions(u) + 2 for u in isa.Unit}
        tokens = [
            tally(m, most[giver], up=up, down=down, name=f"from_{giver.name.lower()}")
            for giver, up, down in zip(isa.Unit, self.received, spent, strict=False)
        ]
        m.d.sync += [
            spent.eq(op.wait & self.starts.replicate(len(spent))),
            self.crowded.eq(Cat(count >= isa.MAX_TOKENS for count in tokens)),
        ]
        missing = op.wait & Cat(count == 0 for count in tokens)
        return ~missing.any() & ~(op.signal & self.blocked).any()
