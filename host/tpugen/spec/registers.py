"""Defines the register map and the performance counters. Registers are 32 bits wide."""

import dataclasses
import enum
from dataclasses import dataclass
from typing import Any

from tpugen.spec.config import CORE_PARAMETERS, Config
from tpugen.spec.depths import FETCH_BURST
from tpugen.spec.isa import INDEX_BITS, WORD_BYTES

MAGIC = int.from_bytes(b"tpug", "big")
SILENCE = 0xFFFF_FFFF  # what a bus reads from a chip that has failed
ADDRESS_BITS = 9
COUNTER_BITS = 48
PAGE_BYTES = 4096  # the DMA window starts on one, and no burst crosses one
PROGRAM_ALIGNMENT = FETCH_BURST * WORD_BYTES


class Command(enum.IntFlag):
    """Names the bits of COMMAND."""

    START = 1
    ABORT = 2
    RESET = 4


WARM = 8  # one more, on a core with CMEM


class Event(enum.IntFlag):
    """Names the bits of EVENTS and EVENT_ENABLE."""

    DONE = 1
    FAULT = 2
    MARK = 4


@dataclass(frozen=True)
class Register:
    name: str
    offset: int
    access: str
    doc: str
    mask: int = 0xFFFF_FFFF  # the other bits read as zero
    init: int = 0


def _counter(doc: str, option: str | None = None) -> Any:
    """Declares a field of `Counters`. On a core without its `option`, the counter reads as zero."""
    return dataclasses.field(default=0, metadata={"doc": doc, "option": option})


@dataclass(frozen=True)
class Counters:
    """Holds what one run cost, as the performance counters tell it.

    The four kinds of cycle, `array_active`, `weight_stall`, `weight_shift` and `other`, add up to
    `cycles`.
    """

    cycles: int = _counter("Cycles from START to the DONE or FAULT event")
    array_active: int = _counter("Cycles in which a vector entered the array")
    weight_stall: int = _counter("Cycles in which the array waited for weight memory")
    weight_shift: int = _counter("Cycles in which the array waited for a tile to shift in")
    other: int = _counter("All other cycles: waits for tokens, an accumulator bank or the end")
    macs: int = _counter("Products on rows and columns in use, pooling's included")
    host_read_bytes: int = _counter("Bytes read on the host port, instructions included")
    host_write_bytes: int = _counter("Bytes written on the host port, in whole beats")
    weight_bytes: int = _counter("Bytes read on the weight port")
    vector_active: int = _counter("Cycles in which the vector unit issued", "vector")
    rows_fetched: int = _counter("Entries of tables that the SparseCore read", "sparse")
    weight_write_bytes: int = _counter("Bytes written on the weight port", "sparse")
    sent_bytes: int = _counter("Bytes that SEND took from this buffer", "links")
    link_retries: int = _counter("Times that a link went back to send packets again", "links")
    cmem_read_bytes: int = _counter("Bytes that this core read from CMEM", "cmem_bytes")
    cmem_write_bytes: int = _counter("Bytes that it wrote there, in whole beats", "cmem_bytes")

    def __add__(self, other: "Counters") -> "Counters":
        return Counters(**{name: n + getattr(other, name) for name, n in vars(self).items()})


ID = Register("ID", 0x00, "R", f"{MAGIC:#x}, 'tpug' in ASCII")
ISA_VERSION = Register("ISA_VERSION", 0x04, "R", "Version of the instruction set")
COMMAND = Register(
    "COMMAND",
    0x08,
    "W",
    "Bit 0 START, bit 1 ABORT, bit 2 RESET; bit 3 WARM, with START, skips FILL_CMEM",
)
BUSY = Register("BUSY", 0x0C, "R", "1 from START until the last bus transfer has ended")
EVENTS = Register("EVENTS", 0x10, "W1C", "Bit 0 DONE, bit 1 FAULT, bit 2 MARK; START clears them")
EVENT_ENABLE = Register("EVENT_ENABLE", 0x14, "RW", "The events that raise `irq`", 0b111)
FAULT_CAUSE = Register("FAULT_CAUSE", 0x18, "R", "Why the last run stopped; 0 after a HALT")
FAULT_INDEX = Register("FAULT_INDEX", 0x1C, "R", "Instructions dispatched before the one at fault")
DISPATCHED = Register("DISPATCHED", 0x20, "R", "Instructions dispatched so far, modulo 2²⁴")
WINDOW_LOW = Register(
    "WINDOW_LOW", 0x40, "RW", "Host address of the DMA window, a multiple of 4096", 0xFFFF_F000
)
WINDOW_HIGH = Register("WINDOW_HIGH", 0x44, "RW", "Its upper 32 bits")
WINDOW_BYTES = Register("WINDOW_BYTES", 0x48, "RW", "Size of the DMA window")
PROGRAM_OFFSET = Register(
    "PROGRAM_OFFSET", 0x4C, "RW", "The program's place in the window, a multiple of 64", 0xFFFF_FFC0
)
PROGRAM_WORDS = Register(
    "PROGRAM_WORDS", 0x50, "RW", "Its length, in 8-byte words", (1 << INDEX_BITS) - 1
)
WEIGHT_ROWS = Register("WEIGHT_ROWS", 0x54, "RW", "Rows of weight memory that it may read")

# These describe a run, so writes to them are ignored while one is under way.
SETUP = (WINDOW_LOW, WINDOW_HIGH, WINDOW_BYTES, PROGRAM_OFFSET, PROGRAM_WORDS, WEIGHT_ROWS)

# A core with fewer than 32 `offset_bits` stores no more than 2 to that power in these.
OFFSETS = (WINDOW_BYTES, PROGRAM_OFFSET, WEIGHT_ROWS)

# The bus shells add these. A soft reset leaves them alone.
WEIGHTS_LOW = Register(
    "WEIGHTS_LOW", 0x60, "RW", "Bus address of weight row 0, a multiple of 4096", 0xFFFF_F000
)
WEIGHTS_HIGH = Register("WEIGHTS_HIGH", 0x64, "RW", "Its upper 32 bits")
READ_TIMEOUT = Register(
    "READ_TIMEOUT", 0x68, "RW", "PCIe only: cycles that a read may take", 0x7FFF_FFFF, init=1 << 22
)
SHELL = (WEIGHTS_LOW, WEIGHTS_HIGH, READ_TIMEOUT)

# Only a core with links has these. A soft reset leaves them alone too.
FIRST_ROW = Register(
    "FIRST_ROW", 0x6C, "RW", "The row of weight memory that the next run has as its row 0"
)
LINKS_ENABLE = Register("LINKS_ENABLE", 0x70, "RW", "0 empties the router and silences it", 1)
LINKS_HEARD = Register("LINKS_HEARD", 0x74, "W1C", "A bit for each port that got a sound frame")
ROUTE = Register(
    "ROUTE",
    0x78,
    "W",
    "For the rank in bits 16 up: bits 0 to 3 a port, 4 a channel, 5 turns odd lanes round",
)
PEER = Register("PEER", 0x7C, "W", "For the peer in bits 16 up: its value, in bits 0 to 11")
LINKS = (FIRST_ROW, LINKS_ENABLE, LINKS_HEARD, ROUTE, PEER)
TABLE_SHIFT = 16

CONFIG = {
    field.name: Register(f"CONFIG_{field.name.upper()}", 0x80 + 4 * n, "R", field.metadata["doc"])
    for n, field in enumerate(dataclasses.fields(Config))
    if field.name in CORE_PARAMETERS
}


def counter_halves(name: str, number: int, doc: str) -> tuple[Register, Register]:
    return (
        Register(f"{name.upper()}_LOW", 0x100 + 8 * number, "R", doc),
        Register(f"{name.upper()}_HIGH", 0x104 + 8 * number, "R", "Its upper 16 bits"),
    )


COUNTERS = {
    field.name: counter_halves(field.name, n, field.metadata["doc"])
    for n, field in enumerate(dataclasses.fields(Counters))
}


def whole_pages(size: int) -> int:
    """Rounds `size` bytes up to whole pages, which is where a DMA window can start."""
    return size + -size % PAGE_BYTES


def stored(register: Register, value: int, config: Config) -> int:
    """Returns what a register reads as, once `value` has been written to it."""
    return (min(value, 1 << config.offset_bits) if register in OFFSETS else value) & register.mask


def optional_counters(config: Config) -> list[str]:
    options = {field.name: field.metadata["option"] for field in dataclasses.fields(Counters)}
    return [name for name, option in options.items() if option and getattr(config, option)]


def counters_of(config: Config) -> dict[str, tuple[Register, Register]]:
    basic = [field.name for field in dataclasses.fields(Counters) if not field.metadata["option"]]
    return {name: COUNTERS[name] for name in (*basic, *optional_counters(config))}


ALL = (
    *(ID, ISA_VERSION, COMMAND, BUSY, EVENTS, EVENT_ENABLE, FAULT_CAUSE, FAULT_INDEX, DISPATCHED),
    *SETUP,
    *CONFIG.values(),
    *(half for halves in COUNTERS.values() for half in halves),
)
