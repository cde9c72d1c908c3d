"""Tests the sequencer, with stand-ins for the units that take random times."""

from collections import defaultdict, deque
from typing import Any

import cocotb

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import assemble, encode
from tpugen.spec.faults import Cause
from tpugen.spec.isa import WORD_BYTES, Unit
from tpugen_cosim.benches.block import Block, bench
from tpugen_hdl.control.sequencer import Sequencer

_Program = list[isa.Instruction]


def design(config: Config) -> Sequencer:
    return Sequencer(config, patience=64)


def _random_program(block: Block) -> tuple[_Program, dict[int, set[int]]]:
    """Returns a program, and for each instruction the others that must finish before it starts."""
    program: _Program = []
    after: dict[int, set[int]] = defaultdict(set)
    tokens: dict[tuple[Unit, Unit], deque[int]] = defaultdict(deque)
    synced: set[int] = set()
    kinds, units = isa.queued(block.config), isa.units(block.config)
    for index in range(150):
        if block.chance(0.03):
            program.append(isa.Sync())
            synced = {n for n, op in enumerate(program) if isinstance(op, isa.Queued)}
            continue
        kind = kinds[block.random.integers(len(kinds))]
        givers = [unit for unit in units if tokens[unit, kind.unit] and block.chance(0.7)]
        takers = [unit for unit in units if unit != kind.unit and block.chance(0.2)]
        after[index] = synced | {tokens[unit, kind.unit].popleft() for unit in givers}
        for unit in takers:
            tokens[kind.unit, unit].append(index)
        program.append(kind(wait=sum(1 << u for u in givers), signal=sum(1 << u for u in takers)))
    return [*program, isa.Halt()], after


async def _run(block: Block, program: _Program, after: dict[int, set[int]]) -> int:
    """Stands in for the memory and the units until the program ends.

    Returns the most units that worked at once.
    """
    code = assemble(program, block.config)
    await block.reset(grant={"window_bytes": len(code), "program_words": len(code) // WORD_BYTES})
    queued = [(n, op) for n, op in enumerate(program) if isinstance(op, isa.Queued)]
    units = isa.units(block.config)
    waiting = {u.name.lower(): deque(n for n, op in queued if op.unit == u) for u in units}
    running: dict[str, tuple[int, int]] = {}
    owed: deque[int] = deque()
    finished: set[int] = set()
    most, width = 0, block.config.host_port_bytes
    while not block["status"].halt and block["status"].cause == Cause.NONE:
        word = code[owed.popleft() :][:width] if owed and block.chance(0.8) else b""
        ending = [unit for unit, (_, end) in running.items() if end <= block.now]
        await block.cycle(
            **{f"{u}_{pin}": u in ending for u in waiting for pin in ("done", "instruction_ready")},
            host_request_ready=block.chance(0.8),
            host_beat_valid=bool(word),
            host_beat_payload={"data": int.from_bytes(word, "little")},
            working=bool(running or owed),
        )
        if block.fires("host_request"):
            request = block["host_request_payload"]
            owed += (request.offset + n * width for n in range(request.final_beat + 1))
        for unit, indices in waiting.items():
            if unit not in running and block[f"{unit}_instruction_valid"]:
                index = indices.popleft()
                bits = encode(program[index], block.config)
                handed = block[f"{unit}_instruction_payload"] % (1 << 8 * len(bits))
                assert handed == int.from_bytes(bits, "little")
                assert after.get(index, set()) <= finished
                running[unit] = index, block.now + block.between(1, 60)
        most = max(most, len(running))
        finished |= {running.pop(unit)[0] for unit in ending}
    assert not block["status"].halt or len(finished) == len(queued)
    return most


@bench(cycles=100_000)
@cocotb.parametrize(attempt=range(2))
async def overlaps_units_but_honours_tokens(dut: Any, attempt: int) -> None:
    block = Block(dut, design)
    assert await _run(block, *_random_program(block)) >= 3
    assert block["status"].halt


@bench(cycles=10_000)
async def holds_a_giver_whose_tokens_nobody_takes(dut: Any) -> None:
    block = Block(dut, design)
    giver = isa.ReadWeights(signal=1 << Unit.STORE)
    await _run(block, [*[giver] * (2 * isa.MAX_TOKENS), isa.Halt()], {})
    assert block["status"].cause == Cause.DEADLOCK
    assert isa.MAX_TOKENS <= block["status"].fault_index < 2 * isa.MAX_TOKENS
