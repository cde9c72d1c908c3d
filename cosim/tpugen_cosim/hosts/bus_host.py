"""Holds what the hosts of the bus shells share."""

import abc
import logging
import warnings
from collections import Counter
from typing import Any

from cocotb.clock import Clock
from cocotb.task import resume
from cocotb.triggers import First, RisingEdge, Timer

from tpugen.compiler.image.entries import gathered, spread
from tpugen.runtime.device import WAIT_CYCLES, Memory
from tpugen.spec import registers
from tpugen.spec.config import Config
from tpugen_cosim.benches.block import CYCLE_NS
from tpugen_cosim.hosts.memory import LATENCY, BusMemory, Store, Timing

RESET_CYCLES = 16


def start_clock(pin: Any) -> None:
    Clock(pin, CYCLE_NS, "ns", impl="gpi").start(start_high=False)


class BusHost(abc.ABC):
    """Holds the memories and the timing of a bus shell's host.

    `counts` has the transfers on each channel since `reserve`.
    """

    def __init__(self, dut: Any, config: Config) -> None:
        warnings.filterwarnings("ignore", module="cocotbext|cocotb_bus")  # written for cocotb 1
        for name in ("cocotb.pcie", f"cocotb.{dut._name}"):
            logging.getLogger(name).setLevel(logging.ERROR)
        self.dut, self.timing, self.wait_cycles = dut, Timing(), WAIT_CYCLES
        self.host, self.weights = Store(base=0x12_3456_7000), Store(base=0xBA98_FFFF_F000)
        self._port_bytes = config.host_port_bytes
        word_bytes = max(config.bus_bits // 8, self._port_bytes)
        self.memory = BusMemory(
            self.host, self.weights, writes_weights=bool(config.sparse), word_bytes=word_bytes
        )
        self.counts: Counter[str] = Counter()
        self.window_at_interrupt = b""
        self._cols, self._pitch = config.cols, config.weight_pitch
        resume(self._power_up)()

    def set_timing(self, *, latency: int = LATENCY, stall_percent: int = 0, seed: int = 0) -> None:
        self.timing = Timing.at_random(latency, stall_percent, seed)

    def reset(self) -> None:
        resume(self._reset)()

    def read_registers(self, offset: int, count: int) -> list[int]:
        values = [resume(self._read_register)(offset + 4 * n) for n in range(count)]
        assert not self.memory.strays, f"the RTL left its memory: {self.memory.strays}"
        return values

    def write_register(self, offset: int, value: int) -> None:
        resume(self._write_register)(offset, int(value))

    def reserve(self, window_bytes: int, weight_bytes: int) -> int:
        self.host.renew(window_bytes)
        self.weights.renew(weight_bytes // self._cols * self._pitch)
        self.counts.clear()
        high, low = divmod(self.weights.base, 1 << 32)
        self.write_register(registers.WEIGHTS_LOW.offset, low)
        self.write_register(registers.WEIGHTS_HIGH.offset, high)
        return self.host.base

    def read_memory(self, memory: Memory, offset: int, size: int) -> bytes:
        if memory == Memory.HOST:
            return bytes(self.host.content[offset : offset + size])
        return gathered(bytes(self.weights.content), self._cols, self._pitch)[offset:][:size]

    def write_memory(self, memory: Memory, offset: int, data: bytes) -> None:
        if memory == Memory.WEIGHTS:
            offset, data = offset // self._cols * self._pitch, spread(data, self._cols, self._pitch)
        (self.host, self.weights)[memory].content[offset : offset + len(data)] = data

    def wait_for_interrupt(self, cycles: int | None = None) -> bool:
        return resume(self._wait)(cycles or self.wait_cycles)

    def close(self) -> None:
        self.host.renew(0)
        self.weights.renew(0)

    def note_burst(self, address: int, size: int, *, is_write: bool) -> None:
        """Records a burst if it lies in the window, counted in beats of the core's own port."""
        if 0 <= (offset := address - self.host.base) < len(self.host.content):
            bursts = self.host.writes if is_write else self.host.reads
            bursts.append((offset, -(-size // self._port_bytes)))

    async def _wait_for_pin(self, clock: Any, cycles: int) -> bool:
        await RisingEdge(clock)
        if not self.dut.irq.value:
            await First(RisingEdge(self.dut.irq), Timer(cycles * CYCLE_NS, "ns"))
        self.window_at_interrupt = bytes(self.host.content)
        return bool(self.dut.irq.value)

    @abc.abstractmethod
    async def _power_up(self) -> None: ...

    @abc.abstractmethod
    async def _reset(self) -> None: ...

    @abc.abstractmethod
    async def _read_register(self, offset: int) -> int: ...

    @abc.abstractmethod
    async def _write_register(self, offset: int, value: int) -> None: ...

    @abc.abstractmethod
    async def _wait(self, cycles: int) -> bool: ...
