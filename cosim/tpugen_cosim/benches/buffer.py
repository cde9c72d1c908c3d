"""Tests the unified buffer."""

from typing import Any

from tpugen.spec.config import Config
from tpugen_cosim.benches.block import Block, bench
from tpugen_hdl import UnifiedBuffer


def design(config: Config) -> UnifiedBuffer:
    width = max(config.rows, config.cols)
    return UnifiedBuffer(
        config.buffer_bytes, config.banks, matrix_width=width, latency=config.buffer_latency
    )


@bench(cycles=10_000)
async def reads_and_writes_at_any_alignment(dut: Any) -> None:
    buffer = await Block(dut, design).reset()
    size, banks = buffer.config.buffer_bytes, buffer.config.banks
    # Patches at both ends, and across each address bit's carry.
    centres = [2 * banks, size - 2 * banks, *(1 << n for n in range(size.bit_length()))]
    centres = [centre for centre in centres if 2 * banks <= centre <= size - 2 * banks]
    known: dict[int, int] = {}
    due: dict[tuple[int, str], list[int | None]] = {}
    checked = 0
    for _ in range(4000):
        centre = buffer.random.choice(centres)
        matrix, shared = (int(centre) + buffer.between(-2 * banks, banks) for _ in range(2))
        data = buffer.random.bytes(banks)
        mask = int.from_bytes(buffer.random.bytes(banks // 8)) * buffer.chance(0.5)
        access = {"address": shared, "mask": mask, "data": int.from_bytes(data, "little")}
        await buffer.cycle(matrix_address=matrix, access=access)

        written = {shared + n: byte for n, byte in enumerate(data) if mask >> n & 1}
        for port, first in (("matrix_data", matrix), ("data", shared)):
            span = range(first, first + banks)
            values = [None if address in written else known.get(address) for address in span]
            due[buffer.now + buffer.config.buffer_latency, port] = values
            for byte, wanted in zip(
                buffer.bytes(port), due.pop((buffer.now, port), []), strict=False
            ):
                assert wanted in (None, byte)
                checked += wanted is not None
        known |= written
    assert checked > 4000
