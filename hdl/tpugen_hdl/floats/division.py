"""Divides and takes square roots, correctly rounded, a bit at a time by trial subtraction."""

import itertools

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.formats import DIVIDER_LATENCY
from tpugen_hdl.floats.rounding import BIAS, FRACTION_BITS, Float, normalised, rounded, unrounded
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, named

# The first bit is that of 1, and may be clear. The last is only to round by.
_BITS = FRACTION_BITS + 3
_STAGES = DIVIDER_LATENCY - 1  # that find bits; the last rounds
# `remainder` is below 4, and `divisor` below 2. For a root, the divisor is the root so far.
_PARTIAL = data.StructLayout(
    {"root": 1, "remainder": _BITS + 2, "divisor": _BITS + 1, "quotient": _BITS}
)


class Divider(wiring.Component):
    """Starts an fp32 division or square root in every cycle."""

    LATENCY = DIVIDER_LATENCY

    def __init__(self) -> None:
        super().__init__(
            {
                "root": In(1),  # asks for √a, and not a / b
                "a": In(32),  # the dividend, or the root's operand
                "b": In(32),  # the divisor
                "result": Out(32),  # `LATENCY` cycles later
            }
        )

    def of(self, m: Module, a: Value, b: Value, name: str, root: Value | int = 0) -> Value:
        m.submodules[name] = self
        m.d.comb += [self.a.eq(a), self.b.eq(b), self.root.eq(root)]
        return self.result

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        x, y, partial = Float(self.a), Float(self.b), Signal(_PARTIAL, name="operands")
        dividend, divisor = (Cat(Const(0, 3), own.fraction, 1) for own in (x, y))
        m.d.comb += [
            partial.root.eq(self.root),
            # A root starts from half of its operand, which is doubled if its power of 2 is odd.
            partial.remainder.eq(Mux(self.root & x.exponent[0], dividend >> 1, dividend)),
            partial.divisor.eq(Mux(self.root, 0, divisor)),
        ]
        ends = (_BITS * stage // _STAGES for stage in range(_STAGES + 1))
        for stage, (first, stop) in enumerate(itertools.pairwise(ends)):
            for step in range(first, stop):
                partial = _next_bit(m, partial, _BITS - 1 - step)
            partial = delayed(m, partial, name=f"stage{stage}")

        parts = self._other_parts(x, y).items()
        parts_later = {name: delayed(m, part, _STAGES, name=name) for name, part in parts}
        # No quotient or root lies halfway between two floats, so the sticky bits can be ones.
        exact = unrounded(m, "exact", Cat(Const(3, 2), partial.quotient), **parts_later)
        result = rounded(m, normalised(m, exact, (1,), "normal"), "nearest")
        m.d.comb += self.result.eq(delayed(m, result, name="finished"))
        return m

    def _other_parts(self, x: Float, y: Float) -> dict[str, Value]:
        """Returns all of the result but its magnitude. A zero's exponent is made to underflow."""
        divides = ~self.root
        exponent = Mux(divides, x.exponent - y.exponent + BIAS, (x.exponent + BIAS) >> 1)
        undefined = y.nan | (x.zero & y.zero) | (x.infinite & y.infinite)
        return {
            "exponent": Mux(x.zero | (divides & y.infinite), -BIAS, exponent),
            "sign": x.sign ^ (divides & y.sign),
            "infinite": x.infinite | (divides & y.zero),
            "nan": x.nan | Mux(divides, undefined, x.sign & ~x.zero),
        }


def _next_bit(m: Module, old: data.View, place: int) -> data.View:
    """To add w to a root q raises its square by 2w × (q + w / 2), so that is what must fit."""
    subtrahend = old.divisor | old.root << place
    difference = named(m, old.remainder - subtrahend, f"difference{place}")
    fits, new = ~difference[-1], Signal(_PARTIAL, name=f"after{place}")
    m.d.comb += [
        new.root.eq(old.root),
        new.remainder.eq(Mux(fits, difference, old.remainder) << 1),
        new.divisor.eq(old.divisor | (old.root & fits) << place + 1),
        new.quotient.eq(old.quotient | fits << place),
    ]
    return new
