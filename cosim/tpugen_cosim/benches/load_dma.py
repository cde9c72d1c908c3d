"""Tests the DMA from the host to the buffer."""

from collections import deque
from typing import Any

import cocotb

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.registers import PAGE_BYTES
from tpugen_cosim.benches.block import Block, bench
from tpugen_cosim.benches.transfers import WINDOW_BYTES, Transfers
from tpugen_hdl.host.dma import LoadDma
from tpugen_hdl.memory.buffer import address_bits


def design(config: Config) -> LoadDma:
    return LoadDma(config)


@bench(cycles=100_000)
@cocotb.parametrize(pace=[1.0, 0.3])
async def writes_each_byte_once_and_in_order(dut: Any, pace: float) -> None:
    dma = await Block(dut, design).reset(window_bytes=WINDOW_BYTES, control_alone=1)
    width = dma.config.host_port_bytes
    transfers, host = Transfers(dma, isa.ReadHost), dma.random.bytes(WINDOW_BYTES)
    space = 1 << address_bits(dma.config.buffer_bytes)
    owed: deque[int] = deque()
    written: list[tuple[int, int]] = []
    while transfers:
        answers = bool(owed) and dma.chance(0.8)
        word = host[owed.popleft() :][:width] if answers else b""
        await dma.cycle(
            **transfers.inputs(),
            host_request_ready=dma.chance(0.7),
            host_beat_valid=answers,
            host_beat_payload={"data": int.from_bytes(word, "little")},
            buffer_ready=dma.chance(pace),
        )
        transfers.observe(len(written))
        if dma.fires("host_request"):
            request = dma["host_request_payload"]
            words = [request.offset + n * width for n in range(request.final_beat + 1)]
            assert words[0] // PAGE_BYTES == words[-1] // PAGE_BYTES
            owed += words
        if dma.fires("buffer"):
            write = dma["buffer_payload"]
            lanes = [n for n in range(width) if write.mask >> n & 1]
            written += [((write.address + n) % space, write.data >> 8 * n & 255) for n in lanes]
    assert written == [(address, host[source]) for source, address in transfers.moves]
