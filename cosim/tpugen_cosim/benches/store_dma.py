"""Tests the DMA from the buffer to the host."""

from typing import Any

import cocotb

from tpugen.spec import isa, latencies
from tpugen.spec.config import Config
from tpugen.spec.registers import PAGE_BYTES
from tpugen_cosim.benches.block import Block, bench
from tpugen_cosim.benches.transfers import WINDOW_BYTES, Transfers
from tpugen_hdl.host.dma import StoreDma
from tpugen_hdl.memory.buffer import address_bits


def design(config: Config) -> StoreDma:
    return StoreDma(config)


@bench(cycles=100_000)
@cocotb.parametrize(pace=[1.0, 0.3])
async def writes_each_byte_once_and_in_order(dut: Any, pace: float) -> None:
    dma = await Block(dut, design).reset(window_bytes=WINDOW_BYTES, control_alone=1)
    width = dma.config.host_port_bytes
    transfers = Transfers(dma, isa.WriteHost)
    buffer = dma.random.bytes(1 << address_bits(dma.config.buffer_bytes))
    buffer += buffer[:width]  # addresses wrap
    reads: dict[int, bytes] = {}
    written: list[tuple[int, int]] = []
    answered = beat_number = 0
    while transfers:
        answered = len(written) if dma.chance(0.2) else answered
        await dma.cycle(
            **transfers.inputs(),
            buffer_address_ready=dma.chance(0.7),
            buffer_data_valid=dma.now + 1 in reads,
            buffer_data_payload=reads.get(dma.now + 1, 0),
            host_beat_ready=dma.chance(pace),
            host_settled=answered == len(written),
        )
        transfers.observe(answered)
        if dma.fires("buffer_address"):
            address = dma["buffer_address_payload"]
            reads[dma.now + latencies.granted_read(dma.config.buffer_latency)] = buffer[
                address : address + width
            ]
        if dma.fires("host_beat"):
            beat = dma["host_beat_payload"]
            start = beat.offset + beat_number * width
            assert start // PAGE_BYTES == beat.offset // PAGE_BYTES
            lanes = [n for n in range(width) if beat.strobe >> n & 1]
            written += [(start + n, beat.data >> 8 * n & 255) for n in lanes]
            beat_number = (beat_number + 1) % (beat.final_beat + 1)
    assert written == [(target, buffer[address]) for target, address in transfers.moves]
