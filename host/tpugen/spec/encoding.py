"""Instructions to bytes and back. A field is as wide as the configuration needs."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import cast

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause, DeviceFault


@dataclass(frozen=True)
class Field:
    """A signed field holds two's complement; any other, its value less its least legal one."""

    name: str
    offset: int
    values: range
    doc: str

    @property
    def signed(self) -> bool:
        return self.values.start < 0

    @property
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
    """The fields that follow an instruction's opcode, from the least significant bit up."""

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


def decode(code: bytes, config: Config) -> Iterator[isa.Instruction]:
    """Yield the instructions in turn, and fault where the core's decoder would."""
    position, index, absent = 0, 0, isa.absent_tokens(config)
    kinds = {kind.opcode: kind for kind in isa.instructions(config)}
    while position < len(code):
        kind = kinds.get(code[position] % (1 << isa.OPCODE_BITS))
        if kind is None:
            raise DeviceFault(Cause.ILLEGAL_INSTRUCTION, index)
        layout = format_of(kind, config)
        end = position + layout.words * isa.WORD_BYTES
        if end > len(code):
            raise DeviceFault(Cause.NO_HALT, index)
        bits = int.from_bytes(code[position:end], "little")
        values = {field.name: field.unpack(bits) for field in layout.fields}
        if bits >> layout.bits or any(values[f.name] not in f.values for f in layout.fields):
            raise DeviceFault(Cause.ILLEGAL_INSTRUCTION, index)
        if (values.get("wait", 0) | values.get("signal", 0)) & absent:
            raise DeviceFault(Cause.ILLEGAL_INSTRUCTION, index)
        yield kind(**values)
        position, index = end, index + 1
