"""The vector unit's special functions."""

from typing import Any

import numpy as np

from tpugen.golden.vector import special
from tpugen.spec.config import Config
from tpugen.spec.vector import Special
from tpugen_cosim.benches.block import Block, bench
from tpugen_cosim.programs.float_cases import awkward_floats
from tpugen_hdl.vector.special import SpecialUnit

_CASES = 8000


def design(config: Config) -> SpecialUnit:
    return SpecialUnit()


@bench(cycles=2 * _CASES)
async def equals_the_golden_model_in_any_order(dut: Any) -> None:
    unit = await Block(dut, design).reset()
    x = awkward_floats(unit.random, _CASES)
    functions = unit.random.integers(len(Special), size=_CASES)
    expected = np.choose(functions, [special(function, x).view(np.uint32) for function in Special])
    for now, bits in enumerate(x.view(np.uint32)):
        await unit.cycle(function=functions[now], a=bits)
        if now >= SpecialUnit.LATENCY:
            assert unit["result"] == expected[now - SpecialUnit.LATENCY]
