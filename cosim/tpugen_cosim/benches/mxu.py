"""The systolic array, dense and depthwise."""

from typing import Any

import numpy as np

from tpugen.spec.config import Config
from tpugen_cosim.benches.block import Block, bench
from tpugen_hdl import Mxu


def design(config: Config) -> Mxu:
    return Mxu(config.rows, config.cols, taps=config.taps, sum_latency=config.sum_latency)


async def _stream(mxu: Block, passes: list[tuple[int, int, bool]]) -> None:
    """Each pass is a tile's rows, its vectors, and whether it filters. None waits for another."""
    rows, cols = mxu.config.rows, mxu.config.cols
    width = max(rows, cols)
    tiles = [np.reshape(mxu.int8s(height * cols), (height, cols)) for height, _, _ in passes]
    tiles[0][:] = -128
    cycles: list[dict[str, Any]] = []
    expected = {}

    def at(cycle: int) -> dict[str, Any]:
        while len(cycles) <= cycle:
            cycles.append({"x": mxu.int8s(width), "dense": 0, "tap": 0, "swap": 0, "load": 0})
        return cycles[cycle]

    last_swap = free = 0
    for tile, (height, vectors, filters) in zip(tiles, passes, strict=True):
        for row, weights in enumerate(tile):
            at(last_swap + row).update(load=1 << row, weights=weights.tolist())
        last_swap = max(last_swap + height, free)
        free = last_swap + vectors + (height - 1 if filters else 0)
        at(last_swap)["swap"] = 1
        if tile is tiles[0]:
            at(last_swap)["x"] = [-128] * width
        for cycle in range(last_swap, free):
            at(cycle)["tap" if filters else "dense"] = (1 << height) - 1
        for cycle in range(last_swap, last_swap + vectors):
            if filters:
                sums = np.sum(tile * [at(cycle + r)["x"][:cols] for r in range(height)], axis=0)
            else:
                sums = at(cycle)["x"][:height] @ tile
            expected[cycle + mxu.design.latency] = sums.tolist()

    for cycle in range(max(expected) + 1):
        await mxu.cycle(**at(cycle))
        if cycle in expected:
            assert list(mxu["sums"]) == expected[cycle]


@bench(cycles=50_000)
async def takes_a_one_vector_tile_every_r_cycles(dut: Any) -> None:
    mxu = await Block(dut, design).reset()
    await _stream(mxu, [(mxu.config.rows, 1, False)] * 20)


@bench(cycles=50_000)
async def mixes_dense_and_depthwise_passes(dut: Any) -> None:
    mxu = await Block(dut, design).reset()
    kinds = [mxu.chance(0.5) for _ in range(80)]
    heights = [mxu.between(1, mxu.config.taps if f else mxu.config.rows) for f in kinds]
    await _stream(mxu, [(h, mxu.between(1, 12), f) for h, f in zip(heights, kinds, strict=True)])
