"""Describes the logic slot, which compares floats, and does integer and fixed-point steps."""

import functools

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa
from tpugen.spec.formats import NAN
from tpugen.spec.vector import DISTANCE_BITS, HALF_BITS, Logic
from tpugen_hdl.activation.lane import TABLE_WRITE
from tpugen_hdl.floats.conversions import flushed
from tpugen_hdl.floats.rounding import Float
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, flow

Results = dict[tuple[Logic, ...], Value]  # of each group of operations, a cycle after its operands


class LogicUnit(wiring.Component):
    """Starts an operation in every cycle, and uses six DSPs."""

    LATENCY = 4

    def __init__(self) -> None:
        super().__init__(
            {
                "operation": In(Logic),  # comes with its operands
                "a": In(32),  # the first operand
                "b": In(32),  # the second
                "c": In(32),  # SELECT's condition, or RESCALE_WIDE's scale
                "table": In(flow(TABLE_WRITE)),  # writes one of LOOK_UP's entries
                "result": Out(32),  # `LATENCY` cycles later
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        a, b = delayed(m, self.a, name="left"), delayed(m, self.b, name="right")
        operation = delayed(m, self.operation, name="chosen")
        a_later, b_later = delayed(m, a, name="left_later"), delayed(m, b, name="right_later")
        operation_later = delayed(m, operation, name="chosen_later")
        condition = delayed(m, self.c.any(), 2, name="condition")
        product, rounded = self._multiply(m)
        results = {
            (Logic.MOVE,): a_later,
            (Logic.SELECT,): Mux(condition, a_later, b_later),
            (Logic.COPY_SIGN,): Cat(a_later[:31], b_later[31]),
            (Logic.AND,): a_later & b_later,
            (Logic.OR,): a_later | b_later,
            (Logic.XOR,): a_later ^ b_later,
            **_comparisons(m, operation, a, b, a_later, b_later),
            (Logic.INT_MULTIPLY,): product[:32],
            (Logic.INT_MULTIPLY_HIGH,): product[32:64],
            (Logic.LOOK_UP,): self._look_up(m, a),
            **_arithmetic(m, operation, a, b),
            **_shifts(m, operation, a, b),
        }
        result = Signal(32, reset_less=True, name="finished")
        with m.Switch(operation_later):
            for operations, value in results.items():
                with m.Case(*operations):
                    m.d.sync += result.eq(value)
        rounds = Value.cast(operation_later).matches(
            Logic.FIXED_MULTIPLY, Logic.SHIFT_ROUND, Logic.RESCALE_WIDE
        )
        last = Mux(delayed(m, rounds, name="rounds"), rounded, result)
        m.d.comb += self.result.eq(delayed(m, last, name="last"))
        return m

    def _multiply(self, m: Module) -> tuple[Value, Value]:
        """Returns the product, after two cycles; and after three, that shifted and rounded.

        SHIFT_ROUND multiplies by one. Its negative numbers lose a half, so that ties go down.
        """
        a, b = self.a.as_signed(), self.b.as_signed()
        unsigned, shifts, wide = (
            self.operation == each
            for each in (Logic.INT_MULTIPLY_HIGH, Logic.SHIFT_ROUND, Logic.RESCALE_WIDE)
        )
        loses_half = shifts & a[31]
        left = Mux(wide, a.shift_left(8), Mux(unsigned, self.a, a)) + Mux(wide, b, -loses_half)
        right = Mux(wide, self.c[:HALF_BITS], Mux(shifts, 1, Mux(unsigned, self.b, b)))
        distance = Mux(wide, self.c[HALF_BITS:], Mux(shifts, self.b, 31))[:DISTANCE_BITS]

        product = delayed(m, left, name="multiplicand") * delayed(m, right, name="multiplier")
        product = delayed(m, product[:65], name="product")
        halves = Cat(delayed(m, loses_half, 2, name="half"), product).as_signed()
        halves = delayed(m, (halves >> delayed(m, distance, 2, name="places"))[:33], name="halves")
        return product, (halves + 1)[1:33]

    def _look_up(self, m: Module, a: Value) -> Value:
        m.submodules.entries = entries = Ram(32, isa.TABLE_ENTRIES)
        m.d.comb += [
            entries.write.eq(self.table.valid),
            entries.write_address.eq(self.table.payload.index),
            entries.write_data.eq(self.table.payload.entry),
            entries.read_address.eq(a),
        ]
        return entries.read_data


def _comparisons(
    m: Module, operation: Value, a: Value, b: Value, a_later: Value, b_later: Value
) -> Results:
    """Floats and integers share the comparators, but for negative numbers, NaN and −0."""
    x, y = Float(a), Float(b)
    floats = Value.cast(operation) < Logic.INT_ADD
    # In the order of their bits, −0 is below +0; `equal` then overrides that.
    below = Mux(x.sign == y.sign, (a[:31] < b[:31]) ^ (x.sign & floats), x.sign)
    below = delayed(m, below, name="below")
    equal = delayed(m, (a == b) | (floats & x.zero & y.zero), name="equal")
    ordered = delayed(m, ~(floats & (x.nan | y.nan)), name="ordered")
    least = (operation == Logic.MINIMUM) | (operation == Logic.INT_MINIMUM)
    extreme = Mux(below == delayed(m, least, name="least"), a_later, b_later)
    return {
        (Logic.MINIMUM, Logic.MAXIMUM): Mux(ordered, flushed(extreme), NAN),
        (Logic.INT_MINIMUM, Logic.INT_MAXIMUM): extreme,
        (Logic.LESS, Logic.INT_LESS): ordered & below & ~equal,
        (Logic.LESS_EQUAL, Logic.INT_LESS_EQUAL): ordered & (below | equal),
        (Logic.EQUAL, Logic.INT_EQUAL): ordered & equal,
    }


def _arithmetic(m: Module, operation: Value, a: Value, b: Value) -> Results:
    subtracts = operation == Logic.INT_SUBTRACT
    total = delayed(m, (a + Mux(subtracts, ~b, b) + subtracts)[:32], name="total")
    x, low, high = (value.as_signed() for value in (a, b[:HALF_BITS], b[HALF_BITS:]))
    clamped = Mux((x > high) | (low > high), high, Mux(x < low, low, x[:HALF_BITS].as_signed()))
    length = functools.reduce(lambda below, n: Mux(a[n], n + 1, below), range(32), Value.cast(0))
    return {
        (Logic.INT_ADD, Logic.INT_SUBTRACT): total,
        (Logic.CLAMP,): delayed(m, clamped, name="clamped"),
        (Logic.BIT_LENGTH,): delayed(m, length, name="length"),
    }


def _shifts(m: Module, operation: Value, a: Value, b: Value) -> Results:
    """A shift to the left is one to the right, in a mirror."""
    fill = a[31] & (operation == Logic.SHIFT_RIGHT_SIGNED)
    source = Cat(Mux(operation == Logic.SHIFT_LEFT, a[::-1], a), fill).as_signed()
    shifted = Mux(b[5:].any(), fill.replicate(32), (source >> b[:5])[:32])
    shifted = delayed(m, shifted, name="shifted")
    return {
        (Logic.SHIFT_LEFT,): shifted[::-1],
        (Logic.SHIFT_RIGHT, Logic.SHIFT_RIGHT_SIGNED): shifted,
    }
