"""Tests the vector unit's logic slot and integer ALU."""

from typing import Any

import numpy as np

from tpugen.golden.slots import logic
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.vector import Logic
from tpugen_cosim.benches.block import Block, bench
from tpugen_cosim.programs.float_cases import awkward_pairs, awkward_words
from tpugen_hdl.vector.logic import LogicUnit

_CASES = 8000


def design(config: Config) -> LogicUnit:
    return LogicUnit()


@bench(cycles=2 * _CASES)
async def equals_the_golden_model_in_any_order(dut: Any) -> None:
    unit = await Block(dut, design).reset()
    operands = awkward_words(unit.random, 3 * _CASES).reshape(3, -1)
    operands.view(np.float32)[:2, ::2] = awkward_pairs(unit.random, _CASES // 2)
    operations = unit.random.integers(len(Logic), size=_CASES)
    operands[1:, 1::4] %= 1 << 22  # so that a multiplier and a distance may leave something
    table = awkward_words(unit.random, isa.TABLE_ENTRIES)
    for index, entry in enumerate(table):
        await unit.cycle(table_valid=1, table_payload={"index": index, "entry": int(entry) % 2**32})
    x, y, z = operands.view(np.float32)
    results = [logic(each, x, y, z, table).view(np.uint32) for each in Logic]
    expected = np.choose(operations, results)
    for now, (a, b, c) in enumerate(operands.T):
        await unit.cycle(operation=operations[now], a=a, b=b, c=c)
        if now >= LogicUnit.LATENCY:
            assert unit["result"] == expected[now - LogicUnit.LATENCY]
