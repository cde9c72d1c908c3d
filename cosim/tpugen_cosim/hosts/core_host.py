"""Puts memories and a register master on the ports of the bare core."""

from cocotb.task import resume

from tpugen.runtime.device import WAIT_CYCLES, Memory
from tpugen_cosim.benches.block import Block
from tpugen_cosim.hosts.core_ports import Reader, Writer
from tpugen_cosim.hosts.memory import Store, Timing


class CoreHost:
    """Hosts the bare core, whose clock runs only during a call."""

    def __init__(self, core: Block) -> None:
        self.core, self.timing, cols = core, Timing(), core.config.cols
        self.host, self.weights = Store(base=0xFEDC_BA98_FFFF_F000), Store()
        self.host_read = Reader(core, "host_read", self.host, core.config.host_port_bytes, step=1)
        self.host_write = Writer(core, "host_write", self.host, core.config.host_port_bytes, step=1)
        self._ports: list[Reader | Writer] = [self.host_read, self.host_write]
        if "weight_read" in core.design.signature.members:
            self._ports.insert(1, Reader(core, "weight_read", self.weights, cols, step=cols))
        if "weight_write" in core.design.signature.members:
            self._ports.append(Writer(core, "weight_write", self.weights, cols, step=cols))
        self.wait_cycles, self.window_at_interrupt = WAIT_CYCLES, b""
        self.reset()

    @property
    def counts(self) -> dict[str, int]:
        return {name: count for port in self._ports for name, count in port.counts.items()}

    def is_waiting(self, channel: str) -> bool:
        return channel.endswith("_answer") or bool(self.core[f"{channel}_valid"])

    def reset(self) -> None:
        resume(self.core.reset)()
        for port in self._ports:
            port.clear()

    def read_registers(self, offset: int, count: int) -> list[int]:
        values = []
        for number in range(count):
            resume(self._cycle)(registers_address=offset + 4 * number)
            resume(self._cycle)()
            values.append(self.core["registers_read_data"])
        return values

    def write_register(self, offset: int, value: int) -> None:
        resume(self._cycle)(registers_address=offset, registers_write=1, registers_write_data=value)
        resume(self._cycle)(registers_write=0)

    def reserve(self, window_bytes: int, weight_bytes: int) -> int:
        self.host.renew(window_bytes + -window_bytes % self.core.config.host_port_bytes)
        self.weights.renew(weight_bytes)
        for port in self._ports:
            port.clear()
        return self.host.base

    def read_memory(self, memory: Memory, offset: int, size: int) -> bytes:
        return bytes((self.host, self.weights)[memory].content[offset : offset + size])

    def write_memory(self, memory: Memory, offset: int, data: bytes) -> None:
        (self.host, self.weights)[memory].content[offset : offset + len(data)] = data

    def wait_for_interrupt(self, cycles: int | None = None) -> bool:
        return resume(self._wait)(cycles or self.wait_cycles)

    def close(self) -> None:
        self.reserve(0, 0)

    async def _wait(self, cycles: int) -> bool:
        for _ in range(cycles):
            if self.core["irq"]:
                self.window_at_interrupt = bytes(self.host.content)
                return True
            await self._cycle()
        return False

    async def _cycle(self, **inputs: object) -> None:
        for port in self._ports:
            inputs |= port.inputs(self.timing)
        await self.core.cycle(**inputs)
        for port in self._ports:
            port.observe()
        if self.core["irq"]:
            under_way = self.host_write.beat or any(port.owed for port in self._ports)
            assert not under_way, "the run ended with a transfer under way"
