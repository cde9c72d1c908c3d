"""Proves that the weight FIFO keeps every row in order, by following one that the solver picks."""

import functools
from typing import Any

from amaranth import Signal

from tpugen_cosim.formal.harness import Harness
from tpugen_cosim.formal.prover import Proof
from tpugen_hdl.memory import weight_fifo
from tpugen_hdl.pipeline import tally

_LATENCY = 4


def _describe(h: Harness, hdl: Any, depth: int) -> None:
    m, fifo = h.m, hdl.WeightFifo(1, depth, _LATENCY)
    inside, push, rows = h.place(fifo), fifo.push, fifo.rows
    h.free(push.valid, push.payload, rows.pop)
    level = tally(m, depth, up=push.valid, down=rows.pop, name="level")
    reserved = tally(m, depth, up=push.valid, down=fifo.freed, name="reserved")
    h.assume(reserved < depth, when=push.valid)
    h.assume(rows.available, when=rows.pop)

    picked, row, place = Signal(), Signal(8), Signal(range(depth + 1))
    with m.If(~picked & push.valid & h.any()):
        m.d.sync += [picked.eq(1), row.eq(push.payload), place.eq(level + 1 - rows.pop)]
    with m.Elif(rows.pop & (place != 0)):
        m.d.sync += place.eq(place - 1)
    arrives = h.past(rows.pop & (place == 1), _LATENCY)

    h.rule("a row comes out as it went in, in its turn", rows.data == row, when=arrives)
    h.rule("it says exactly when it has a row", rows.available == (level != 0))
    h.rule("each pop frees one row", fifo.freed == h.past(rows.pop, _LATENCY - 2))
    apart = inside("head") != inside("tail")
    h.rule("no row is read as it is written", apart, when=push.valid & fifo.freed)
    h.goal = arrives & (row == 0xA5) & h.ever(~picked & (level == depth))


_FAULTS = {
    "available & ~self.rows.pop": "available",
    'self.depth, reading, "head"': 'self.depth - 1, reading, "head"',
}
PROOFS = [
    Proof(
        f"weight_fifo_{n}_rows", weight_fifo, functools.partial(_describe, depth=n), _FAULTS, n < 4
    )
    for n in (3, 5)
]
