"""The `rtl` device: the generated Verilog under Verilator, in a child process."""

import enum

from tpugen.runtime.device import WAIT_CYCLES, Memory
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike
from tpugen.spec.isa import WORD_BYTES
from tpugen_cosim.child import Child
from tpugen_cosim.hosts.memory import LATENCY
from tpugen_cosim.native import CORE_HARNESS, simulator
from tpugen_cosim.sources import core_verilog

_WINDOW_ADDRESS = 0x12_3456_7000  # above 4 GiB, so that every run uses both address registers


class _Command(enum.IntEnum):
    """As in harness.cpp."""

    RESET = 0
    SET_TIMING = 1
    RESERVE = 2
    READ_REGISTER = 3
    WRITE_REGISTER = 4
    READ_MEMORY = 5
    WRITE_MEMORY = 6
    WAIT = 7


class RtlDevice:
    """`trace` names an FST file that gets every signal until the device is closed."""

    def __init__(self, config: Config | None, *, trace: PathLike | None = None) -> None:
        config = config or Config()
        flags, arguments = (["--trace-fst"], [trace]) if trace else ([], [])
        program = simulator(config.array, [core_verilog(config)], CORE_HARNESS, *flags)
        self._child = Child(program, config.cols, *arguments)
        self.set_timing()
        self.reset()

    def set_timing(self, *, latency: int = LATENCY, stall_percent: int = 0, seed: int = 0) -> None:
        """Make both memories slower, or stall each of their channels at random."""
        if latency < 1 or not 0 <= stall_percent <= 100 or seed < 0:
            raise InputError(
                "latency must be 1 or more, stall_percent 0 to 100, and seed 0 or more"
            )
        self._ask(_Command.SET_TIMING, latency, stall_percent, seed)

    def reset(self) -> None:
        self._ask(_Command.RESET)

    def read_registers(self, offset: int, count: int) -> list[int]:
        return [self._ask(_Command.READ_REGISTER, offset + 4 * n) for n in range(count)]

    def write_register(self, offset: int, value: int) -> None:
        self._ask(_Command.WRITE_REGISTER, offset, value)

    def reserve(self, window_bytes: int, weight_bytes: int) -> int:
        whole_words = window_bytes + -window_bytes % WORD_BYTES
        self._ask(_Command.RESERVE, Memory.HOST, _WINDOW_ADDRESS, whole_words)
        self._ask(_Command.RESERVE, Memory.WEIGHTS, 0, weight_bytes)
        return _WINDOW_ADDRESS

    def read_memory(self, memory: Memory, offset: int, size: int) -> bytes:
        self._ask(_Command.READ_MEMORY, memory, offset, size)
        return self._child.receive(size)

    def write_memory(self, memory: Memory, offset: int, data: bytes) -> None:
        self._ask(_Command.WRITE_MEMORY, memory, offset, len(data), data)

    def wait_for_interrupt(self) -> bool:
        return bool(self._ask(_Command.WAIT, WAIT_CYCLES))

    def close(self) -> None:
        self._child.close()

    def _ask(self, command: _Command, a: int = 0, b: int = 0, c: int = 0, data: bytes = b"") -> int:
        return self._child.ask(command, a, b, c, data=data)
