"""Describes the fp32 adder and multiplier, and the exact product that the PE shares."""

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.formats import ADDER_LATENCY
from tpugen_hdl.floats.rounding import BIAS, Float, normalised, rounded, unrounded
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, named, require_depth, split


class _Binary(wiring.Component):
    """Starts an operation on two fp32 values in every cycle."""

    LATENCY = ADDER_LATENCY

    def __init__(self) -> None:
        require_depth("an fp32 sum or product", built=4, stated=self.LATENCY)
        super().__init__(
            {
                "a": In(32),  # an fp32
                "b": In(32),  # another, in the same cycle
                "result": Out(32),  # `LATENCY` cycles later
            }
        )

    def of(self, m: Module, a: Value, b: Value, name: str) -> Value:
        m.submodules[name] = self
        m.d.comb += [self.a.eq(a), self.b.eq(b)]
        return self.result


class Adder(_Binary):
    """Its stages order the operands, align and add them, normalise, and round."""

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        exchange = named(m, self.b[:31] > self.a[:31], "exchange")
        large = Float(named(m, Mux(exchange, self.b, self.a), "large"))
        small = Float(named(m, Mux(exchange, self.a, self.b), "small"))
        opposed, gap = self.a[31] ^ self.b[31], (large.exponent - small.exponent)[:8]
        below = Const(0, 3)  # the guard, round and sticky bits
        ordered = unrounded(
            m,
            "ordered",
            Cat(below, large.significand),
            exponent=large.exponent + 1,
            sign=large.sign,
            infinite=large.infinite,
            nan=large.nan | (small.infinite & opposed),
        )
        base = delayed(m, ordered, name="base")
        addend = delayed(m, Cat(below, small.significand), name="addend")
        distance = delayed(m, Mux(gap[5:].any(), 31, gap[:5]), name="distance")
        subtract = delayed(m, opposed, name="subtract")

        lost = addend & ~(Const(-1, len(addend)) << distance)[: len(addend)]
        aligned = named(m, addend >> distance | lost.any(), "aligned")
        total = base.magnitude + Mux(subtract, Cat(~aligned, 1), aligned) + subtract
        magnitude = delayed(m, total[: len(addend) + 1], name="total")
        base, subtract = delayed(m, base, name="later"), delayed(m, subtract, name="subtracted")

        sign = base.sign & ~(subtract & (magnitude == 0))  # x − x is +0
        flags = {name: base[name] for name in ("exponent", "infinite", "nan")}
        exact = unrounded(m, "exact", magnitude, sign=sign, **flags)
        coarse = delayed(m, normalised(m, exact, (16, 8, 4), "coarse"), name="shifted")
        result = rounded(m, normalised(m, coarse, (2, 1), "fine"), "nearest")
        m.d.comb += self.result.eq(delayed(m, result, name="sum"))
        return m


def sum_of_words(m: Module, a: Value, b: Value, integers: Value) -> Value:
    """Adds each pair of 32-bit words, as fp32 or as int32, in `ADDER_LATENCY` cycles."""
    pairs = list(zip(split(a, 32), split(b, 32), strict=True))
    real = Cat(Adder().of(m, x, y, f"adder{n}") for n, (x, y) in enumerate(pairs))
    whole = delayed(m, Cat((x + y)[:32] for x, y in pairs), ADDER_LATENCY, name="integer_sum")
    return Mux(delayed(m, integers, ADDER_LATENCY, name="integers"), whole, real)


def product(m: Module, a: Value, b: Value) -> data.View:
    """Multiplies two floats of one width in a cycle, to within one place of being normalised."""
    x, y = Float(a), Float(b)
    exact = unrounded(
        m,
        "exact",
        Cat(x.fraction, 1) * Cat(y.fraction, 1),
        # Zeros go round the multiplier, as an exponent that is sure to underflow.
        exponent=Mux(x.zero | y.zero, -BIAS, x.exponent + y.exponent - (BIAS - 1)),
        sign=x.sign ^ y.sign,
        infinite=x.infinite | y.infinite,
        nan=x.nan | y.nan | (x.infinite & y.zero) | (x.zero & y.infinite),
    )
    return delayed(m, exact, name="product")


class Multiplier(_Binary):
    """Its stages take the operands, multiply them in four DSPs, normalise, and round."""

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        exact = product(m, delayed(m, self.a, name="left"), delayed(m, self.b, name="right"))
        normal = delayed(m, normalised(m, exact, (1,), "normal"), name="shifted")
        m.d.comb += self.result.eq(delayed(m, rounded(m, normal, "nearest"), name="rounded"))
        return m
