"""Presents a board as a device, by reading and writing over the board's link."""

import contextlib
import struct

from tpugen.compiler.image.entries import gathered, spread
from tpugen.runtime.device import WAIT_CYCLES, Memory
from tpugen.runtime.link import Link, Port
from tpugen.spec import link, registers
from tpugen.spec.errors import DeviceError, InputError
from tpugen.spec.link import Queued, RamState

_POLL_BYTES = 30  # both ways, at least, to read a word once
_START_CYCLES = 1_000_000  # several times what a DRAM takes to start


class BoardDevice:
    """Drives a board whose one RAM holds the weights from address 0, and then the DMA window."""

    def __init__(self, port: Port) -> None:
        self.link = Link(port)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(port.close)
            words = self._words(link.SHELL, len(link.SHELL_WORDS))
            self.shell = dict(zip(link.SHELL_WORDS, words, strict=True))
            if self.shell["version"] != link.VERSION:
                raise DeviceError(
                    f"{port.name} speaks version {self.shell['version']} of the link, not "
                    f"{link.VERSION}; build its bitstream again with this tpugen"
                )
            # By so many writes, any program that had the board can tell that it has lost it.
            for _ in range(link.FRAMES_IN_FLIGHT + 1):
                self.reset()
            self._require_ram()
            (self._cols,) = self.read_registers(registers.CONFIG["cols"].offset, 1)
            on_failure.pop_all()
        self.settings = link.ram_settings(self.shell)
        self._window = 0
        self.second_window: int | None = None

    def reset(self) -> None:
        self.link.write(link.SHELL, b"\1")

    def read_registers(self, offset: int, count: int) -> list[int]:
        return self._words(link.REGISTERS + offset, count)

    def write_register(self, offset: int, value: int) -> None:
        self.link.write(link.REGISTERS + offset, struct.pack("<I", value))

    def reserve(self, window_bytes: int, weight_bytes: int) -> int:
        window = registers.whole_pages(weight_bytes // self._cols * link.row_pitch(self._cols))
        if window + window_bytes > self.shell["ram_bytes"]:
            raise InputError(
                f"the model needs {window + window_bytes:,} bytes of the board's RAM ({window:,} "
                f"for weights), and {self.shell['ram_bytes']:,} are available; use a larger board"
            )
        self.reset()  # a run that was left going, or queued, must not touch the new memory
        self._window, second = window, registers.whole_pages(window_bytes)
        has_room = window + second + window_bytes <= self.shell["ram_bytes"]
        self.second_window = second if has_room else None
        return window

    def read_memory(self, memory: Memory, offset: int, size: int) -> bytes:
        if memory == Memory.HOST:
            return self._read_ram(self._window + offset, size)
        pitch = link.row_pitch(self._cols)
        rows = self._read_ram(offset // self._cols * pitch, size // self._cols * pitch)
        return gathered(rows, self._cols, pitch)

    def write_memory(self, memory: Memory, offset: int, data: bytes) -> None:
        if memory == Memory.HOST:
            self._write_ram(self._window + offset, data)
            return
        pitch = link.row_pitch(self._cols)
        self._write_ram(offset // self._cols * pitch, spread(data, self._cols, pitch))

    def wait_for_interrupt(self) -> bool:
        for _ in self._polls(WAIT_CYCLES):
            events, enabled = self.read_registers(registers.EVENTS.offset, 2)
            if events & enabled:
                return True
        return False

    def queue(self, window: int) -> None:
        self.link.write(_address_of("queued"), struct.pack("<I", self._window + window))

    def wait_for_queue(self) -> Queued:
        for _ in self._polls(WAIT_CYCLES):
            if (state := Queued(self._shell_word("queued"))) != Queued.WAITING:
                break
        return state

    def close(self) -> None:
        self.link.port.close()

    def _require_ram(self) -> None:
        for _ in self._polls(_START_CYCLES):
            if (state := self._shell_word("ram_state")) != RamState.STARTING:
                break
        if state != RamState.READY:
            cause = "never started" if state == RamState.STARTING else "reads back no pattern"
            raise DeviceError(f"the DRAM of {self.link.port.name} {cause}; see docs/boards.md")

    def _polls(self, cycles: int) -> range:
        """Returns enough polls to last at least that many cycles of the board's own clock."""
        cycles_a_byte = 10 * self.shell["divisor"] if self.link.port.is_serial else 4
        return range(cycles // (_POLL_BYTES * cycles_a_byte) + 1)

    def _read_ram(self, address: int, size: int) -> bytes:
        return self.link.read(address, size)

    def _write_ram(self, address: int, data: bytes) -> None:
        self.link.write(address, data)

    def _shell_word(self, name: str) -> int:
        return self._words(_address_of(name), 1)[0]

    def _words(self, address: int, count: int) -> list[int]:
        return list(struct.unpack(f"<{count}I", self.link.read(address, 4 * count)))


def _address_of(shell_word: str) -> int:
    return link.SHELL + 4 * link.SHELL_WORDS.index(shell_word)
