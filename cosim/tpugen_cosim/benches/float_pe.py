"""Tests the processing element of a core with bf16."""

from typing import Any

import numpy as np

from tpugen.golden import floats
from tpugen.spec.config import Config
from tpugen_cosim.benches.block import Block, bench
from tpugen_cosim.programs.float_cases import awkward_pairs
from tpugen_hdl.matrix.pe import FloatProcessingElement

_CASES, _IN_USE = 4000, 1 << 16


def design(config: Config) -> FloatProcessingElement:
    return FloatProcessingElement(
        *FloatProcessingElement.widths(8, config.rows), config.sum_latency
    )


@bench(cycles=2 * _CASES)
async def multiplies_in_bf16_and_adds_in_fp32(dut: Any) -> None:
    pe = await Block(dut, design).reset(load_in=1, swap_in=1)
    lead = FloatProcessingElement.PRODUCT_LATENCY
    x, weights = (n.view(np.uint32) >> 16 for n in awkward_pairs(pe.random, _CASES))
    products = floats.multiply(*((n << 16).view(np.float32) for n in (x, weights)))
    in_use = pe.random.random(_CASES) < 0.9
    sums = awkward_pairs(pe.random, _CASES, beside=products)[1]
    expected = floats.add(sums, np.where(in_use, products, np.float32(-0.0))).view(np.uint32)
    for now in range(-1, _CASES - 1):
        await pe.cycle(
            weight_in=weights[now + 1],  # it passes through the shadow
            x_in=int(x[now]) | _IN_USE * in_use[now],
            sum_in=sums.view(np.uint32)[now - lead],
        )
        if (due := now - lead - pe.config.sum_latency) >= 0:
            assert pe["sum_out"] % (1 << 32) == expected[due]
