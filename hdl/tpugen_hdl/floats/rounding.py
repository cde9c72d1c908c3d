"""Takes a float apart, and puts a result together again."""

from collections.abc import Iterable
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from tpugen.spec.formats import INFINITY, NAN
from tpugen_hdl.pipeline import named

BIAS = 127
FRACTION_BITS = 23


class Float:
    """Takes apart an fp32, or a bf16, which is its upper half."""

    def __init__(self, bits: Value) -> None:
        self.fraction, self.exponent, self.sign = bits[:-9], bits[-9:-1], bits[-1]
        self.zero = self.exponent == 0
        self.infinite = self.exponent.all() & (self.fraction == 0)
        self.nan = self.exponent.all() & (self.fraction != 0)
        self.significand = Mux(self.zero, 0, Cat(self.fraction, 1))


def unrounded(m: Module, name: str, magnitude: Value, **parts: Any) -> data.View:
    """Returns a result on its way. `exponent` is biased, and is that of `magnitude`'s top bit.

    `nan` overrides `infinite`, which overrides the rest.
    """
    fields = {"magnitude": len(magnitude), "exponent": signed(10)}
    result = Signal(data.StructLayout(fields | {"sign": 1, "infinite": 1, "nan": 1}), name=name)
    m.d.comb += [result[key].eq(part) for key, part in (parts | {"magnitude": magnitude}).items()]
    return result


def normalised(m: Module, x: data.View, steps: Iterable[int], name: str) -> data.View:
    """Shifts `x` up by each of `steps`, which are falling powers of two, that loses no bit."""
    magnitude, shift = x.magnitude, Const(0)
    for step in steps:
        fits = named(m, magnitude[-step:] == 0, f"{name}_fits{step}")
        magnitude = named(m, Mux(fits, magnitude << step, magnitude)[: len(magnitude)], name)
        shift |= Mux(fits, step, 0)
    flags = {flag: x[flag] for flag in ("sign", "infinite", "nan")}
    return unrounded(m, name, magnitude, exponent=x.exponent - shift, **flags)


def rounds_up(kept: Value, dropped: Value) -> Value:
    return dropped[-1] & (dropped[:-1].any() | kept[0])


def rounded(m: Module, x: data.View, name: str) -> Value:
    """Returns the fp32 nearest to a normalised `x`."""
    dropped, fraction = x.magnitude[: -FRACTION_BITS - 1], x.magnitude[-FRACTION_BITS - 1 : -1]
    packed = Cat(Const(0, FRACTION_BITS - len(fraction)), fraction, x.exponent)
    if len(dropped):
        # Just under the least normal number, IEEE 754 has one bit less, and so rounds up to it.
        up = rounds_up(fraction, dropped) | (x.exponent == 0)
        packed = named(m, (packed + up)[: len(packed)], f"{name}_packed")
    exponent = packed[FRACTION_BITS:].as_signed()
    finite = Mux(x.magnitude[-1] & (exponent > 0), packed[:31], 0)
    size = Mux(x.infinite | (x.magnitude[-1] & (exponent >= 255)), INFINITY, finite)
    return named(m, Mux(x.nan, NAN, Cat(size, x.sign)), name)
