"""Proves that instruction fetch and the weight DMA stay within their grants and their FIFOs.

The proofs are at full width.
"""

from typing import Any

from amaranth import Mux, Value

from tpugen.spec import depths, isa
from tpugen.spec.config import Config
from tpugen.spec.isa import WORD_BYTES
from tpugen.spec.registers import PAGE_BYTES, PROGRAM_ALIGNMENT
from tpugen_cosim.formal.harness import Harness
from tpugen_cosim.formal.prover import Proof
from tpugen_hdl.control import fetch
from tpugen_hdl.host import weights
from tpugen_hdl.pipeline import fires, named
from tpugen_hdl.unit import view_as

_IDLE, _PLAN, _SEND = range(3)  # the weight DMA's states


def _weights(h: Harness, hdl: Any) -> None:
    m, config = h.m, Config()
    dma, depth, burst = hdl.WeightUnit(config), config.weight_fifo_rows, depths.burst_rows(config)
    inside, instruction, request = h.place(dma), dma.control.instruction, dma.memory.request
    h.offer(instruction)
    h.fix(dma.granted_rows)
    h.free(request.ready, dma.buffer.address.ready, dma.freed, dma.control.alone)
    op, asked = view_as(isa.ReadWeights, config, instruction.payload), request.payload
    reserved, left, state = inside("reserved"), inside("left"), Value.cast(inside("fsm_state"))
    h.assume(reserved != 0, when=dma.freed)

    final_row = named(m, op.first + op.rows, "final")
    last = named(m, asked.offset + asked.final_beat, "last")
    h.rule("it reads only the rows granted", last < dma.granted_rows, request.valid)
    h.rule(
        "it stops at the instruction's last row",
        Mux(asked.tag, last == final_row, last < final_row),
        request.valid,
    )
    h.rule("the FIFO has room for the burst", reserved + asked.final_beat < depth, request.valid)
    push, kind = dma.buffer.address, Value.cast(inside("kind"))
    h.rule("the FIFO has room for a pushed row", reserved < depth, push.valid)
    h.rule("rows come from one source at a time", ~request.valid, push.valid)
    is_push = op.opcode == isa.PushWeights.opcode
    planned = (asked.tag == (left < burst)) & (asked.final_beat == Mux(asked.tag, left, burst - 1))
    h.lemmas(
        (state <= _SEND, 1),
        (reserved <= depth, 1),
        (instruction.valid & h.begun & ~is_push & ~kind, state != _IDLE),
        (instruction.valid & is_push & kind, inside("begun")),
        ((asked.offset + left == final_row) & (inside("final_row") == final_row), state != _IDLE),
        (inside("outside") == (final_row >= dma.granted_rows), state == _SEND),
        (planned & (reserved <= depth - burst), state == _SEND),
    )
    h.goal = instruction.ready & (op.first == 0) & (op.rows == 40) & (dma.granted_rows == 41)


def _fetch(h: Harness, hdl: Any) -> None:
    m, fetcher = h.m, hdl.Fetcher(WORD_BYTES)
    inside, request = h.place(fetcher), fetcher.host.request
    program, first = fetcher.program, fetcher.first_word
    h.fix(program.as_value(), first)
    h.assume((first <= program.words) & (first & depths.FETCH_BURST - 1 == 0))
    h.free(request.ready, fetcher.host.beat.valid, fetcher.words.ready)
    h.assume(program.offset & PROGRAM_ALIGNMENT - 1 == 0)  # as its register is masked
    left, count, state = inside("left"), inside("count"), Value.cast(inside("fsm_state"))

    offset, burst = request.payload.offset, depths.FETCH_BURST
    end = named(m, program.offset + program.words * WORD_BYTES, "program_end")
    last = named(m, offset + request.payload.final_beat * WORD_BYTES, "last_word")
    fits = end <= program.window_bytes
    h.rule("it reads only the program", last < end, request.valid)
    h.rule("the program lies in the window", fits, request.valid)
    h.rule("a burst stays in its page", (offset ^ last) < PAGE_BYTES, request.valid)
    starting, checking, planning, sending = (state == number for number in range(4))
    h.lemmas(
        (h.begun & (inside("end") == end) & (offset & PROGRAM_ALIGNMENT - 1 == 0), ~starting),
        (offset + left * WORD_BYTES == end, ~starting & fits & (checking | (left != 0))),
        (fits, planning | sending),
        ((left != 0) & (count == Mux(left < burst, left, burst)), sending),
    )
    h.goal = fires(request) & (last + WORD_BYTES == program.window_bytes) & h.ever(fires(request))


PROOFS = [
    Proof(
        "fetch",
        fetch,
        _fetch,
        {
            "end > program.window_bytes": "end < 0",
            "Mux(left < FETCH_BURST, left, FETCH_BURST)": "FETCH_BURST",
            "program.words - self.first_word": "program.words",
        },
    ),
    Proof(
        "weight_dma",
        weights,
        _weights,
        {
            "final_row >= self.granted_rows": "final_row > self.granted_rows",
            "reserved <= depth - burst": "reserved <= depth",
            "admitted & kind.pushes": "admitted",
        },
    ),
]
