"""Turns instructions into text."""

import dataclasses
import enum
from collections.abc import Iterator

import numpy as np

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import decode, first_words
from tpugen.spec.vector import IMMEDIATE, Access, Logic, Special

_OUTSIDE_SLOTS = ("wait", "signal", "index")


def listing(code: bytes, config: Config) -> list[str]:
    """Returns a numbered line for each instruction. A jump's line ends with its target's number."""
    starts = first_words(code, config)
    numbers = {word: number for number, word in enumerate(starts)}
    lines = []
    for number, (op, word) in enumerate(zip(decode(code, config), starts, strict=True)):
        lines.append(f"{number:6}  {disassemble(op)}")
        if isinstance(op, isa.Jump):
            lines[-1] += f"  ; to {numbers.get(word + op.words, 'no instruction')}"
    return lines


def disassemble(instruction: isa.Instruction) -> str:
    """Returns an instruction as one line of text, without the fields that have their default."""
    words = [f"{instruction.mnemonic:<12}"]
    for field in dataclasses.fields(instruction):
        value = getattr(instruction, field.name)
        in_slot = isinstance(instruction, isa.SetBundle) and field.name not in _OUTSIDE_SLOTS
        if value == field.default or in_slot:
            continue
        if field.name in ("wait", "signal"):
            value = ",".join(unit.name for unit in isa.Unit if value >> unit & 1)
        elif isinstance(field.default, enum.IntEnum):
            value = type(field.default)(value).name
        words.append(f"{field.name}={value}")
    if isinstance(instruction, isa.SetBundle):
        words.append(f"[{' | '.join(_slots(instruction))}]")
    return " ".join(words).rstrip()


def _slots(op: isa.SetBundle) -> Iterator[str]:
    def names(*registers: int, dtype: type = np.float32) -> str:
        immediate = str(np.uint32(op.immediate).view(dtype))
        return ", ".join(immediate if n == IMMEDIATE else f"v{n}" for n in registers)

    if op.access == Access.LOAD:
        yield f"v{op.data} = stream{op.stream}"
    if op.access == Access.STORE:
        yield f"stream{op.stream} = {names(op.data)}"
    if op.add_to:
        yield f"v{op.add_to} = {names(op.add_a)} {'+-'[op.subtract]} {names(op.add_b)}"
    if op.multiply_to:
        yield f"v{op.multiply_to} = {names(op.multiply_a)} * {names(op.multiply_b)}"
    if op.logic_to:
        count = {Logic.MOVE: 1, Logic.SELECT: 3}.get(Logic(op.logic), 2)
        dtype = np.int32 if op.logic >= Logic.INT_ADD else np.float32
        operands = names(*(op.logic_a, op.logic_b, op.logic_c)[:count], dtype=dtype)
        yield f"v{op.logic_to} = {Logic(op.logic).name}({operands})"
    if op.special_to:
        operands = names(op.special_a, *[op.logic_c] * (op.special == Special.DIVIDE))
        yield f"v{op.special_to} = {Special(op.special).name}({operands})"
