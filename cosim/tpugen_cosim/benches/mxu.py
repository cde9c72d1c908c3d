"""Tests the systolic array in its dense and depthwise modes."""

from typing import Any

import numpy as np

from tpugen.spec import windows
from tpugen.spec.config import Config
from tpugen_cosim.benches.block import Block, bench
from tpugen_hdl import Mxu


def design(config: Config) -> Mxu:
    step, lends = config.sum_latency, config.lends_multipliers
    return Mxu(config.rows, config.cols, taps=config.taps, sum_latency=step, lends=lends)


async def _stream(mxu: Block, passes: list[tuple[int, int, bool]]) -> None:
    """Streams the passes through the array, with no wait between them, and checks their sums.

    Each pass is given as its tile's rows, its count of vectors, and whether it is depthwise.
    """
    rows, cols = mxu.config.rows, mxu.config.cols
    width, older = max(rows, cols), windows.segments(mxu.config.taps) - 1
    tiles = [np.reshape(mxu.int8s(height * cols), (height, cols)) for height, _, _ in passes]
    tiles[0][:] = -128
    cycles: list[dict[str, Any]] = []
    expected = {}

    def at(cycle: int) -> dict[str, Any]:
        while len(cycles) <= cycle:
            quiet = dict.fromkeys(("dense", "tap", "blank", "swap", "load"), 0)
            cycles.append({"x": mxu.int8s(width), "pad": mxu.int8s(1)[0]} | quiet)
            cycles[-1] |= {"lines": [mxu.int8s(cols) for _ in range(older)]} if older else {}
            cycles[-1] |= {"idle": 1} if mxu.config.lends_multipliers else {}
        return cycles[cycle]

    def operands(cycle: int, row: int) -> list[int]:
        """Returns the input that one depthwise tap multiplies in each column."""
        if at(cycle)["blank"] >> row & 1:
            return [at(cycle)["pad"]] * cols
        segment, later = min(row // windows.SEGMENT_ROWS, older), at(cycle + row)
        return later["lines"][segment - 1] if segment else later["x"][:cols]

    last_swap = free = 0
    for tile, (height, vectors, filters) in zip(tiles, passes, strict=True):
        for row, weights in enumerate(tile):
            at(last_swap + row).update(load=1 << row, weights=weights.tolist())
        last_swap = max(last_swap + height, free)
        free = last_swap + vectors + (height - 1 if filters else 0)
        at(last_swap)["swap"] = 1
        if tile is tiles[0]:
            at(last_swap)["x"] = [-128] * width
        for cycle in range(last_swap, last_swap + vectors):
            at(cycle).update({"idle": 0} if mxu.config.lends_multipliers else {})
            if filters:
                blank = mxu.between(0, (1 << height) - 1) * mxu.chance(0.3)
                at(cycle).update(tap=(1 << height) - 1 - blank, blank=blank)
                sums = np.sum(tile * [operands(cycle, r) for r in range(height)], axis=0)
            else:
                at(cycle)["dense"] = (1 << height) - 1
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
    vectors = [mxu.between(1, 12 if h <= mxu.config.rows else mxu.config.rows) for h in heights]
    await _stream(mxu, list(zip(heights, vectors, kinds, strict=True)))
