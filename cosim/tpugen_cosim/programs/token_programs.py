"""Writes programs that strain the tokens and the queues, and compute nothing."""

import dataclasses
import itertools
import random

from tpugen.compiler.image.binary import Binary
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.depths import HOST_WRITES, STARTED_INSTRUCTIONS, WAITING_INSTRUCTIONS, burst_rows
from tpugen.spec.isa import Unit
from tpugen.spec.sparse import Outside
from tpugen_cosim.programs.assembly import binary_of

_ROUNDS = 90
_WEIGHT_ROWS = isa.PARAMETER_ROWS + 1


def token_program(config: Config, seed: int) -> Binary:
    """Returns rounds of independent instructions.

    Their tokens first pile up between all the units, and then run down.
    """
    pick = random.Random(seed)
    units = isa.units(config)
    owed = dict.fromkeys(itertools.product(units, units), 0)
    program: list[isa.Instruction] = [isa.ReadHost(length=8), isa.Sync()]
    rows_fit = config.weight_fifo_rows >= _WEIGHT_ROWS + burst_rows(config)
    for number in range(_ROUNDS):
        eager = 0.97 if number < _ROUNDS // 2 else 0.2
        for op in _round(config, pick):
            givers = [u for u in units if owed[u, op.unit] and pick.random() > eager]
            if op.unit == Unit.MATRIX and owed[Unit.WEIGHTS, op.unit] == 1 and not rows_fit:
                # That token may be its own rows', which come only as it takes the first of them.
                givers = [unit for unit in givers if unit != Unit.WEIGHTS]
            takers = [
                u for u in units if owed[op.unit, u] < isa.MAX_TOKENS and pick.random() < eager
            ]
            for unit in givers:
                owed[unit, op.unit] -= 1
            for unit in takers:
                owed[op.unit, unit] += 1
            wait, signal = (sum(1 << unit for unit in some) for some in (givers, takers))
            program.append(dataclasses.replace(op, wait=wait, signal=signal))
    weights = pick.randbytes(_WEIGHT_ROWS * config.cols)
    return binary_of([*program, isa.Halt()], config, pick.randbytes(4096), weights)


def backlog_program(config: Config, seed: int) -> Binary:
    """Returns a program that builds up a backlog when the host is slow.

    Its stores fill their port and their queue, and its multiplies wait for them. Then they do so
    again, and its loads wait.
    """
    pick, rows = random.Random(seed), HOST_WRITES + 8
    stores = [
        isa.WriteHost(host=1024 + n, rows=rows, row_stride=32)
        for n in range(WAITING_INSTRUCTIONS + STARTED_INSTRUCTIONS + 2)
    ]
    stores[-1] = dataclasses.replace(stores[-1], signal=1 << Unit.MATRIX)
    program: list[isa.Instruction] = [isa.ReadHost(length=rows), isa.Sync(), *stores]
    for number in range(WAITING_INSTRUCTIONS + 1):
        program += [
            isa.ReadWeights(rows=_WEIGHT_ROWS),
            isa.Matmul(wait=(number == 0) << Unit.STORE),
        ]
    program += [isa.Activate(address=128)] * (WAITING_INSTRUCTIONS + 1)
    loads = [
        isa.ReadHost(
            address=2 * n, rows=2, row_stride=pick.randrange(4096), wait=(n == 0) << Unit.STORE
        )
        for n in range(3 * WAITING_INSTRUCTIONS)
    ]
    program += [isa.Sync(), *stores[:-1], dataclasses.replace(stores[-1], signal=1 << Unit.LOAD)]
    program += [*loads, isa.Sync(), isa.WriteHost(length=2 * len(loads))]
    weights = pick.randbytes(_WEIGHT_ROWS * config.cols)
    return binary_of([*program, isa.Halt()], config, pick.randbytes(4096), weights)


def _round(config: Config, pick: random.Random) -> list[isa.Queued]:
    def rows() -> int:
        return pick.choice([1, 1, 1, 64])

    return [
        isa.ReadHost(address=64, rows=rows()),
        isa.WriteHost(host=pick.randrange(2048, 4000), length=8),
        isa.ReadWeights(rows=_WEIGHT_ROWS),
        isa.Matmul(inner=min(8 * rows() - 7, config.chunk_rows)),
        isa.Activate(address=32),
        *[isa.Gather(address=16, outside=Outside.SKIP)] * config.sparse,
        *[isa.Receive(count=0)] * bool(config.links),
    ]
