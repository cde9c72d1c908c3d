"""Proves the dependency logic on two queues, of which one gives tokens to the other."""

import functools
from typing import Any
from unittest import mock

from amaranth import Cat, Mux, Signal, Value

from tpugen.spec import depths, isa
from tpugen.spec.config import Config
from tpugen.spec.isa import Unit
from tpugen_cosim.formal.harness import Harness
from tpugen_cosim.formal.prover import Proof
from tpugen_hdl.control import queue
from tpugen_hdl.pipeline import fires, tally
from tpugen_hdl.unit import layout_of, unit_signature, view_as

_GIVER, _TAKER = Unit.LOAD, Unit.STORE
_PATIENCE = 8  # cycles


class _Side:
    """Places one queue between a decoder and a unit, both of which may take any time.

    `field` names the instruction's field that has the token's bit.
    """

    def __init__(self, h: Harness, hdl: Any, unit: Unit, field: str, other: Unit) -> None:
        m, config = h.m, Config()
        self.queue = block = hdl.UnitQueue(
            unit_signature(unit, config),
            layout_of(isa.Queued, config),
            in_hand=depths.started_instructions(unit),
        )
        h.place(block, unit.name.lower())
        instruction, self.done = block.unit.instruction, block.unit.done
        h.free(block.entry.valid, instruction.ready, self.done)
        m.d.comb += view_as(isa.Queued, config, block.entry.payload.bits)[field][other].eq(h.any())
        self.marked = view_as(isa.Queued, config, instruction.payload)[field][other]
        self.starts = instruction.valid & ~h.past(instruction.valid)
        self.running = tally(m, 15, up=self.starts, down=self.done, name="running")
        waiting = tally(m, 31, up=block.entry.valid, down=self.starts, name="waiting")
        h.assume(block.entry.ready, when=block.entry.valid)
        # A unit is done with an instruction no sooner than it takes it, a cycle after the offer.
        in_hand = instruction.valid & ~self.starts & ~fires(instruction)
        h.assume(self.running > in_hand, when=self.done)
        self.could_start = (waiting != 0) & (self.running == 0) & ~self.starts
        empty = (waiting == 0) & (self.running == 0)
        h.rule(f"{unit.name} is idle only when it has finished all", block.idle == empty)


def _oldest_mark(h: Harness, side: _Side) -> Value:
    """Returns the token's bit of the oldest instruction that has started and not finished."""
    marks = Signal(depths.STARTED_INSTRUCTIONS + 1)
    h.m.d.sync += marks.eq(Mux(side.starts, Cat(side.marked, marks), marks))
    return Cat(0, marks).bit_select(side.running, 1)


def _describe(h: Harness, hdl: Any, tokens: int, depth: int) -> None:
    shallow = mock.patch.multiple(depths, WAITING_INSTRUCTIONS=depth, STARTED_INSTRUCTIONS=depth)
    with shallow, mock.patch.object(isa, "MAX_TOKENS", tokens):
        giver = _Side(h, hdl, _GIVER, "signal", _TAKER)
        taker = _Side(h, hdl, _TAKER, "wait", _GIVER)
        earned = giver.done & _oldest_mark(h, giver)
    h.m.d.comb += [
        taker.queue.received[_GIVER].eq(giver.queue.given[_TAKER]),
        giver.queue.blocked[_TAKER].eq(taker.queue.crowded[_GIVER]),
    ]
    most, spent = tokens + depth + 2, taker.starts & taker.marked
    balance = tally(h.m, most + 1, up=earned, down=spent, name="balance")
    h.rule("nothing starts before the instruction that it waits for is done", balance != 0, spent)
    h.rule("no count of tokens overflows", balance <= most)
    for name, ready in (
        ("a taker with its token", taker.could_start & (balance != 0)),
        ("a giver with room for its token", giver.could_start & (balance < tokens)),
    ):
        h.rule(f"{name} starts soon", h.cycles_of(ready, _PATIENCE) < _PATIENCE)
    h.goal = h.ever(balance > tokens) & spent


_FAULTS = {
    "return ~missing.any() & ": "return ",
    " & ~(op.signal & self.blocked).any()": "",
    "started.o.payload.signal & done.replicate": "op.signal & done.replicate",
}
PROOFS = [
    Proof(f"tokens_{n}", queue, functools.partial(_describe, tokens=n, depth=depth), _FAULTS, n < 4)
    for n, depth in ((2, 1), (4, 2))
]
