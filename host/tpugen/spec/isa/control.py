"""Defines the instructions that the sequencer executes itself: barriers, scalars and jumps."""

import zlib
from typing import Any

from tpugen.spec.config import Config
from tpugen.spec.isa import fields
from tpugen.spec.isa.base import INDEX_BITS, VERSION, Instruction

SCALARS = 8  # of which scalar 0 always reads as zero
SCALAR_BYTES = 4


def _scalar(doc: str) -> Any:
    return fields.of(range(SCALARS), doc, 0)


class Nop(Instruction):
    """Do nothing."""

    opcode, mnemonic = 1, "NOP"


def configuration_word(config: Config) -> int:
    """Returns a CRC-32 of all that a core must share with a program, instruction set included."""
    return zlib.crc32(",".join(map(str, (VERSION, *config.shape))).encode())


class CheckConfig(Instruction):
    """Fault unless this is the core that the program was compiled for."""

    opcode, mnemonic = 5, "CHECK_CONFIG"
    word: int = fields.unsigned(32, "That core's configuration word")


class Barrier(Instruction):
    """An instruction that waits until every earlier one has finished."""


class Sync(Barrier):
    """Dispatch nothing more until every earlier instruction has finished."""

    opcode, mnemonic = 2, "SYNC"


class Interrupt(Barrier):
    """As SYNC, then raise the MARK interrupt and go on."""

    opcode, mnemonic = 3, "INTERRUPT"


class Halt(Barrier):
    """As SYNC, then stop and raise the DONE interrupt."""

    opcode, mnemonic = 4, "HALT"


class SetScalar(Instruction):
    """Set a scalar to another plus a constant."""

    opcode, mnemonic, option = 28, "SET_SCALAR", "vector"
    to: int = _scalar("Gets the sum, which wraps at 32 bits")
    base: int = _scalar("The scalar to add to")
    value: int = fields.signed(32, "The constant")


class LoadScalar(Barrier):
    """As SYNC, then load a scalar from the unified buffer."""

    opcode, mnemonic, option = 29, "LOAD_SCALAR", "vector"
    to: int = _scalar("Gets the int32")
    address: int = fields.of(
        lambda c: range(c.buffer_bytes - SCALAR_BYTES + 1), "Its first byte", 0
    )


class Jump(Instruction):
    """An instruction that may go on elsewhere in the program. It does not wait for the units."""

    option = "vector"
    scalar: int = _scalar("The scalar that decides")
    words: int = fields.signed(INDEX_BITS + 1, "Words from this instruction to the target")


class Loop(Jump):
    """Take 1 from a scalar, and jump unless that leaves zero."""

    opcode, mnemonic = 30, "LOOP"


class Branch(Jump):
    """Jump if a scalar is zero."""

    opcode, mnemonic = 31, "BRANCH"
