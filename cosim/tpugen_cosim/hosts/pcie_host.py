"""Hosts the PCIe shell on cocotbext-pcie's root complex.

The root complex finds the shell as an operating system would.
"""

import random
from collections import deque
from typing import Any

from cocotb.task import resume
from cocotb.triggers import First, Timer
from cocotbext.axi import PeripheralRegion
from cocotbext.pcie.core import RootComplex

from tpugen.runtime.device import WAIT_CYCLES
from tpugen.spec import registers
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen_cosim.benches.block import CYCLE_NS
from tpugen_cosim.hosts.bus_host import BusHost
from tpugen_cosim.hosts.hard_block import HardBlock
from tpugen_cosim.hosts.litepcie_phy import LitePciePhy
from tpugen_cosim.hosts.memory import LATENCY
from tpugen_cosim.hosts.tlp_rules import Header
from tpugen_cosim.hosts.ultrascale_block import UltraScaleBlock

LOW_MEMORY = range(0x9000_0000, 0xC000_0000)  # between the model's MSI address and its BARs
_HIGH_MEMORY = range(1 << 32, 1 << 48)
_SIZES = (128, 256, 512)
_BLOCKS: dict[str, Any] = {"": HardBlock, "litepcie": LitePciePhy, "ultrascale": UltraScaleBlock}


class PcieHost(BusHost):
    """Hosts the PCIe shell. `replies` has the shell's latest completions.

    At first, payloads are limited to 256 bytes and read requests to 512.
    """

    read_timeout = WAIT_CYCLES // 2  # so that it comes before the driver's own

    def __init__(self, dut: Any, config: Config, adapter: str = "") -> None:
        self._adapter = adapter
        super().__init__(dut, config)

    def set_timing(
        self,
        *,
        latency: int = LATENCY,
        stall_percent: int = 0,
        seed: int = 0,
        reorder: bool = False,
    ) -> None:
        """Sets the memories' latency, and how often each channel stalls.

        `reorder` splits completions at every 64 bytes, and shuffles those of different reads.
        """
        super().set_timing(latency=latency, stall_percent=stall_percent, seed=seed)
        self.root.split_on_all_rcb = reorder
        self.block.completions.shuffle = random.Random(seed) if reorder else None

    def set_limits(self, *, max_payload: int = 256, max_read_request: int = 512) -> None:
        if not {max_payload, max_read_request} <= set(_SIZES):
            raise InputError(f"max_payload and max_read_request must each be one of {_SIZES}")
        self.root.max_payload_size = _SIZES.index(max_payload)
        resume(self.card.set_mps)(_SIZES.index(max_payload))
        resume(self.card.set_readrq)(_SIZES.index(max_read_request))

    def reserve(self, window_bytes: int, weight_bytes: int) -> int:
        self.write_register(registers.READ_TIMEOUT.offset, self.read_timeout)
        return super().reserve(window_bytes, weight_bytes)

    def is_waiting(self, channel: str) -> bool:
        return self.block.is_waiting(channel)

    async def _power_up(self) -> None:
        self.root = RootComplex()
        self.block = _BLOCKS[self._adapter](self.dut, lambda: self.timing, self.counts)
        self.replies: deque[bytes] = deque(maxlen=100)
        self.block.on_sent = self._note
        self.root.max_payload_size = _SIZES.index(256)
        self.root.make_port().connect(self.block)
        for span in (LOW_MEMORY, _HIGH_MEMORY):
            region = PeripheralRegion(self.memory, span.stop)
            self.root.mem_address_space.register_region(region, span.start, len(span), offset=None)
        await self._reset()
        await self.root.enumerate()
        self.card = self.root.find_device(self.block.function.pcie_id)
        await self.card.enable_device()
        await self.card.set_master()
        self.root.msi_alloc_vectors(0x1A2)  # for other cards, so that our message is not zero
        await self.card.alloc_irq_vectors(1, 1)
        self.message: Any = self.card.msi_vectors[0].event

    def _note(self, header: Header, tlp: bytes) -> None:
        if header.is_completion:
            self.replies.append(tlp)
        else:
            self.note_burst(header.address, header.size, is_write=header.is_posted)

    async def _reset(self) -> None:
        await self.block.reset()

    async def _read_register(self, offset: int) -> int:
        return await self.card.bar_window[0].read_dword(offset)

    async def _write_register(self, offset: int, value: int) -> None:
        await self.card.bar_window[0].write_dword(offset, value)

    async def _wait(self, cycles: int) -> bool:
        """Waits up to `cycles` for an interrupt, and returns whether one came.

        A message may be an old one, so this reads the events, as an interrupt handler does.
        """
        deadline = self.block.now + cycles
        while self.block.now < deadline:
            await First(self.message.wait(), Timer((deadline - self.block.now) * CYCLE_NS, "ns"))
            if self.message.is_set():
                self.message.clear()
                self.window_at_interrupt = bytes(self.host.content)
                events = await self._read_register(registers.EVENTS.offset)
                if events & await self._read_register(registers.EVENT_ENABLE.offset):
                    return True
        return False
