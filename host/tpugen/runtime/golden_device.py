"""Defines the `golden` device: the numpy model behind the core's registers. It counts no cycles."""

from collections.abc import Iterator

import numpy as np

from tpugen.golden.machine import Machine
from tpugen.runtime.device import Memory
from tpugen.spec import isa, packets, registers
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause, DeviceFault
from tpugen.spec.registers import Command, Event
from tpugen.spec.topology import Route

_BY_OFFSET = {register.offset: register for register in (*registers.ALL, *registers.LINKS)}


class GoldenDevice:
    def __init__(self, config: Config | None) -> None:
        self._machine = Machine(config or Config())
        self.node, self.memories = self._machine.node, self._machine.memories
        self._first_row, self.has_failed = 0, False
        self.reserve(0, 0)
        self.reset()

    def reset(self) -> None:
        config = self._machine.config
        self._running: Iterator[int] = iter(())
        self._values = dict.fromkeys(registers.ALL, 0)
        self._values |= {registers.ID: registers.MAGIC, registers.ISA_VERSION: isa.VERSION}
        self._values |= {reg: getattr(config, name) for name, reg in registers.CONFIG.items()}

    def read_registers(self, offset: int, count: int) -> list[int]:
        if self.has_failed:
            return [registers.SILENCE] * count
        values = {register.offset: value for register, value in self._values.items()}
        values[registers.FIRST_ROW.offset] = self._first_row
        values[registers.LINKS_ENABLE.offset] = int(self.node.enabled)
        values[registers.LINKS_HEARD.offset] = sum(1 << port for port in self.node.neighbours)
        return [values.get(offset + 4 * n, 0) for n in range(count)]

    def write_register(self, offset: int, value: int) -> None:
        register = _BY_OFFSET[offset]
        index, entry = divmod(value, 1 << registers.TABLE_SHIFT)
        if register == registers.LINKS_ENABLE:
            self.node.enabled = bool(value & register.mask)
        elif register == registers.ROUTE:
            self.node.routes[index] = Route.of_entry(entry)
        elif register == registers.FIRST_ROW:
            self._first_row = value
        elif register == registers.PEER:
            self.node.peers[index] = entry % packets.MAX_CHIPS
        elif register.access == "RW":
            self._values[register] = registers.stored(register, value, self._machine.config)
        elif register == registers.EVENTS:
            self._values[register] &= ~int(value)
        elif register == registers.COMMAND and value & ~registers.WARM == Command.START:
            self.begin(warm=value != Command.START)
            self.advance()
        elif register == registers.COMMAND and value & Command.RESET:
            self.reset()

    def reserve(self, window_bytes: int, weight_bytes: int) -> int:
        self._memories = [np.zeros(size, np.int8) for size in (window_bytes, weight_bytes)]
        return 0

    def grow(self, memory: Memory, size: int) -> None:
        self._memories[memory] = np.pad(
            self._memories[memory], (0, size - len(self._memories[memory]))
        )

    def read_memory(self, memory: Memory, offset: int, size: int) -> bytes:
        return self._memories[memory][offset : offset + size].tobytes()

    def write_memory(self, memory: Memory, offset: int, data: bytes) -> None:
        self._memories[memory][offset : offset + len(data)] = np.frombuffer(data, np.int8)

    def wait_for_interrupt(self) -> bool:
        return bool(self._values[registers.EVENTS] & self._values[registers.EVENT_ENABLE])

    def close(self) -> None:
        self.reserve(0, 0)

    def begin(self, *, warm: bool = False) -> None:
        """Sets a run up as START does, but executes nothing until `advance` is called."""
        values, machine = self._values, self._machine
        window = self._memories[Memory.HOST][values[registers.WINDOW_LOW] :][
            : values[registers.WINDOW_BYTES]
        ]
        weights = self._memories[Memory.WEIGHTS].reshape(-1, machine.config.cols)
        machine.begin(
            window, weights[self._first_row :][: values[registers.WEIGHT_ROWS]], warm=warm
        )
        values[registers.BUSY], values[registers.EVENTS] = 1, 0
        self._running = self._run()

    def advance(self) -> int | None:
        """Runs to the end, or to a RECEIVE that must wait, whose index it then returns."""
        return next(self._running, None)

    def _run(self) -> Iterator[int]:
        values, machine = self._values, self._machine
        size = values[registers.PROGRAM_WORDS] * isa.WORD_BYTES
        offset = values[registers.PROGRAM_OFFSET]
        event, cause, index = Event.DONE, Cause.NONE, 0
        try:
            yield from machine.run(machine.memories.code(offset, size), offset)
        except DeviceFault as fault:
            event, cause, index = Event.FAULT, fault.cause, fault.index
        dispatched, index = (n % (1 << isa.INDEX_BITS) for n in (index or machine.index, index))
        values[registers.EVENTS] = int(event | Event.MARK * machine.marked)
        values[registers.FAULT_CAUSE], values[registers.FAULT_INDEX] = cause, index
        values[registers.BUSY], values[registers.DISPATCHED] = 0, dispatched
        for name, (low, high) in registers.COUNTERS.items():
            values[high], values[low] = divmod(machine.counts[name], 1 << 32)
