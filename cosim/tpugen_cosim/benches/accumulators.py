"""Tests the accumulators."""

from typing import Any

import numpy as np

from tpugen.spec.config import Config
from tpugen_cosim.benches.block import Block, bench
from tpugen_hdl import Accumulators

_SUM_BITS = 24
_Update = tuple[int, str] | None  # a row and what to do with it, or an idle cycle


def design(config: Config) -> Accumulators:
    return Accumulators(config.chunk_rows, config.cols, _SUM_BITS)


async def _fill(block: Block, updates: list[_Update]) -> dict[int, Any]:
    """Fills one chunk with those updates, and returns the rows that numpy computes for it."""
    rows: dict[int, Any] = {}
    late = {}
    for cycle, update in enumerate([*updates, *[None] * Accumulators.SUMS_DELAY]):
        row, kind = update or (0, "")
        flags = {"overwrite": kind == "overwrite", "maximum": kind == "maximum"}
        sums = block.random.integers(-(1 << 23), 1 << 23, block.config.cols, np.int32)
        late[cycle + Accumulators.SUMS_DELAY] = sums.tolist()
        await block.cycle(
            fill_update_valid=bool(update),
            fill_update_payload={"row": row, "closes_chunk": cycle == len(updates) - 1} | flags,
            fill_sums=late.get(cycle, 0),
        )
        if kind == "overwrite":
            rows[row] = sums
        elif kind:
            rows[row] = np.maximum(rows[row], sums) if kind == "maximum" else rows[row] + sums
    return rows


async def _drain(block: Block, rows: dict[int, Any]) -> None:
    while not block["drain_filled"]:
        await block.cycle()
    order = list(rows)
    for cycle in range(len(order) + Accumulators.READ_LATENCY):
        row = order[min(cycle, len(order) - 1)]
        await block.cycle(
            drain_row=row, drain_release=cycle == len(order) - 1, drain_notice=not cycle
        )
        assert block["fill_bank_freed"] == (cycle == 1)
        if cycle >= Accumulators.READ_LATENCY:
            wanted = rows[order[cycle - Accumulators.READ_LATENCY]]
            assert np.frombuffer(block.bytes("drain_sums"), "<i4").tolist() == wanted.tolist()


@bench(cycles=5000)
async def adds_to_one_row_at_every_distance(dut: Any) -> None:
    block = await Block(dut, design).reset()
    last = block.config.chunk_rows - 1
    for distance in range(1, 9):
        for between in (None, (0, "overwrite")):
            gap: list[_Update] = [between] * (distance - 1)
            updates = [(last, "overwrite"), *gap, (last, "add"), *gap, (last, "add")]
            await _drain(block, await _fill(block, updates))


@bench(cycles=20_000)
async def fills_both_banks_in_any_order(dut: Any) -> None:
    block = await Block(dut, design).reset()

    def chunk() -> list[_Update]:
        rows = [block.between(0, block.config.chunk_rows - 1) for _ in range(block.between(1, 5))]
        kinds = ["add", "add", "add", "maximum", "overwrite"]
        later = [
            (int(block.random.choice(rows)), str(block.random.choice(kinds))) for _ in range(30)
        ]
        gapped = [None if block.chance(0.2) else update for update in later]
        return [*((row, "overwrite") for row in rows), *gapped, (rows[0], "add")]

    older = await _fill(block, chunk())
    for _ in range(60):
        newer = await _fill(block, chunk())
        await _drain(block, older)
        older = newer
