"""Proves the float units equal to exact arithmetic that is rounded once, for every operand."""

from typing import Any

import numpy as np
from amaranth import Array, Cat, Const, Module, Mux, Signal, Value

from tpugen.spec.formats import INFINITY, NAN, SIGN, Format
from tpugen_cosim.formal.harness import Harness
from tpugen_cosim.formal.prover import Proof
from tpugen_hdl.floats import arithmetic, conversions
from tpugen_hdl.matrix import pe
from tpugen_hdl.pipeline import named

_ONE, _LEAST_NORMAL = 0x3F80_0000, 0x0080_0000
_FAR_APART = 27  # places, from which the smaller addend is under an eighth of the last place


class _Number:
    """Reads an fp32 or a bf16 as `whole` × 2^`power`. A subnormal number counts as zero."""

    def __init__(self, bits: Value) -> None:
        fraction, exponent, self.sign = bits[:-9], bits[-9:-1], bits[-1]
        self.whole = Mux(exponent == 0, 0, Cat(fraction, 1))
        self.power = exponent - 127 - len(fraction)
        self.is_infinite, self.is_nan = (exponent.all() & (fraction.any() == n) for n in (0, 1))


def _nearest(m: Module, whole: Value, power: Value) -> Value:
    """Returns the bits of the fp32 nearest to `whole` × 2^`power`, or 0 if that is subnormal."""
    whole, power = named(m, whole, "whole"), named(m, power, "power")
    top, aligned = Signal(range(len(whole))), Signal(max(len(whole), 26))
    for place in range(len(whole)):
        with m.If(whole[place]):
            m.d.comb += [top.eq(place), aligned.eq(whole << len(aligned) - 1 - place)]
    kept, rest, half = aligned[-24:], aligned[:-24], 1 << len(aligned) - 25
    exponent = named(m, power + top + 127, "exponent")
    bits = (exponent - 1 << 23) + kept + ((rest > half) | ((rest == half) & kept[0]))
    # Subnormal numbers are twice as far apart, so the midpoint below the least normal is all ones.
    tiny = Mux((exponent == 0) & kept.all(), _LEAST_NORMAL, 0)
    return Mux(whole == 0, 0, Mux(exponent < 1, tiny, Mux(bits < INFINITY, bits, INFINITY)))[:31]


def _sum(m: Module, a: Value, b: Value) -> Value:
    swap = a[:31] < b[:31]
    x, y = (_Number(named(m, Mux(swap, *pair), "operand")) for pair in ((b, a), (a, b)))
    gap = (x.power - y.power)[:8]
    small = Mux(gap < _FAR_APART, (y.whole << _FAR_APART) >> gap[:5], y.whole.any())
    exact = (x.whole << _FAR_APART) + Mux(x.sign == y.sign, small, -small)
    size = _nearest(m, exact[: 25 + _FAR_APART], x.power - _FAR_APART)
    sign = Mux(exact == 0, x.sign & y.sign, x.sign)
    is_nan = x.is_nan | y.is_nan | (x.is_infinite & y.is_infinite & (x.sign != y.sign))
    return Mux(is_nan, NAN, Cat(Mux(x.is_infinite, INFINITY, size), sign))


def _product(m: Module, a: Value, b: Value) -> Value:
    x, y = _Number(a), _Number(b)
    exact = Value.cast(sum(Mux(bit, x.whole << place, 0) for place, bit in enumerate(y.whole)))
    size = _nearest(m, exact[: 2 * len(x.whole)], x.power + y.power)
    is_infinite = x.is_infinite | y.is_infinite
    is_nan = x.is_nan | y.is_nan | (is_infinite & ((x.whole == 0) | (y.whole == 0)))
    return Mux(is_nan, NAN, Cat(Mux(is_infinite, INFINITY, size), x.sign ^ y.sign))


def _adder(h: Harness, hdl: Any) -> None:
    adder = hdl.Adder()
    h.place(adder)
    h.free(adder.a, adder.b)
    a, b = (h.past(operand, adder.LATENCY) for operand in (adder.a, adder.b))
    is_right = named(h.m, adder.result == _sum(h.m, a, b), "is_right")
    gap = abs(a[23:31] - b[23:31])
    for n in range(_FAR_APART + 1):  # the solver is far quicker with one alignment at a time
        when = gap == n if n < _FAR_APART else gap >= n
        h.rule(f"a sum of operands {n} places apart is the nearest", is_right, when)
    h.goal = (a == _ONE + 1) & (adder.result == _ONE + 2) & (b[:23] == 0) & (b < 0x3400_0000)


def _element(h: Harness, hdl: Any) -> None:
    block = hdl.FloatProcessingElement(17, 32, arithmetic.Adder.LATENCY)
    with h.hollow(hdl, "Adder") as adders:
        h.place(block)
    (adder,) = adders
    h.free(block.x_in, block.swap_in, block.load_in, block.weight_in, block.sum_in, adder.result)
    lead = block.PRODUCT_LATENCY
    x, weight = h.past(block.x_in, lead), h.past(block.weight, lead - 1)
    term = Mux(x[16], _product(h.m, x[:16], weight[:16]), SIGN)
    h.rule("the term is the nearest to the exact product", adder.b == term, h.past(h.begun, 2))
    around = Cat(adder.a, block.sum_out) == Cat(block.sum_in, adder.result)
    h.rule("the sum goes through the adder", around)
    h.goal = (adder.b == _LEAST_NORMAL) & (x[:16] != _ONE >> 16)


def _widener(h: Harness, hdl: Any) -> None:
    block = hdl.Widener(len(Format))
    h.place(block)
    h.free(block.i, block.format)
    code, format = (h.past(port, conversions.LATENCY) for port in (block.i, block.format))
    for narrow in (Format.INT8, Format.E4M3, Format.E5M2):
        values = np.arange(256, dtype=np.uint8).view(narrow.dtype).astype(np.float32)
        bits = np.where(np.isnan(values), NAN, values.view(np.uint32)).tolist()
        expected = Array(Const(each, 32) for each in bits)[code[:8]]
        h.rule(f"{narrow.name} has numpy's value", block.o == expected, format == narrow)
    x = _Number(code[:16])
    same = Mux(x.is_nan, NAN, Mux(x.whole == 0, x.sign << 31, code[:16] << 16))
    h.rule("BF16 keeps its value", block.o == same, format == Format.BF16)
    h.rule("the value fits in bf16", block.o[:16] == 0, format != Format.WORD)
    h.goal = (format == Format.E4M3) & (block.o == _ONE - (9 << 23))  # its least subnormal number


_ADDER_FAULTS = {
    "addend >> distance | lost.any()": "addend >> distance",
    "Mux(gap[5:].any(), 31, gap[:5])": "Mux(gap[5:7].any(), 31, gap[:5])",
    "base.sign & ~(subtract & (magnitude == 0))": "base.sign",
    "(small.infinite & opposed)": "small.infinite",
}
_ELEMENT_FAULTS = {'(1,), "normal"': '(), "normal"', '"nearest"), SIGN)': '"nearest"), 0)'}
_WIDENER_FAULTS = {
    "Mux(exponent == 0, 1, exponent)": "exponent",
    "(code > way.largest) & ~infinite": "(code >= way.largest) & ~infinite",
}
PROOFS = [
    Proof("fp32_adder", arithmetic, _adder, _ADDER_FAULTS, quick=False),
    Proof("bf16_multiplier", pe, _element, _ELEMENT_FAULTS, quick=False),
    Proof("fp8_widener", conversions, _widener, _WIDENER_FAULTS),
]
