"""Tests the weight FIFO."""

from collections import deque
from typing import Any

from tpugen.spec.config import Config
from tpugen_cosim.benches.block import Block, bench
from tpugen_hdl import WeightFifo

_LATENCY = 5


def design(config: Config) -> WeightFifo:
    return WeightFifo(config.cols, config.weight_fifo_rows, _LATENCY)


@bench(cycles=500_000)
async def keeps_order_from_full_to_empty(dut: Any) -> None:
    fifo = await Block(dut, design).reset()
    depth = room = fifo.config.weight_fifo_rows
    stored: deque[bytes] = deque()
    due = {}
    for push_rate, pop_rate in ((1, 0), (1, 1), (0.5, 0.5), (0, 1), (0.3, 1), (1, 1), (0, 1)):
        for _ in range(depth + 50):
            row, pushes = fifo.random.bytes(fifo.config.cols), room > 0 and fifo.chance(push_rate)
            await fifo.cycle(push_valid=pushes, push_payload=row)
            assert fifo["rows_available"] == bool(stored)
            pops = bool(stored) and fifo.chance(pop_rate)
            await fifo.drive(rows_pop=pops)
            if pops:
                due[fifo.now + _LATENCY] = stored.popleft()
            if fifo.now in due:
                assert fifo.bytes("rows_data") == due.pop(fifo.now)
            stored.extend([row] * pushes)
            room += fifo["freed"] - pushes
    assert room == depth and not due
