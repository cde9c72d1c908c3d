"""Tests the data set-up block, which feeds the array from the buffer and adds padding."""

from typing import Any

from tpugen.spec.config import Config
from tpugen_cosim.benches.block import Block, bench
from tpugen_hdl.matrix.setup import DataSetup
from tpugen_hdl.memory.buffer import address_bits


def design(config: Config) -> DataSetup:
    width = max(config.rows, config.cols)
    return DataSetup(width, address_bits(config.buffer_bytes), config.buffer_latency)


@bench(cycles=10_000)
async def pads_each_byte_outside_the_image(dut: Any) -> None:
    setup = await Block(dut, design).reset()
    config, width = setup.config, setup.design.width
    space = 1 << address_bits(config.buffer_bytes)
    memory = setup.random.bytes(space)
    answers: dict[int, bytes] = {}
    due = {}
    for _ in range(3000):
        height = setup.between(1, 4)
        row_bytes = setup.between(0, min(3 * width, config.buffer_bytes // height))
        address = setup.between(0, config.buffer_bytes - max(height * row_bytes, 1))
        row, pad = setup.between(-1, height), setup.between(0, 255)
        x = setup.between(-space, space) if setup.chance(0.1) else setup.between(-width, row_bytes)
        image = {"address": address, "row_bytes": row_bytes, "pad": pad}
        await setup.cycle(
            image=image | {"last_row": (height - 1) * row_bytes},
            x=x,
            y=row * row_bytes,
            buffer_data=answers.pop(setup.now + 1, 0),
        )
        read = bytes(memory[(setup["buffer_address"] + n) % space] for n in range(width))
        answers[setup.now + config.buffer_latency] = read
        due[setup.now + setup.design.latency] = bytes(
            memory[address + row * row_bytes + n]
            if 0 <= row < height and 0 <= n < row_bytes
            else pad
            for n in range(x, x + width)
        )
        if setup.now in due:
            assert setup.bytes("vector") == due.pop(setup.now)
