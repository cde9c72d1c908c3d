"""Runs binaries on any device, through its registers, memories and interrupt alone."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

from tpugen.compiler.image.binary import Binary
from tpugen.runtime.device import WAIT_CYCLES, Device, Memory
from tpugen.spec import depths, isa, registers
from tpugen.spec.config import Config
from tpugen.spec.errors import DeviceError, InputError
from tpugen.spec.faults import Cause, DeviceFault
from tpugen.spec.progress import bar
from tpugen.spec.registers import Command, Counters, Event, Register

_SIGNS_OF_LIFE = (
    *("array_active", "vector_active"),
    *("host_read_bytes", "host_write_bytes", "weight_bytes"),
    *("weight_write_bytes", "sent_bytes", "cmem_read_bytes", "cmem_write_bytes"),
)
_RESET_POLLS = 2000


class DeviceTimeout(DeviceError):
    """Reports that the device stopped making progress, and that the driver has reset it."""


class Driver:
    def __init__(self, device: Device) -> None:
        self.device = device
        identity = self.read(registers.ID, registers.ISA_VERSION)
        if identity != [registers.MAGIC, isa.VERSION]:
            raise DeviceError(
                f"the device has ID {identity[0]:#x} and instruction set {identity[1]}, not "
                f"{registers.MAGIC:#x} and {isa.VERSION}; generate it again with this tpugen"
            )
        values = self.read(*registers.CONFIG.values())
        self.config = Config(**dict(zip(registers.CONFIG, values, strict=True)))
        self._loaded: Binary | None = None
        self._warm: Binary | None = None  # whose rows CMEM has
        self._window = 0

    def read(self, *wanted: Register) -> list[int]:
        """Reads registers with one request. They must lie close together, in rising order."""
        places = [(register.offset - wanted[0].offset) // 4 for register in wanted]
        values = self.device.read_registers(wanted[0].offset, places[-1] + 1)
        return [values[place] for place in places]

    def holds(self, binary: Binary) -> bool:
        """Returns whether the binary is loaded, or was compiled together with the one that is."""
        if self._loaded and binary.is_resident:
            return binary.weights is self._loaded.weights
        return binary is self._loaded

    def load(self, binary: Binary) -> None:
        """Uploads `binary`, unless it is there already, and grants it its memory."""
        if binary is self._loaded:
            return
        rows, most = rows_of(binary, self.config), 1 << self.config.offset_bits
        if max(binary.window_bytes, rows) > most:
            raise InputError(
                f"the model needs a window of {binary.window_bytes:,} bytes and {rows:,} rows of "
                f"weights, and with offset_bits={self.config.offset_bits} the core reaches "
                f"{most:,} of each"
            )
        is_there, self._loaded, self._warm = self.holds(binary), None, None
        if not is_there:
            self._window = self.device.reserve(binary.window_bytes, len(binary.weights))
            self.upload(binary)
        self.grant(binary, self._window, rows)
        self._loaded = binary

    def upload(self, binary: Binary, window: int = 0, first_row: int = 0) -> None:
        self.fill_window(binary, window)
        self.device.write_memory(Memory.WEIGHTS, first_row * self.config.cols, binary.weights)

    def grant(self, binary: Binary, window_address: int, rows: int) -> None:
        for register, value in {
            registers.WINDOW_LOW: window_address % (1 << 32),
            registers.WINDOW_HIGH: window_address >> 32,
            registers.WINDOW_BYTES: binary.window_bytes,
            registers.PROGRAM_OFFSET: binary.entry or binary.code_offset,
            registers.PROGRAM_WORDS: len(binary.code) // isa.WORD_BYTES,
            registers.WEIGHT_ROWS: rows,
            registers.EVENT_ENABLE: Event.DONE | Event.FAULT,
        }.items():
            self.device.write_register(register.offset, value)

    def fill_window(self, binary: Binary, offset: int) -> None:
        self.device.write_memory(Memory.HOST, offset, binary.constants)
        if not binary.is_resident:
            self.device.write_memory(Memory.HOST, offset + binary.code_offset, binary.code)

    def execute(self, binary: Binary) -> Counters:
        """Runs `binary` to its HALT, or raises `DeviceFault` or `DeviceTimeout`."""
        with self.running(binary):
            self.wait(binary, self.device.wait_for_interrupt)
        counters, self._warm = self.finish(), binary
        return counters

    @contextlib.contextmanager
    def running(self, binary: Binary, window: int = 0) -> Iterator[None]:
        """Starts `binary` for a `with` block, in the window at that offset from the first.

        If the block fails, the run may still be going, so the next run loads its binary anew.
        """
        self.load(binary)
        warm = registers.WARM * (self._warm is binary and self.config.cmem_bytes > 0)
        self._loaded = self._warm = None
        if window:
            self.device.write_register(registers.WINDOW_LOW.offset, self._window + window)
        self.device.write_register(registers.COMMAND.offset, Command.START | warm)
        yield
        self._loaded = binary

    def wait(self, binary: Binary, done: Callable[[], bool]) -> None:
        if not (done() or self._watch(binary, done)):
            busy, dispatched = self.read(registers.BUSY, registers.DISPATCHED)
            counters = self._counters()
            self.device.reset()
            raise DeviceTimeout(
                f"timeout: the device stopped making progress, with BUSY={busy}, DISPATCHED="
                f"{dispatched} of {binary.instructions} and {counters}; it has been reset"
            )

    def finish(self) -> Counters:
        """Acknowledges the end of a run and returns its counters, or raises its fault."""
        events, cause, index = self.read(
            registers.EVENTS, registers.FAULT_CAUSE, registers.FAULT_INDEX
        )
        self.device.write_register(registers.EVENTS.offset, events)
        if not events & Event.DONE:
            raise DeviceFault(Cause(cause), index)
        return self._counters()

    def reset(self) -> None:
        """Does a soft reset, which lets transfers end, or pulls the reset line if one is stuck."""
        self._loaded = None
        self.device.write_register(registers.COMMAND.offset, Command.RESET)
        if all(self.read(registers.BUSY)[0] for _ in range(_RESET_POLLS)):
            self.device.reset()

    @property
    def longest_quiet(self) -> int:
        """Returns the most cycles for which a healthy run may show no sign of life.

        That is the time that it takes to drain both banks of accumulators.
        """
        slowest = max(depths.beat_cycles(self.config, mode) for mode in isa.Mode)
        return self.config.accumulator_rows * self.config.cols * slowest

    def signs_of_life(self) -> list[int]:
        """Returns DISPATCHED, and the counters that change while a program makes progress."""
        counters = self._counters()
        return [*self.read(registers.DISPATCHED), *(getattr(counters, n) for n in _SIGNS_OF_LIFE)]

    def _watch(self, binary: Binary, done: Callable[[], bool]) -> bool:
        """Waits for as long as the counters move, so that no program is too long to finish.

        It returns whether `done` came true before they stopped.
        """
        seen, quiet = None, 0
        with bar("Running", total=binary.instructions) as progress:
            while not done():
                life = self.signs_of_life()
                if (dispatched := life[0]) > binary.instructions:
                    progress.total = None  # it loops, so its length is unknown
                progress.update((dispatched - progress.n) % (1 << isa.INDEX_BITS))
                seen, quiet = life, (quiet + 1 if life == seen else 0)
                if quiet > self.longest_quiet // WAIT_CYCLES:
                    return False
        return True

    def _counters(self) -> Counters:
        present = registers.counters_of(self.config)
        halves = self.read(*itertools.chain(*present.values()))
        values = zip(present, halves[::2], halves[1::2], strict=True)
        return Counters(**{name: low | high << 32 for name, low, high in values})


def rows_of(binary: Binary, config: Config) -> int:
    """Returns how many rows of weight memory the binary takes."""
    return len(binary.weights) // config.cols
