"""Instructions as text."""

import dataclasses
import enum
from collections.abc import Iterator

import numpy as np

from tpugen.spec import isa
from tpugen.spec.vector import IMMEDIATE, Access, Logic, Special

_OUTSIDE_SLOTS = ("wait", "signal", "index")


def disassemble(instruction: isa.Instruction) -> str:
    """One line of text, leaving out the fields that have their default value."""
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
    def name(register: int) -> str:
        immediate = np.uint32(op.immediate).view(np.float32)
        return str(immediate) if register == IMMEDIATE else f"v{register}"

    if op.access == Access.LOAD:
        yield f"v{op.data} = stream{op.stream}"
    if op.access == Access.STORE:
        yield f"stream{op.stream} = {name(op.data)}"
    if op.add_to:
        yield f"v{op.add_to} = {name(op.add_a)} {'+-'[op.subtract]} {name(op.add_b)}"
    if op.multiply_to:
        yield f"v{op.multiply_to} = {name(op.multiply_a)} * {name(op.multiply_b)}"
    if op.logic_to:
        count = {Logic.MOVE: 1, Logic.SELECT: 3}.get(Logic(op.logic), 2)
        operands = ", ".join(map(name, (op.logic_a, op.logic_b, op.logic_c)[:count]))
        yield f"v{op.logic_to} = {Logic(op.logic).name}({operands})"
    if op.special_to:
        yield f"v{op.special_to} = {Special(op.special).name}({name(op.special_a)})"
