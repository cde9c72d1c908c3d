"""Tests the vector unit's special functions."""

from typing import Any

import numpy as np

from tpugen.golden.slots import special
from tpugen.spec.config import Config
from tpugen.spec.vector import Special
from tpugen_cosim.benches.block import Block, bench
from tpugen_cosim.programs.float_cases import awkward_pairs
from tpugen_hdl.vector.special import SpecialUnit

_CASES = 8000


def design(config: Config) -> SpecialUnit:
    return SpecialUnit()


@bench(cycles=2 * _CASES)
async def equals_the_golden_model_in_any_order(dut: Any) -> None:
    unit = await Block(dut, design).reset()
    a, c = awkward_pairs(unit.random, _CASES)
    functions = unit.random.integers(len(Special), size=_CASES)
    expected = np.choose(functions, [special(each, a, c).view(np.uint32) for each in Special])
    for now in range(_CASES):
        await unit.cycle(
            function=functions[now], a=a.view(np.uint32)[now], c=c.view(np.uint32)[now]
        )
        if now >= SpecialUnit.LATENCY:
            assert unit["result"] == expected[now - SpecialUnit.LATENCY]
