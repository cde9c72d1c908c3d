"""Describes the special slot, which has exp, exp2, log2, rsqrt, the divider and conversions."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import vector
from tpugen.spec.vector import POSITION_BITS, SEGMENT_BITS, TABLE_POINT, Special, parabolas
from tpugen_hdl.floats import conversions
from tpugen_hdl.floats.division import Divider
from tpugen_hdl.floats.rounding import BIAS, FRACTION_BITS, Float, normalised, rounded, unrounded
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed

_WHOLE_BITS = 7  # of an exponential's operand; with more, the result is 0 or infinite
_POWER_LATENCY = 3
_PARABOLA = data.StructLayout({"start": TABLE_POINT + 1, "slope": signed(23), "curve": signed(15)})
# The result is (parabola + addend) × 2^scale, unless a flag says otherwise.
_REDUCED = data.StructLayout(
    {"position": POSITION_BITS, "addend": signed(TABLE_POINT + 9), "scale": signed(9)}
    | dict.fromkeys(("no_parabola", "sign", "infinite", "nan"), 1)
)


class SpecialUnit(wiring.Component):
    """Starts a function in every cycle, and uses seven DSPs and one table."""

    LATENCY = Divider.LATENCY

    def __init__(self) -> None:
        super().__init__(
            {
                "function": In(Special),  # comes with its operands
                "a": In(32),  # the operand, or the dividend
                "c": In(32),  # the divisor
                "result": Out(32),  # `LATENCY` cycles later
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        takes_root = self.function == Special.SQRT
        quotient = Divider().of(m, self.a, self.c, "divider", takes_root)
        divides = takes_root | (self.function == Special.DIVIDE)
        divides = delayed(m, divides, self.LATENCY, name="divides")

        wait = self.LATENCY - 1
        integer = delayed(m, conversions.to_int(m, self.a), wait - conversions.LATENCY, name="int")
        converts = delayed(m, self.function == Special.TO_INT, wait, name="converts")
        result = delayed(m, Mux(converts, integer, self._by_table(m)), name="finished")
        m.d.comb += self.result.eq(Mux(divides, quotient, result))
        return m

    def _by_table(self, m: Module) -> Value:
        """Returns the result a cycle early. TO_FLOAT comes this way too, for the rounding."""
        function = delayed(m, self.function, _POWER_LATENCY, name="chosen")
        reduced = delayed(m, self._reduce(m, function), name="reduced")
        table = delayed(m, Mux(function == Special.EXP, Special.EXP2, function), name="table")
        parabola = self._parabola(m, table, reduced.position)
        x = delayed(m, reduced, 4, name="waited")
        total = delayed(m, Mux(x.no_parabola, 0, parabola) + x.addend, name="total")
        x, bits = delayed(m, x, name="flags"), len(x.addend) - 1
        exact = unrounded(
            m,
            "exact",
            abs(total)[:bits],
            exponent=x.scale + (BIAS + bits - 1 - TABLE_POINT),
            sign=x.sign | (total < 0),
            infinite=x.infinite,
            nan=x.nan,
        )
        exact = delayed(m, exact, name="unsigned")
        coarse = delayed(m, normalised(m, exact, (32, 16, 8), "coarse"), name="shifted")
        fine = delayed(m, normalised(m, coarse, (4, 2, 1), "fine"), name="normal")
        return rounded(m, fine, "nearest")

    def _power(self, m: Module) -> Value:
        """Returns p in fixed point, `_POWER_LATENCY` later, where the exponential of |a| is 2^p."""
        x, point = Float(self.a), vector.POWER_POINT
        gap = (BIAS + _WHOLE_BITS - 1 - x.exponent)[:8]
        largest = Cat(Const(0, _WHOLE_BITS + point - FRACTION_BITS - 1), x.significand)
        size = delayed(m, Mux(gap[6:].any(), 0, largest >> gap[:6]), name="size")
        natural = delayed(m, self.function == Special.EXP, name="natural")
        factor = Mux(natural, vector.FACTORS[Special.EXP], vector.FACTORS[Special.EXP2])
        halves = (size * factor)[point + vector.FACTOR_POINT - POSITION_BITS - 1 :]
        return delayed(m, (delayed(m, halves, name="halves") + 1)[1:], name="power")

    def _reduce(self, m: Module, function: Value) -> data.View:
        """Reduces the operand of `_POWER_LATENCY` cycles ago to a position on its parabola."""
        size, bits = self._power(m), delayed(m, self.a, _POWER_LATENCY, name="bits")
        x, out = Float(bits), Signal(_REDUCED, name="reducing")
        power, below_zero = x.exponent - BIAS, x.sign & ~x.zero
        m.d.comb += [out.position.eq(x.fraction << 1), out.nan.eq(x.nan)]
        with m.Switch(function):
            with m.Case(Special.EXP2, Special.EXP):
                beyond = x.exponent >= BIAS + _WHOLE_BITS
                m.d.comb += [
                    Cat(out.position, out.scale).eq(Mux(x.sign, -size, size)),
                    out.no_parabola.eq(beyond),
                    out.infinite.eq(beyond & ~x.sign),
                ]
            with m.Case(Special.LOG2):
                m.d.comb += [
                    out.addend.eq(power << TABLE_POINT),
                    out.infinite.eq(x.zero | x.infinite),
                    out.nan.eq(x.nan | below_zero),
                ]
            with m.Case(Special.RSQRT):
                m.d.comb += [
                    out.position.eq(Cat(x.fraction, power[0])),
                    out.scale.eq(-(power >> 1)),
                    out.sign.eq(x.sign),
                    out.no_parabola.eq(x.infinite),
                    out.infinite.eq(x.zero),
                    out.nan.eq(x.nan | below_zero),
                ]
            with m.Default():
                m.d.comb += [out.addend.eq(bits.as_signed()), out.scale.eq(TABLE_POINT)]
                m.d.comb += [out.no_parabola.eq(1), out.nan.eq(0)]
        return out

    def _parabola(self, m: Module, table: Value, position: Value) -> Value:
        """Returns the value of `table` at `position`, four cycles later."""
        rest, entry = position[:-SEGMENT_BITS], Signal(_PARABOLA, reset_less=True)
        with m.Switch(Cat(position[-SEGMENT_BITS:], table[:2])):
            for number, coefficients in enumerate(parabolas()):
                with m.Case(number):
                    fields = dict(zip(_PARABOLA.members, coefficients, strict=True))
                    m.d.sync += entry.eq(_PARABOLA.const(fields))
            with m.Default():  # with every case given, Yosys makes it a block RAM
                m.d.sync += entry.eq(0)
        entry, rest = delayed(m, entry, name="coefficients"), delayed(m, rest, 2, name="rest")
        slope = (entry.slope + (entry.curve * rest).shift_right(len(rest)))[: len(entry.slope)]
        slope = delayed(m, slope.as_signed(), name="slope")
        rise = (slope * delayed(m, rest, name="rest_later")).shift_right(len(rest))
        return delayed(m, entry.start, 2, name="start") + delayed(m, rise, name="rise")
