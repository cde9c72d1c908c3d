"""Defines the link to a board: its frames, and the byte addresses that they reach."""

import enum
import struct
from collections.abc import Mapping

# Frames are delimited as in SLIP (RFC 1055), so a receiver is in step again at the next END.
END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE = 0xC0, 0xDB, 0xDC, 0xDD

# A request is a header, any data to write, and a CRC-32. Its reply opens with `REPLY`, and has any
# data that was read, and a CRC-32. A write is done only if its sequence number is the count of
# writes that the board has done, so each is done once and in order. A read is always done.
HEADER = struct.Struct("<HIHB")  # sequence, address, length, whether it writes
REPLY = struct.Struct("<HH")  # the request's sequence number, and that count
SEQUENCES = 1 << 16
CRC_BYTES = 4
FRAME_BYTES = 512  # the most that a board can hold, before escaping
DATA_BYTES = 496
FRAMES_IN_FLIGHT = 4

MIN_BAUD, MAX_BAUD = 9600, 3_000_000
MIN_DIVISOR = 4  # clocks a bit
UDP_PORT = 7470
DATAGRAM_WORD_BYTES = 4  # a datagram is filled up to a multiple of this with END

# The RAM starts at address 0. Registers and the shell's own words take whole 32-bit accesses.
REGISTERS = 0x8000_0000
SHELL = 0xC000_0000
# A write to the first resets the core. One to the last queues a run, and gives its window.
SHELL_WORDS = (
    *("version", "ram_bytes", "clock_hz", "divisor"),
    *("ram_bandwidth", "ram_latency", "ram_state", "queued"),
)
VERSION = 2

RAM_WORD_BYTES = 8
RAM_REQUESTS = 32  # that may be unanswered


class RamState(enum.IntEnum):
    STARTING = 0
    READY = 1
    FAILED = 2  # no setting of a DRAM's read delays gave back what was written


class Queued(enum.IntEnum):
    NOTHING = 0
    WAITING = 1  # for the run before to be done
    STUCK = 2  # that run has ended in a fault


def ram_settings(shell: Mapping[str, int]) -> dict[str, int]:
    """Returns the settings of a `Config` that describe a board's RAM, from its shell's words."""
    return {
        "clock_mhz": max(round(shell["clock_hz"] / 1e6), 1),
        "shared_port": 1,
        "host_bandwidth": shell["ram_bandwidth"],
        "host_latency": shell["ram_latency"],
    }


def row_pitch(cols: int) -> int:
    """Returns the bytes of RAM from one weight row to the next, so that none straddles a word."""
    return 1 << (cols - 1).bit_length()
