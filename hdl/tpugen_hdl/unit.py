"""What the sequencer and an execution unit say to each other."""

from amaranth import Shape, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import format_of
from tpugen.spec.faults import Cause


def layout_of(kind: type[isa.Instruction], config: Config) -> data.StructLayout:
    """An instruction's fields as they are encoded, so a count of n reads n − 1: its final index."""
    fields = {f.name: Shape(f.width, f.signed) for f in format_of(kind, config).fields}
    return data.StructLayout({"opcode": isa.OPCODE_BITS} | fields)


def view_as(kind: type[isa.Instruction], config: Config, bits: Value) -> data.View:
    layout = layout_of(kind, config)
    return layout(bits[: layout.size])


def instruction_bits(unit: isa.Unit, config: Config) -> int:
    return max(format_of(kind, config).bits for kind in isa.queued(config) if kind.unit == unit)


def unit_signature(unit: isa.Unit, config: Config) -> wiring.Signature:
    """Seen from the sequencer. A unit works straight from `instruction`, and takes it last.

    `done` pulses once for each instruction, in order, when its effects are safe to rely on.
    `fault` concerns the oldest unfinished instruction, so a unit that finds a fault in its newest
    one waits for `alone`: that no other is unfinished.
    """
    return wiring.Signature(
        {
            "instruction": Out(stream.Signature(instruction_bits(unit, config))),
            "alone": Out(1),
            "done": In(1),
            "fault": In(Cause),
        }
    )
