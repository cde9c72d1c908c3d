"""The `rtl` device: the generated Verilog under Verilator, in a child process."""

import contextlib
import enum
import struct
import subprocess

from tpugen.runtime.device import WAIT_CYCLES, Memory
from tpugen.spec.config import Config
from tpugen.spec.errors import DeviceError, InputError
from tpugen.spec.files import PathLike
from tpugen.spec.isa import WORD_BYTES
from tpugen_cosim.native import simulator

LATENCY = 32  # of both memories, by the counting rule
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

    def __init__(self, config: Config, *, trace: PathLike | None = None) -> None:
        command = [str(simulator(config, trace=trace is not None)), str(config.cols)]
        self._process = subprocess.Popen(
            [*command, str(trace)] if trace else command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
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
        return self._receive(size)

    def write_memory(self, memory: Memory, offset: int, data: bytes) -> None:
        self._ask(_Command.WRITE_MEMORY, memory, offset, len(data), data)

    def wait_for_interrupt(self) -> bool:
        return bool(self._ask(_Command.WAIT, WAIT_CYCLES))

    def close(self) -> None:
        if self._process.stdout and not self._process.stdout.closed:
            self._process.communicate()

    def _ask(self, command: _Command, a: int = 0, b: int = 0, c: int = 0, data: bytes = b"") -> int:
        if self._process.stdin is None or self._process.stdin.closed:
            raise DeviceError("the rtl device is closed")
        with contextlib.suppress(BrokenPipeError):  # the missing answer is reported below
            self._process.stdin.write(struct.pack("=4Q", command, a, b, c) + data)
            self._process.stdin.flush()
        return struct.unpack("=Q", self._receive(8))[0]

    def _receive(self, size: int) -> bytes:
        try:
            data = self._process.stdout.read(size) if self._process.stdout else b""
        except KeyboardInterrupt:  # a late answer would be taken for the next request's
            self._process.kill()
            self.close()
            raise
        if len(data) < size:
            raise DeviceError(f"the simulator ended with status {self._process.wait()}")
        return data
