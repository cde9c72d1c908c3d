"""The UART link to a board: its frames, and the byte addresses that they reach."""

import struct

# Frames are delimited as in SLIP (RFC 1055), so a receiver is in step again at the next END.
END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE = 0xC0, 0xDB, 0xDC, 0xDD

# A request is a header, any data to write, and a CRC-32. Its reply is the request's sequence
# number, any data that was read, and a CRC-32. A write that repeats a number is only acknowledged.
HEADER = struct.Struct("<HIHB")  # sequence, address, length, whether it writes
SEQUENCE_BYTES = 2
CRC_BYTES = 4
FRAME_BYTES = 512  # the most that a board can hold, before escaping
DATA_BYTES = 496

MIN_BAUD, MAX_BAUD = 9600, 3_000_000
MIN_DIVISOR = 4  # clocks a bit

# On-chip RAM starts at address 0. Registers and the shell's own words take whole 32-bit accesses.
REGISTERS = 0x8000_0000
SHELL = 0xC000_0000  # reads as SHELL_WORDS; any write to it resets the core
SHELL_WORDS = ("version", "ram_bytes", "clock_hz", "divisor")
VERSION = 1

RAM_WORD_BYTES = 8


def row_pitch(cols: int) -> int:
    """Bytes of RAM from one row of weights to the next, so that none straddles a word."""
    return 1 << (cols - 1).bit_length()
