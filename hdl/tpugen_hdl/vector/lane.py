"""Describes one lane of the vector unit: its registers, and the slots between them."""

import itertools
from collections.abc import Callable

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa, latencies, vector
from tpugen.spec.config import Config
from tpugen.spec.formats import SIGN
from tpugen.spec.vector import SUBLANES
from tpugen_hdl.activation.lane import TABLE_WRITE
from tpugen_hdl.floats.arithmetic import Adder, Multiplier
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, flow, require_depth, select
from tpugen_hdl.unit import layout_of
from tpugen_hdl.vector.logic import LogicUnit
from tpugen_hdl.vector.special import SpecialUnit

# A result is written in the last cycle before the next bundle reads its sublane.
WRITE_STAGE = SUBLANES - 1
SLOW_WRITE_STAGE = WRITE_STAGE + SUBLANES * (vector.SLOW - 1)
_FAST, _SLOW = (n - latencies.VECTOR_OPERANDS for n in (WRITE_STAGE, SLOW_WRITE_STAGE))
_SLOTS = ("data", "special_to", "add_to", "multiply_to", "logic_to")  # a later one wins
TARGETS = data.StructLayout(dict.fromkeys(_SLOTS, range(vector.REGISTERS)))
# The last fields of SET_BUNDLE, which are the same in every configuration.
_FIELDS = layout_of(isa.SetBundle, Config.preset("train")).members
BUNDLE = data.StructLayout(dict(itertools.dropwhile(lambda f: f[0] != "access", _FIELDS.items())))


class VectorLane(wiring.Component):
    """Each register is a RAM with a word for each sublane, so every slot can write in one cycle.

    Without `floats`, it has only the memory slot and the logic slot.
    """

    def __init__(self, *, floats: bool) -> None:
        self.floats = floats
        super().__init__(
            {
                "sublane": In(range(SUBLANES)),  # whose registers are read; stages count from here
                "bundle": In(BUNDLE),  # in stage 1
                "stored": Out(32),  # the register to store, in stage `latencies.VECTOR_OPERANDS`
                "targets": In(TARGETS),  # the register that each slot writes now, or 0
                "written_sublane": In(range(SUBLANES)),  # whose registers those are
                "loaded": In(32),  # what the memory slot writes now
                "table": In(flow(TABLE_WRITE)),  # for the logic slot
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        require_depth("reading a register", built=2, stated=latencies.VECTOR_OPERANDS)
        rams = {number: Ram(32, SUBLANES) for number in range(1, vector.REGISTERS)}
        registers = [self.bundle.immediate, *(ram.read_data for ram in rams.values())]

        def operand(field: str) -> Value:
            return delayed(m, select(self.bundle[field], registers), name=field)

        op = delayed(m, self.bundle, name="op")
        m.submodules.logic = logic = LogicUnit()
        wiring.connect(m, wiring.flipped(self.table), logic.table)
        m.d.comb += [
            logic.operation.eq(op.logic),
            *(getattr(logic, name).eq(operand(f"logic_{name}")) for name in "abc"),
            self.stored.eq(operand("data")),
        ]
        results = {
            "data": self.loaded,
            **(_float_slots(m, op, operand, logic.c) if self.floats else {}),
            "logic_to": delayed(m, logic.result, _FAST - LogicUnit.LATENCY, name="logic_result"),
        }
        for number, ram in rams.items():
            m.submodules[f"register{number}"] = ram
            hits, value = {slot: self.targets[slot] == number for slot in results}, self.loaded
            for slot in list(results)[1:]:
                value = Mux(hits[slot], results[slot], value)
            m.d.comb += [
                ram.read_address.eq(self.sublane),
                ram.write.eq(Cat(hits.values()).any()),
                ram.write_address.eq(self.written_sublane),
                ram.write_data.eq(value),
            ]
        return m


def _float_slots(
    m: Module, op: data.View, operand: Callable[[str], Value], divisor: Value
) -> dict[str, Value]:
    """Returns what each writes now."""
    m.submodules.special = special = SpecialUnit()
    m.d.comb += [
        special.function.eq(op.special),
        special.a.eq(operand("special_a")),
        special.c.eq(divisor),
    ]
    addend = operand("add_b") ^ Mux(op.subtract, SIGN, 0)
    total = Adder().of(m, operand("add_a"), addend, "adder")
    product = Multiplier().of(m, operand("multiply_a"), operand("multiply_b"), "multiplier")
    return {
        "special_to": delayed(m, special.result, _SLOW - special.LATENCY, name="special_result"),
        "add_to": delayed(m, total, _FAST - Adder.LATENCY, name="add_result"),
        "multiply_to": delayed(m, product, _FAST - Multiplier.LATENCY, name="multiply_result"),
    }
