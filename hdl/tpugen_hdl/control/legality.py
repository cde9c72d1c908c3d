"""Turns the spec's rules for a legal instruction into logic."""

from amaranth import Cat, Value

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import format_of
from tpugen_hdl.unit import view_as

WORD_BITS = 8 * isa.WORD_BYTES


def wired(kind: type[isa.Kind], config: Config, bits: Value) -> isa.Kind:
    """Returns the instruction in `bits`, with a wire for the value of each field."""
    stored, values = view_as(kind, config, bits), {}
    for field in format_of(kind, config).fields:
        least = 0 if field.signed else field.values.start
        values[field.name] = stored[field.name] + least if least else stored[field.name]
    return kind(**values)


def is_legal(kind: type[isa.Instruction], config: Config, bits: Value) -> Value:
    """Returns whether its reserved bits are zero, its fields are in range, and its rules hold."""
    layout, stored = format_of(kind, config), view_as(kind, config, bits)
    reserved = bits[layout.bits : layout.words * WORD_BITS]
    limited = (field for field in layout.fields if len(field.values) < 1 << field.width)
    in_range = (stored[field.name] < len(field.values) for field in limited)
    return Cat(reserved == 0, *in_range, *wired(kind, config, bits).rules(config)).all()
