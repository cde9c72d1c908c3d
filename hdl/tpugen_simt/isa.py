"""Defines RV32IM, with a dot product and a barrier in its first custom opcode.

ECALL ends a thread.
"""

import enum
from dataclasses import dataclass
from typing import NamedTuple

Pieces = tuple[tuple[int, int, int], ...]
RA, SP, A0 = 1, 2, 10
FIELDS = {"rd": 7, "rs1": 15, "rs2": 20}  # where each register's five bits start


class Opcode(enum.IntEnum):
    LOAD = 0x03
    CUSTOM = 0x0B
    FENCE = 0x0F
    IMMEDIATE = 0x13
    AUIPC = 0x17
    STORE = 0x23
    REGISTER = 0x33
    LUI = 0x37
    BRANCH = 0x63
    JALR = 0x67
    JAL = 0x6F
    SYSTEM = 0x73


class Form(NamedTuple):
    """Each piece of its immediate is a place in the word, one in the value, and a width."""

    fixed: int  # the bits that tell it from other instructions
    registers: tuple[str, ...] = ()
    immediate: Pieces = ()


THREE = Form(0xFE00_707F, ("rd", "rs1", "rs2"))
SHORT = Form(0x707F, ("rd", "rs1"), ((20, 0, 12),))
SHIFT = Form(THREE.fixed, SHORT.registers, SHORT.immediate)
STORE = Form(0x707F, ("rs1", "rs2"), ((7, 0, 5), (25, 5, 7)))
BRANCH = Form(0x707F, ("rs1", "rs2"), ((8, 1, 4), (25, 5, 6), (7, 11, 1), (31, 12, 1)))
UPPER = Form(0x7F, ("rd",), ((12, 12, 20),))
JUMP = Form(0x7F, ("rd",), ((21, 1, 10), (20, 11, 1), (12, 12, 8), (31, 20, 1)))
BARE = Form(0xFFFF_FFFF)


@dataclass(frozen=True)
class Kind:
    name: str
    form: Form
    bits: int

    @property
    def opcode(self) -> Opcode:
        return Opcode(self.bits & 0x7F)


def _family(opcode: Opcode, form: Form, names: str, top: int = 0) -> list[Kind]:
    """The names are in the order of their funct3, with dots for the gaps."""
    numbered = enumerate(names.split())
    return [Kind(name, form, top << 25 | n << 12 | opcode) for n, name in numbered if name != "."]


KINDS = {
    kind.name: kind
    for kind in (
        *_family(Opcode.REGISTER, THREE, "add sll slt sltu xor srl or and"),
        *_family(Opcode.REGISTER, THREE, "sub . . . . sra", top=0x20),
        *_family(Opcode.REGISTER, THREE, "mul mulh mulhsu mulhu div divu rem remu", top=1),
        *_family(Opcode.IMMEDIATE, SHORT, "addi . slti sltiu xori . ori andi"),
        *_family(Opcode.IMMEDIATE, SHIFT, ". slli . . . srli"),
        *_family(Opcode.IMMEDIATE, SHIFT, ". . . . . srai", top=0x20),
        *_family(Opcode.LOAD, SHORT, "lb lh lw . lbu lhu"),
        *_family(Opcode.STORE, STORE, "sb sh sw"),
        *_family(Opcode.BRANCH, BRANCH, "beq bne . . blt bge bltu bgeu"),
        *_family(Opcode.LUI, UPPER, "lui"),
        *_family(Opcode.AUIPC, UPPER, "auipc"),
        *_family(Opcode.JAL, JUMP, "jal"),
        *_family(Opcode.JALR, SHORT, "jalr"),
        *_family(Opcode.FENCE, Form(0x707F), "fence"),  # accesses are in order anyway
        *_family(Opcode.SYSTEM, BARE, "ecall"),
        Kind("hartid", Form(0xFFFF_F07F, ("rd",)), 0xF140_2073),  # csrr rd, mhartid
        *_family(Opcode.CUSTOM, THREE, "dot"),  # adds to rd the products of four pairs of int8
        *_family(Opcode.CUSTOM, BARE, ". barrier"),
    )
}


class Instruction(NamedTuple):
    """A register that its kind lacks is zero."""

    name: str
    rd: int = 0
    rs1: int = 0
    rs2: int = 0
    immediate: int = 0


def encode(instruction: Instruction) -> int:
    kind = KINDS[instruction.name]
    word = kind.bits | sum(getattr(instruction, x) << FIELDS[x] for x in kind.form.registers)
    for place, start, width in kind.form.immediate:
        word |= (instruction.immediate >> start) % (1 << width) << place
    return word


def decode(word: int) -> Instruction | None:
    for kind in (kind for kind in KINDS.values() if word & kind.form.fixed == kind.bits):
        value = top = 0
        for place, start, width in kind.form.immediate:
            value, top = value | (word >> place) % (1 << width) << start, start + width
        numbers = {name: word >> FIELDS[name] & 31 for name in kind.form.registers}
        return Instruction(kind.name, **numbers, immediate=value - (word >> 31 << top) * bool(top))
    return None


def assemble(instructions: list[Instruction]) -> bytes:
    return b"".join(encode(each).to_bytes(4, "little") for each in instructions)


def constant(rd: int, value: int) -> list[Instruction]:
    """Puts any 32 bits in a register."""
    return [
        Instruction("lui", rd, immediate=value + 0x800),
        Instruction("addi", rd, rd, immediate=value),
    ]
