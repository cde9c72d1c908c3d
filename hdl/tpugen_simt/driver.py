"""Runs kernels on the RTL, through its registers and the TPU's own simulated host."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import tpugen_simt
from tpugen.runtime.device import WAIT_CYCLES, Closing, Device, Memory
from tpugen.runtime.driver import DeviceTimeout
from tpugen.spec import registers
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike
from tpugen.spec.isa import WORD_BYTES
from tpugen.spec.progress import bar
from tpugen.spec.registers import Command, Event, Register
from tpugen_cosim import sources
from tpugen_cosim.child import Child
from tpugen_cosim.rtl_device import RtlDevice, launch
from tpugen_simt.kernel import Array, Kernel, Launch
from tpugen_simt.rtl.core import generate
from tpugen_simt.spec import COUNTERS, Cause, Counters, SimtConfig, SimtFault

MOST_CYCLES = 20_000_000
_SOURCE = sources.source_digest(tpugen_simt)


def core_verilog(config: SimtConfig) -> Path:
    return sources.cached_verilog(
        f"the {config} SIMT core", lambda: generate(config), config, _SOURCE
    )


def simulated_verilog(config: SimtConfig) -> Path:
    return sources.stored_verilog(sources.without_first_values(core_verilog(config).read_text()))


class SimtDevice(RtlDevice):
    """Puts the SIMT core in the place of a TPU's, whose configuration gives the memory's timing."""

    def __init__(self, config: SimtConfig, beside: Config, trace: PathLike | None = None) -> None:
        self._simt = config
        super().__init__(beside, trace=trace)

    def _launch(self, trace: PathLike | None) -> Child:
        variant = sources.Variant(simulated_verilog(self._simt), name=f"{self._simt} SIMT")
        return launch(self._config, 1, variant, trace)


class Run(NamedTuple):
    arrays: list[Array]  # those among the arguments, as the kernel left them
    counters: Counters


class Simt(Closing):
    """Drives a SIMT core. Its memory has the timing of the host of the TPU that it is `beside`."""

    def __init__(
        self,
        config: SimtConfig | None = None,
        beside: Config | None = None,
        *,
        trace: PathLike | None = None,
    ) -> None:
        # An array that large can have any port.
        beside = beside or Config(rows=64, host_port_bytes=config.port_bytes if config else 8)
        self.config = config or SimtConfig(port_bytes=beside.host_port_bytes)
        if self.config.port_bytes != beside.host_port_bytes:
            raise InputError(
                f"the SIMT core's port has {self.config.port_bytes} bytes, and the TPU's has "
                f"{beside.host_port_bytes}; make them the same"
            )
        self.device = SimtDevice(self.config, beside, trace)

    def run(self, kernel: Kernel, *arguments: Array | int, most_cycles: int = MOST_CYCLES) -> Run:
        """Every thread calls the kernel with those arguments. An array is passed by its address."""
        if (kernel.config.lanes, kernel.config.warps) != (self.config.lanes, self.config.warps):
            raise InputError(
                f"the kernel was compiled for {kernel.config}, and the core is {self.config}"
            )
        job = Launch(kernel, arguments)
        window, counters = execute(self.device, bytes(job.window), job.code_bytes, most_cycles)
        return Run(job.arrays_in(window), counters)

    def close(self) -> None:
        self.device.close()


def start(device: Device, window: bytes, code_bytes: int) -> None:
    address = device.reserve(len(window), 0)
    device.write_memory(Memory.HOST, 0, window)
    settings: Mapping[Register, int] = {
        registers.WINDOW_LOW: address % (1 << 32),
        registers.WINDOW_HIGH: address >> 32,
        registers.WINDOW_BYTES: len(window),
        registers.PROGRAM_OFFSET: 0,
        registers.PROGRAM_WORDS: code_bytes // WORD_BYTES,
        registers.EVENT_ENABLE: Event.DONE | Event.FAULT,
        registers.COMMAND: Command.START,
    }
    for register, value in settings.items():
        device.write_register(register.offset, value)


def execute(
    device: Device, window: bytes, code_bytes: int, most_cycles: int = MOST_CYCLES
) -> tuple[bytes, Counters]:
    """Runs the code at the start of that window, and returns what it makes of the window."""
    start(device, window, code_bytes)
    with bar("Running", total=None) as progress:
        for _ in range(0, most_cycles, WAIT_CYCLES):
            if device.wait_for_interrupt():
                return finish(device, len(window))
            progress.update(WAIT_CYCLES)
    device.reset()
    raise DeviceTimeout(
        f"the kernel had not ended after most_cycles={most_cycles:,}; the core has been reset"
    )


def finish(device: Device, window_bytes: int) -> tuple[bytes, Counters]:
    def read(register: Register) -> int:
        return device.read_registers(register.offset, 1)[0]

    events = read(registers.EVENTS)
    device.write_register(registers.EVENTS.offset, events)
    if not events & Event.DONE:
        raise SimtFault(Cause(read(registers.FAULT_CAUSE)), read(registers.FAULT_INDEX))
    counts = {name: read(low) | read(high) << 32 for name, (low, high) in COUNTERS.items()}
    return device.read_memory(Memory.HOST, 0, window_bytes), Counters(**counts)
