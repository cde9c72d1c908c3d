"""Defines what the sequencer and an execution unit say to each other."""

from amaranth import Shape, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import format_of
from tpugen.spec.faults import Cause


def layout_of(kind: type[isa.Instruction], config: Config) -> data.StructLayout:
    """Gives an instruction's fields as encoded, so a count of n reads n − 1: its final index."""
    fields = {f.name: Shape(f.width, f.signed) for f in format_of(kind, config).fields}
    return data.StructLayout({"opcode": isa.OPCODE_BITS} | fields)


def view(layout: data.StructLayout, bits: Value) -> data.View:
    """Reads the start of `bits`, which may have room for a longer instruction, as `layout`."""
    return layout(bits[: layout.size])


def view_as(kind: type[isa.Instruction], config: Config, bits: Value) -> data.View:
    return view(layout_of(kind, config), bits)


def instruction_bits(unit: isa.Unit, config: Config) -> int:
    return max(format_of(kind, config).bits for kind in isa.queued(config) if kind.unit == unit)


def unit_signature(unit: isa.Unit, config: Config) -> wiring.Signature:
    """The sequencer offers an instruction. A unit works straight from it, and takes it last.

    A unit that finds a fault in its newest instruction reports it only once that is `alone`.
    """
    return wiring.Signature(
        {
            # The oldest that the unit has not yet taken.
            "instruction": Out(stream.Signature(instruction_bits(unit, config))),
            "alone": Out(1),  # no other instruction of this unit is unfinished
            "done": In(1),  # pulses once for each, in order, when its effects are safe to rely on
            "fault": In(Cause),  # concerns the oldest unfinished instruction
        }
    )
