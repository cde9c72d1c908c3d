"""Converts between fp32 and the other formats, each in `LATENCY` cycles."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.formats import ENCODINGS, NAN, Encoding, Format
from tpugen_hdl.floats.rounding import BIAS, Float, normalised, rounded, rounds_up, unrounded
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, named, require_depth

LATENCY = latencies.CONVERSION


class _Converter(wiring.Component):
    """A narrow number lies in the low bits. It knows the first `formats`, and passes a WORD."""

    def __init__(self, formats: int, **other_ports: wiring.Member) -> None:
        require_depth("a conversion", built=2, stated=LATENCY)
        self.formats = formats
        super().__init__(
            {
                "format": In(Format),  # of the narrow side; comes with `i`
                "i": In(32),  # the number to convert
                "o": Out(32),  # the result, `LATENCY` cycles later
                **other_ports,
            }
        )

    def of(self, m: Module, value: Value, format: Value, name: str) -> Value:
        m.submodules[name] = self
        m.d.comb += [self.i.eq(value), self.format.eq(format)]
        return self.o

    @property
    def _encodings(self) -> list[tuple[Format, Encoding]]:
        return [(format, way) for format, way in ENCODINGS.items() if format < self.formats]


class Widener(_Converter):
    """Converts to fp32. All but a WORD are exact in bf16, the result's upper half."""

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        byte = self.i[:8]
        x = unrounded(m, "integer", abs(byte.as_signed()), exponent=BIAS + 7, sign=byte[7])
        for format, way in self._encodings:
            code = self.i[: way.sign_bit]
            fraction, exponent = code[: way.fraction_bits], code[way.fraction_bits :]
            magnitude, infinite = Cat(fraction, exponent != 0), code == (way.infinity or -1)
            if format == Format.BF16:
                magnitude = Float(self.i[:16]).significand
            parts = unrounded(
                m,
                format.name.lower(),
                magnitude.shift_left(7 - way.fraction_bits),
                exponent=Mux(exponent == 0, 1, exponent) + BIAS - way.bias,
                sign=self.i[way.sign_bit],
                infinite=infinite,
                nan=(code > way.largest) & ~infinite,
            )
            x = x.shape()(Mux(self.format == format, parts, x))
        normal = normalised(m, delayed(m, x, name="parts"), (4, 2, 1), "normal")
        word = delayed(m, self.format == Format.WORD, name="is_word")
        result = Mux(word, delayed(m, self.i, name="word"), rounded(m, normal, "widened"))
        m.d.comb += self.o.eq(delayed(m, result, name="result"))
        return m


class Narrower(_Converter):
    """Converts from fp32. An integer format passes the bits, as WORD does."""

    def __init__(self, formats: int) -> None:
        super().__init__(
            formats,
            saturate=In(1),  # a finite number that is too large becomes the largest
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        x, result = Float(self.i), Signal(32, reset_less=True)
        bits, chosen = delayed(m, self.i, name="bits"), delayed(m, self.format, name="chosen")
        saturates = delayed(m, self.saturate & ~x.infinite, name="saturates")
        m.d.sync += result.eq(bits)
        for format, way in self._encodings:
            name, kept = format.name.lower(), way.fraction_bits
            exponent = named(m, x.exponent + (way.bias - BIAS), f"{name}_exponent")
            # What is kept, a guard bit, and a sticky bit; a subnormal result then shifts down.
            top = Cat(x.significand[: -kept - 2].any(), x.significand[-kept - 2 :])
            if format != Format.BF16:
                wide = Cat(Const(0, 7), top) >> Mux(exponent < -6, 7, (1 - exponent)[:3])
                top = Mux(exponent > 0, top, wide[7:] | wide[:7].any())
            cut = Cat(top[:-1], Mux(exponent > 0, exponent[:8], 0))
            cut = delayed(m, cut, name=f"{name}_cut")
            code = named(m, cut[2:] + rounds_up(cut[2:], cut[:2]), f"{name}_code")
            overflows = code > way.largest
            invalid = Float(bits).nan | (overflows & ~saturates & (way.infinity is None))
            size = Mux(overflows, Mux(saturates, way.largest, way.largest + 1), code)
            with m.If(chosen == format):
                m.d.sync += result.eq(Mux(invalid, way.nan, Cat(size[: way.sign_bit], bits[31])))
        m.d.comb += self.o.eq(result)
        return m


def to_int(m: Module, value: Value) -> Value:
    """Returns an int32, rounded toward zero. It saturates, and NaN gives 0."""
    x = Float(value)
    shifted = Cat(Const(0, 7), x.fraction, 1) >> (BIAS + 30 - x.exponent)[:5]
    size = delayed(m, Mux((x.exponent < BIAS) | x.nan, 0, shifted), name="whole")
    beyond = delayed(m, (x.exponent > BIAS + 30) & ~x.nan, name="beyond")
    sign = delayed(m, x.sign, name="negative")
    result = Mux(beyond, Cat((~sign).replicate(31), sign), Mux(sign, -size, size))
    return delayed(m, result[:32], name="integer")


def flushed(value: Value) -> Value:
    x = Float(value)
    return Mux(x.nan, NAN, Cat(Mux(x.zero, 0, value[:31]), x.sign))
