"""One lane of the vector unit: its registers, and the slots between them."""

import itertools

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa, vector
from tpugen.spec.config import Config
from tpugen.spec.formats import NAN, SIGN
from tpugen.spec.vector import SUBLANES, Logic
from tpugen_hdl.floats.arithmetic import Adder, Multiplier
from tpugen_hdl.floats.conversions import flushed
from tpugen_hdl.floats.rounding import Float
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, select
from tpugen_hdl.unit import layout_of
from tpugen_hdl.vector.special import SpecialUnit

_ONE = 0x3F80_0000
# A result is written in the last cycle before the next bundle reads its sublane.
WRITE_STAGE = SUBLANES - 1
SLOW_WRITE_STAGE = WRITE_STAGE + SUBLANES * (vector.SLOW - 1)
OPERAND_STAGE = 2
_SLOTS = ("data", "special_to", "add_to", "multiply_to", "logic_to")  # a later one wins
TARGETS = data.StructLayout(dict.fromkeys(_SLOTS, range(vector.REGISTERS)))
# The last fields of SET_BUNDLE, which are the same in every configuration.
_FIELDS = layout_of(isa.SetBundle, Config.preset("train")).members
BUNDLE = data.StructLayout(dict(itertools.dropwhile(lambda f: f[0] != "access", _FIELDS.items())))


class VectorLane(wiring.Component):
    """Each register is a RAM with a word for each sublane, so every slot can write in one cycle.

    Stages count from `sublane`, and `bundle` comes in stage 1. `stored` is in `OPERAND_STAGE`.
    `targets`, `written_sublane` and `loaded` are due in the stage that writes.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "sublane": In(range(SUBLANES)),
                "bundle": In(BUNDLE),
                "stored": Out(32),
                "targets": In(TARGETS),
                "written_sublane": In(range(SUBLANES)),
                "loaded": In(32),
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        rams = {number: Ram(32, SUBLANES) for number in range(1, vector.REGISTERS)}
        registers = [self.bundle.immediate, *(ram.read_data for ram in rams.values())]

        def operand(field: str) -> Value:
            return delayed(m, select(self.bundle[field], registers), name=field)

        op = delayed(m, self.bundle, name="op")
        m.submodules.special = special = SpecialUnit()
        m.d.comb += [special.function.eq(op.special), special.a.eq(operand("special_a"))]
        m.d.comb += self.stored.eq(operand("data"))
        addend = operand("add_b") ^ Mux(op.subtract, SIGN, 0)
        total = Adder().of(m, operand("add_a"), addend, "adder")
        product = Multiplier().of(m, operand("multiply_a"), operand("multiply_b"), "multiplier")
        logic = self._logic(m, op.logic, *(operand(f"logic_{name}") for name in "abc"))

        fast, slow = WRITE_STAGE - OPERAND_STAGE, SLOW_WRITE_STAGE - OPERAND_STAGE
        results = (
            self.loaded,
            delayed(m, special.result, slow - SpecialUnit.LATENCY, name="special_result"),
            delayed(m, total, fast - Adder.LATENCY, name="add_result"),
            delayed(m, product, fast - Multiplier.LATENCY, name="multiply_result"),
            delayed(m, logic, fast - 1, name="logic_result"),
        )
        for number, ram in rams.items():
            m.submodules[f"register{number}"] = ram
            hits, value = [self.targets[slot] == number for slot in _SLOTS], results[0]
            for hit, result in zip(hits[1:], results[1:], strict=True):
                value = Mux(hit, result, value)
            m.d.comb += [
                ram.read_address.eq(self.sublane),
                ram.write.eq(Cat(hits).any()),
                ram.write_address.eq(self.written_sublane),
                ram.write_data.eq(value),
            ]
        return m

    def _logic(self, m: Module, operation: Value, a: Value, b: Value, c: Value) -> Value:
        """A cycle later."""
        x, y = Float(a), Float(b)
        # In the order of their bits, −0 is below +0; the comparisons then make them equal.
        below = Mux(x.sign == y.sign, (a[:31] < b[:31]) ^ x.sign, x.sign)
        equal = delayed(m, (a == b) | (x.zero & y.zero), name="equal")
        ordered = delayed(m, ~(x.nan | y.nan), name="ordered")
        below, chosen = delayed(m, below, name="below"), delayed(m, ~Float(c).zero, name="chosen")
        a, b, result = delayed(m, a, name="a"), delayed(m, b, name="b"), Signal(32)
        operation = delayed(m, operation, name="operation")
        extreme = Mux(ordered, flushed(Mux(below == (operation == Logic.MINIMUM), a, b)), NAN)
        with m.Switch(operation):
            for cases, value in (
                ([Logic.MOVE], a),
                ([Logic.MINIMUM, Logic.MAXIMUM], extreme),
                ([Logic.LESS], Mux(ordered & below & ~equal, _ONE, 0)),
                ([Logic.LESS_EQUAL], Mux(ordered & (below | equal), _ONE, 0)),
                ([Logic.EQUAL], Mux(ordered & equal, _ONE, 0)),
                ([Logic.SELECT], Mux(chosen, a, b)),
                ([Logic.COPY_SIGN], Cat(a[:31], b[31])),
            ):
                with m.Case(*cases):
                    m.d.comb += result.eq(value)
        return result
