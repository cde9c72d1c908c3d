"""Provides the `rtl` device: the generated Verilog under Verilator, in a child process."""

import contextlib
import enum
import itertools
from collections.abc import Iterator

import numpy as np

from tpugen.runtime.device import WAIT_CYCLES, Memory
from tpugen.spec import registers
from tpugen.spec.activity import Activity
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike, require_outputs
from tpugen_cosim.child import Child
from tpugen_cosim.native import CORE_HARNESS, simulator
from tpugen_cosim.probe import read_probe
from tpugen_cosim.sources import AS_GENERATED, Variant, simulated_verilog


class Request(enum.IntEnum):
    """Numbers the requests to the simulator, as harness.cpp does."""

    RESET = 0
    SET_STALLS = 1
    SET_LATENCY = 2
    SET_PACE = 3
    RESERVE = 4
    READ_REGISTER = 5
    WRITE_REGISTER = 6
    READ_MEMORY = 7
    WRITE_MEMORY = 8
    WAIT = 9
    WATCH = 10
    READ_PROBE = 11
    READ_CLOCK = 12
    COUNT_STRAYS = 13
    PREPARE_WRITE = 14
    IDLE = 15
    UNPLUG = 16
    PLUG = 17
    CUT = 18
    SET_NOISE = 19
    SET_PATHS = 20
    JOIN = 21
    FAIL = 22
    GROW = 23
    WAIT_FOR_ANY = 24


def launch(
    config: Config, chips: int = 1, variant: Variant = AS_GENERATED, trace: PathLike | None = None
) -> Child:
    require_outputs([trace])
    verilog = variant.verilog or simulated_verilog(config)
    flags = [*variant.flags, *["--trace-fst"] * bool(trace)]
    program = simulator(variant.name or config.array, [verilog], CORE_HARNESS, *flags)
    return Child(program, chips, config.cols, config.link_bytes, trace or "", *variant.arguments)


class RtlDevice:
    """Runs programs on the generated Verilog, in the native simulator.

    `trace` names an FST file that gets every signal until the device is closed. With `watch`,
    `activity()` says when each unit worked in the last run.
    """

    _window_address = 0x12_3456_7000  # above 4 GiB, so that every run uses both address registers
    _first_weight = 0  # in bytes
    _variant = AS_GENERATED
    _number = 0  # among the child's chips

    def __init__(
        self, config: Config | None, *, trace: PathLike | None = None, watch: bool = False
    ) -> None:
        self._config = config = config or Config()
        self._watch, self._started_at, self._is_plain = watch, 0, not (watch or trace)
        self._child = self._launch(trace)
        for memory, pace in zip(Memory, (config.host_pace, config.weight_pace), strict=True):
            self._ask(Request.SET_PACE, memory, int(pace * config.ticks), config.ticks)
        self._ask(Request.SET_PATHS, config.shared_port, config.bursts_in_flight)
        self.set_timing()
        self.reset()

    def set_timing(
        self, *, latency: int | None = None, stall_percent: int = 0, seed: int = 0
    ) -> None:
        """Replaces the latency of both memories, or stalls each of their channels at random."""
        if (latency is not None and latency < 1) or not 0 <= stall_percent <= 100 or seed < 0:
            raise InputError(
                "latency must be 1 or more, stall_percent 0 to 100, and seed 0 or more"
            )
        self._has_own_timing = latency is None and not stall_percent
        self._ask(Request.SET_STALLS, stall_percent, seed)
        self._ask(Request.SET_LATENCY, Memory.HOST, latency or self._config.host_latency)
        self._ask(Request.SET_LATENCY, Memory.WEIGHTS, latency or self._config.weight_latency)

    @contextlib.contextmanager
    def twins(self, most: int) -> Iterator[list["RtlDevice"]]:
        """Gives up to `most` more devices like this one, one for each spare processor.

        A device that is watched or traced, or whose timing was changed, must see every run, and so
        gets no twins.
        """
        import loky  # slow to load

        is_plain = self._is_plain and self._has_own_timing and type(self) is RtlDevice
        with contextlib.ExitStack() as stack:
            twins = []
            for _ in range(min(most, loky.cpu_count() - 1) * is_plain):
                twins.append(RtlDevice(self._config))
                stack.callback(twins[-1]._child.kill)
            yield twins

    def activity(self) -> Activity:
        data = self._child.receive(self._ask(Request.READ_PROBE))
        changes = np.frombuffer(data, np.int64).reshape(-1, 2)
        return read_probe(self._config, changes[:, 0] - self._started_at, changes[:, 1])

    def reset(self) -> None:
        self._ask(Request.RESET)

    def read_registers(self, offset: int, count: int) -> list[int]:
        reads = [(Request.READ_REGISTER, self._number, offset + 4 * n, 0, 0) for n in range(count)]
        self._child.send(*itertools.chain(*reads))
        return [self._child.word() for _ in reads]

    def write_register(self, offset: int, value: int) -> None:
        if self._watch and offset == registers.COMMAND.offset and value & registers.Command.START:
            self._started_at = self._ask(Request.WATCH) + 1
        self._ask(Request.WRITE_REGISTER, offset, value)

    def reserve(self, window_bytes: int, weight_bytes: int) -> int:
        whole_words = window_bytes + -window_bytes % self._config.host_port_bytes
        self._ask(Request.RESERVE, Memory.HOST, self._window_address, whole_words)
        self._ask(Request.RESERVE, Memory.WEIGHTS, self._first_weight, weight_bytes)
        return self._window_address

    def read_memory(self, memory: Memory, offset: int, size: int) -> bytes:
        self._ask(Request.READ_MEMORY, memory, offset, size)
        return self._child.receive(size)

    def write_memory(self, memory: Memory, offset: int, data: bytes) -> None:
        self._ask(Request.WRITE_MEMORY, memory, offset, len(data), data)

    def wait_for_interrupt(self) -> bool:
        return bool(self._ask(Request.WAIT, WAIT_CYCLES))

    def close(self) -> None:
        self._child.close()

    def _launch(self, trace: PathLike | None) -> Child:
        return launch(self._config, 1, self._variant, trace)

    def _ask(self, command: Request, a: int = 0, b: int = 0, c: int = 0, data: bytes = b"") -> int:
        return self._child.ask(command, self._number, a, b, c, data=data)
