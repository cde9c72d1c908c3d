"""A unit's instruction queue, with the tokens that order it against the other units."""

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import depths, isa
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause
from tpugen_hdl.pipeline import Fifo, delayed, fires, tally
from tpugen_hdl.unit import instruction_bits, unit_signature, view_as


class UnitQueue(wiring.Component):
    """Starts its instructions in order, each once the tokens that it waits for are here.

    Bit u of `given` and `received` is a token to and from unit u. Bit u of `crowded` says that
    this unit holds all the tokens from u that it may, and of `blocked` that u does from this one.
    `oldest` is the index of the first unfinished instruction, unless `idle`, and goes with `fault`.
    """

    def __init__(self, unit: isa.Unit, config: Config) -> None:
        self.config, units = config, isa.token_bits(config)
        entry = data.StructLayout({"bits": instruction_bits(unit, config), "index": isa.INDEX_BITS})
        super().__init__(
            {
                "entry": In(stream.Signature(entry)),
                "unit": Out(unit_signature(unit, config)),
                "given": Out(units),
                "received": In(units),
                "crowded": Out(units),
                "blocked": In(units),
                "starts": Out(1),
                "idle": Out(1),
                "oldest": Out(isa.INDEX_BITS),
                "fault": Out(Cause),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        units = len(self.given)
        record = data.StructLayout({"signal": units, "index": isa.INDEX_BITS})
        m.submodules.waiting = waiting = Fifo(
            self.entry.payload.shape(), depths.WAITING_INSTRUCTIONS
        )
        m.submodules.started = started = Fifo(record, depths.STARTED_INSTRUCTIONS)
        wiring.connect(m, wiring.flipped(self.entry), waiting.i)
        head, instruction, done = waiting.o.payload, self.unit.instruction, self.unit.done
        op = view_as(isa.Queued, self.config, head.bits)

        taken = Signal(units)
        tokens = [
            tally(
                m,
                isa.MAX_TOKENS + depths.STARTED_INSTRUCTIONS + 2,
                up=up,
                down=down,
                name=f"from_{u.name.lower()}",
            )
            for u, up, down in zip(isa.Unit, self.received, taken, strict=False)
        ]
        missing = op.wait & Cat(count == 0 for count in tokens)
        clear = ~missing.any() & ~(op.signal & self.blocked).any()
        # The queue and its unit lie far apart, so each step between them takes its own cycle.
        start = self.starts
        pop = delayed(m, fires(instruction), name="pop", reset=True)
        in_hand = start | instruction.valid | pop
        m.d.sync += start.eq(waiting.o.valid & ~in_hand & started.i.ready & clear)
        with m.If(start | fires(instruction)):
            m.d.sync += instruction.valid.eq(start)

        running = tally(m, depths.STARTED_INSTRUCTIONS + 1, up=start, down=done, name="running")
        unfinished = tally(
            m,
            depths.WAITING_INSTRUCTIONS + depths.STARTED_INSTRUCTIONS + 2,
            up=self.entry.valid,  # it is offered only when there is room
            down=done,
            name="unfinished",
        )
        m.d.comb += [
            instruction.payload.eq(head.bits),
            waiting.o.ready.eq(pop),
            started.i.valid.eq(start),
            started.i.payload.signal.eq(op.signal),
            started.i.payload.index.eq(head.index),
            started.o.ready.eq(done),
            self.unit.alone.eq((running == 1) & started.o.valid),
            self.idle.eq(unfinished == 0),
        ]
        m.d.sync += [
            taken.eq(op.wait & start.replicate(units)),
            self.given.eq(started.o.payload.signal & done.replicate(units)),
            self.crowded.eq(Cat(count >= isa.MAX_TOKENS for count in tokens)),
            self.fault.eq(self.unit.fault),
            self.oldest.eq(head.index),
        ]
        with m.If(started.o.valid):
            m.d.sync += self.oldest.eq(started.o.payload.index)
        return m
