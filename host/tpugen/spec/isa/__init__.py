"""Defines the instruction set. Field widths, both decoders and the reference derive from here.

Opcode 0 stays illegal, so that blank memory faults; 16 and up are for optional units.
"""

from collections.abc import Iterator

from tpugen.spec.config import Config
from tpugen.spec.isa.base import *
from tpugen.spec.isa.control import *
from tpugen.spec.isa.fields import coordinate_bits as coordinate_bits
from tpugen.spec.isa.fields import coordinate_limit as coordinate_limit
from tpugen.spec.isa.optional import *
from tpugen.spec.isa.standard import *


def _with_opcodes(family: type[Instruction]) -> Iterator[type[Instruction]]:
    for kind in family.__subclasses__():
        yield from [kind] if hasattr(kind, "opcode") else _with_opcodes(kind)


INSTRUCTIONS = tuple(sorted(_with_opcodes(Instruction), key=lambda kind: kind.opcode))


def instructions(config: Config) -> list[type[Instruction]]:
    return [kind for kind in INSTRUCTIONS if not kind.option or getattr(config, kind.option)]


def queued(config: Config) -> list[type[Queued]]:
    return [kind for kind in instructions(config) if issubclass(kind, Queued)]
