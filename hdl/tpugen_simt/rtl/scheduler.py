"""Describes the scoreboard, and the choice of a warp in each cycle."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.pipeline import delayed, flow, named, tally
from tpugen_simt.rtl.common import (
    FAULT,
    PC_BITS,
    Table,
    Unit,
    copy,
    in_turn,
    layout,
    number_of,
    only,
    register_layout,
    report,
)
from tpugen_simt.rtl.decoder import DECODED, SOURCES, Decoder
from tpugen_simt.rtl.fetch import fetched_layout
from tpugen_simt.spec import COLLECTORS, Cause, SimtConfig


def issued_layout(config: SimtConfig) -> data.StructLayout:
    return layout(config, pc=PC_BITS, **DECODED.members)


class Scheduler(wiring.Component):
    """Issues one instruction a cycle, from the warps in turn, passing over those that must wait.

    The scoreboard has a bit for each register whose new value is on its way. A warp issues every
    fourth cycle at best, so it takes four to fill the lanes, and more to hide any latency.
    """

    def __init__(self, config: SimtConfig) -> None:
        self.config = config
        super().__init__(
            {
                "fetched": In(flow(fetched_layout(config))),  # a warp's next instruction
                "goes_on": Out(config.warps),  # it has issued, and does not branch
                "issued": Out(flow(issued_layout(config))),  # to a free collector
                "dispatched": In(1),  # a collector is free again
                "freed": In(data.ArrayLayout(register_layout(config), 2)),  # they have their values
                "unit_stall": Out(1),  # nothing issues, for want of a collector
                "scoreboard_stall": Out(1),  # or else, of a register
                "fault": Out(FAULT),  # an illegal instruction
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, fetched, issued = self.config, self.fetched.payload, self.issued
        m.submodules.decoder = decoder = Decoder()
        decoded = decoder.decoded
        entry = Signal(issued_layout(config))
        m.d.comb += [
            decoder.word.eq(fetched.word),
            decoder.pc.eq(fetched.pc),
            decoder.first_thread.eq(fetched.warp * config.lanes),
            *copy(entry, fetched),
            *copy(entry, decoded),
        ]
        is_illegal = self.fetched.valid & ~decoder.is_legal
        report(m, self.fault, fetched.pc, [(is_illegal, Cause.ILLEGAL_INSTRUCTION)])
        buffers = Table(m, issued_layout(config), config.warps, "instruction")
        buffers.write(fetched.warp, entry, self.fetched.valid)
        arrives = only(fetched.warp, config.warps, self.fetched.valid & ~is_illegal)
        chosen = self._choose(m, named(m, arrives, "arrives"), decoded)
        m.d.comb += [
            issued.valid.eq(delayed(m, chosen.any(), name="has_issued", reset=True)),
            issued.payload.eq(buffers.read(delayed(m, number_of(chosen), name="issued_warp"))),
        ]
        return m

    def _choose(self, m: Module, arrives: Value, decoded: data.View) -> Value:
        """Like its arguments and its signals, what it returns has a bit for each warp."""
        holding = Signal.like(arrives, name="holding")
        ready = Signal.like(arrives, name="ready")
        branches = Signal.like(arrives, name="branches")
        blocked = Cat(self._is_blocked(m, n, bit, decoded) for n, bit in enumerate(arrives))
        blocked, issues = named(m, blocked, "blocked"), Signal(name="issues")
        taken = tally(m, COLLECTORS, up=issues, down=self.dispatched, name="collectors_taken")
        has_room = named(m, taken != COLLECTORS, "has_room")
        chosen = in_turn(m, Mux(has_room, ready, 0), "chosen")
        is_branch = decoded.operation.unit >= Unit.BRANCH
        m.d.comb += [issues.eq(has_room & ready.any()), self.goes_on.eq(chosen & ~branches)]
        m.d.sync += [
            holding.eq(holding & ~chosen | arrives),
            ready.eq(holding & ~chosen & ~blocked),
            branches.eq(branches & ~arrives | Mux(is_branch, arrives, 0)),
            self.unit_stall.eq(~has_room),
            self.scoreboard_stall.eq(has_room & ~issues & (holding & blocked).any()),
        ]
        return chosen

    def _is_blocked(self, m: Module, warp: int, arrives: Value, decoded: data.View) -> Value:
        """Keeps one warp's part of the scoreboard, and says whether its instruction must wait."""
        sources, issued = decoded.sources, self.issued.payload
        needs = Signal(SOURCES, name=f"needs_{warp}", reset_less=True)
        with m.If(arrives):  # an instruction with a result has no other c than that register
            m.d.sync += needs.eq(Cat(sources[0], sources[1], sources[2] | decoded.rd))

        def bit_of(write: data.View, when: Value | int = 1) -> Value:
            return Mux((write.warp == warp) & when, only(write.rd, 32)[1:], 0)

        pending = Signal(31, name=f"pending_{warp}")  # x0 never is
        first, second = map(bit_of, self.freed)
        m.d.sync += pending.eq(pending & ~first & ~second | bit_of(issued, self.issued.valid))
        return Cat(Cat(0, pending).bit_select(number, 1) for number in needs).any()
