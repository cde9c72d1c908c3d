"""Defines what all instructions share: words, units and tokens."""

import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar, dataclass_transform

from tpugen.spec.config import Config
from tpugen.spec.isa import fields

# Raised whenever an encoding or a meaning changes; older program files are then recompiled.
VERSION = 4

WORD_BYTES = 8  # of an instruction word, and of a beat on a shell's host port
OPCODE_BITS = 6
INDEX_BITS = 24  # of an instruction's index, as faults report it
MAX_TOKENS = 32  # that one unit can always have sent to another and not had taken

Rule = Any  # a truth: Python's in the decoder of the golden model, and a wire in that of the RTL


class Unit(enum.IntEnum):
    """Names the units that run side by side. Each has a queue, and a bit in `wait` and `signal`."""

    LOAD = 0
    STORE = 1
    WEIGHTS = 2
    MATRIX = 3
    ACTIVATE = 4
    SPARSE = 5
    LINK = 6


def units(config: Config) -> list[Unit]:
    optional = {Unit.SPARSE: config.sparse, Unit.LINK: config.links}
    return [unit for unit in Unit if optional.get(unit, True)]


def token_bits(config: Config) -> int:
    """Returns the width of `wait` and `signal`. The bit of a unit that the core lacks must be 0."""
    return max(units(config)) + 1


@functools.cache
def absent_tokens(config: Config) -> int:
    return sum(1 << unit for unit in range(token_bits(config)) if unit not in units(config))


def _tokens(doc: str) -> Any:
    return fields.of(lambda c: range(1 << token_bits(c)), doc, 0)


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True)
class Instruction:
    """Each subclass is a frozen dataclass, whose fields are given by keyword."""

    opcode: ClassVar[int]
    mnemonic: ClassVar[str]
    option: ClassVar[str | None] = None  # the parameter without which it is illegal

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def rules(self, config: Config) -> Iterator[Rule]:
        """Yields what must hold between the instruction's fields for it to be legal.

        The RTL calls this with wires for fields, so a rule is made of comparisons, `&` and `|`.
        """
        yield from ()


Kind = TypeVar("Kind", bound=Instruction)


class Queued(Instruction):
    """An instruction that waits in a unit's queue."""

    unit: ClassVar[Unit]
    wait: int = _tokens("Before starting, take a token from each of these units")
    signal: int = _tokens("On finishing, give a token to each of these units")

    def rules(self, config: Config) -> Iterator[Rule]:
        if absent := absent_tokens(config):
            yield (self.wait | self.signal) & absent == 0
