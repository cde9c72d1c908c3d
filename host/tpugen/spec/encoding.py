"""Turns instructions into bytes and back. A field is as wide as the configuration needs."""

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import cast

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause, DeviceFault


@dataclass(frozen=True)
class Field:
    """Describes one field of an encoded instruction.

    A signed field holds two's complement. Any other holds its value less its least legal value.
    """

    name: str
    offset: int
    values: range
    doc: str

    @functools.cached_property
    def signed(self) -> bool:
        return self.values.start < 0

    @functools.cached_property
    def width(self) -> int:
        return (len(self.values) - 1).bit_length()

    def pack(self, value: int) -> int:
        stored = value % (1 << self.width) if self.signed else value - self.values.start
        return stored << self.offset

    def unpack(self, bits: int) -> int:
        stored = (bits >> self.offset) % (1 << self.width)
        if self.signed:
            return stored if stored < self.values.stop else stored - (1 << self.width)
        return stored + self.values.start


@dataclass(frozen=True)
class Format:
    """Lists the fields that follow an instruction's opcode, from the least significant bit up."""

    fields: tuple[Field, ...]
    bits: int

    @property
    def words(self) -> int:
        return -(-self.bits // (8 * isa.WORD_BYTES))


def format_of(kind: type[isa.Instruction], config: Config) -> Format:
    return _cached_format(cast(Hashable, kind), config)


@functools.cache
def _cached_format(kind: type[isa.Instruction], config: Config) -> Format:
    fields = []
    offset = isa.OPCODE_BITS
    for declared in dataclasses.fields(kind):
        values = declared.metadata["values"](config)
        fields.append(Field(declared.name, offset, values, declared.metadata["doc"]))
        offset += fields[-1].width
    return Format(tuple(fields), offset)


def encode(instruction: isa.Instruction, config: Config) -> bytes:
    layout = format_of(type(instruction), config)
    bits = instruction.opcode
    for field in layout.fields:
        value = int(getattr(instruction, field.name))
        if value not in field.values:
            raise ValueError(
                f"{instruction.mnemonic} {field.name} must be from {field.values[0]} to "
                f"{field.values[-1]}, not {value}"
            )
        bits |= field.pack(value)
    return bits.to_bytes(layout.words * isa.WORD_BYTES, "little")


def assemble(instructions: Iterable[isa.Instruction], config: Config) -> bytes:
    return b"".join(encode(instruction, config) for instruction in instructions)


def words_of(instruction: isa.Instruction, config: Config) -> int:
    return format_of(type(instruction), config).words


def first_words(code: bytes, config: Config) -> list[int]:
    """Returns the word at which each instruction starts."""
    lengths = (words_of(instruction, config) for instruction in decode(code, config))
    return [0, *itertools.accumulate(lengths)][:-1]


def decode(code: bytes, config: Config) -> Iterator[isa.Instruction]:
    """Yields the instructions in stored order, and faults where the core's decoder would."""
    word = index = 0
    while word * isa.WORD_BYTES < len(code):
        instruction, words = decode_at(code, word, config, index)
        yield instruction
        word, index = word + words, index + 1


def decode_at(code: bytes, word: int, config: Config, index: int) -> tuple[isa.Instruction, int]:
    """Returns the instruction that starts at `word`, and its length in words.

    A fault is reported at instruction `index`.
    """
    start = word * isa.WORD_BYTES
    if start >= len(code):
        raise DeviceFault(Cause.NO_HALT, index)
    known = _by_opcode(config).get(code[start] % (1 << isa.OPCODE_BITS))
    if known is None:
        raise DeviceFault(Cause.ILLEGAL_INSTRUCTION, index)
    kind, layout = known
    end = start + layout.words * isa.WORD_BYTES
    if end > len(code):
        raise DeviceFault(Cause.NO_HALT, index)
    bits = int.from_bytes(code[start:end], "little")
    values = {field.name: field.unpack(bits) for field in layout.fields}
    instruction = kind(**values)
    in_range = all(values[field.name] in field.values for field in layout.fields)
    if bits >> layout.bits or not in_range or not all(instruction.rules(config)):
        raise DeviceFault(Cause.ILLEGAL_INSTRUCTION, index)
    return instruction, layout.words


@functools.cache
def _by_opcode(config: Config) -> dict[int, tuple[type[isa.Instruction], Format]]:
    return {kind.opcode: (kind, format_of(kind, config)) for kind in isa.instructions(config)}
