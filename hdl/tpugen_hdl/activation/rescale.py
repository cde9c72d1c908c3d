"""Rescales sums of 32 bits to int8."""

from amaranth import C, Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.isa import MULTIPLIER_BITS, SHIFT_BITS
from tpugen_hdl.pipeline import delayed, require_depth

OUTPUT_RANGE = data.StructLayout({"zero_point": signed(8), "low": signed(8), "high": signed(8)})
_MULTIPLY_STAGES, _DIVIDE_STAGES, _CLAMP_STAGES = 4, 2, 2
_ROUNDING = 1 << 30 - 16


class Rescale(wiring.Component):
    """Computes `clamp(value × multiplier / 2³¹ / 2^shift + zero_point)` as TFLite Micro does.

    The first division rounds ties upwards, and the second away from zero. It takes a value in every
    cycle, and uses four DSPs.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                **self._more_ports(),
                "value": In(signed(32)),  # a sum with its bias
                "multiplier": In(MULTIPLIER_BITS),  # a fraction below 1, which comes with `value`
                "shift": In(SHIFT_BITS),  # places to the right, which also comes with `value`
                "range": In(OUTPUT_RANGE),  # must hold still until the result is out
                "result": Out(signed(8)),  # `latencies.RESCALE` after `value`
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        stages = _MULTIPLY_STAGES + _DIVIDE_STAGES + _CLAMP_STAGES
        require_depth("a rescale", built=stages, stated=latencies.RESCALE)
        product = self._multiply(m)
        m.d.comb += self.result.eq(self._clamp(m, self._divide(m, product)))
        return m

    def _more_ports(self) -> dict[str, wiring.Member]:
        return {}

    def _multiply(self, m: Module) -> Value:
        """Returns `(value × multiplier + 2³⁰) >> 31`, from four products of 16-bit halves."""
        a, b = delayed(m, self.value, name="a"), delayed(m, self.multiplier, name="b")
        a_low, a_high, b_low, b_high = a[:16], a[16:].as_signed(), b[:16], b[16:]
        # The lowest 16 bits cannot carry into the result, so everything below counts in 2¹⁶.
        low_low = delayed(m, (a_low * b_low)[16:], name="low_low")
        low_high = delayed(m, a_low * b_high, name="low_high")
        high_low = delayed(m, a_high * b_low, name="high_low")
        high_high = delayed(m, a_high * b_high, name="high_high")
        cross_terms = delayed(m, low_high + high_low, name="cross_terms")
        outer_terms = delayed(m, (high_high << 16 | low_low) + _ROUNDING, name="outer_terms")
        return _product(m, outer_terms + cross_terms)

    def _divide(self, m: Module, product: Value) -> Value:
        """Returns `product / 2^shift`, rounded, and saturated to nine bits.

        A quotient beyond nine bits is also beyond either clamp, whatever the zero point.
        """
        # The masks are made beside the multiplier's last stage, to be ready with its product.
        shift = delayed(m, self.shift, _MULTIPLY_STAGES - 1, name="shift")
        divides = delayed(m, shift != 0, name="divides")
        half_less_one = delayed(m, ~(C(-1, 31) << shift)[1:31], name="half_less_one")
        remainder_bits = Cat(divides, half_less_one)  # 2^shift − 1

        # Adding half of the divisor rounds a tie up. A negative product gets one less, to go down.
        tie_goes_up = divides & ~product[-1]
        with_carry = Cat(tie_goes_up, product).as_signed() + Cat(1, half_less_one)
        dividend = with_carry[1:34].as_signed()
        dividend = delayed(m, dividend, name="dividend")
        places = delayed(m, shift, 2, name="places")
        # Of the dividend's bits from the eighth up, these end above the quotient's low byte.
        above_low_byte = delayed(m, ~remainder_bits[:24], name="above_low_byte")

        # Only the low byte is shifted. The quotient fits if all above it merely repeats the sign.
        low_byte = delayed(m, (dividend >> places)[:8], name="low_byte")
        negative = delayed(m, dividend[-1], name="negative")
        unlike_sign = dividend[8:32] ^ dividend[-1].replicate(24)
        fits = delayed(m, (unlike_sign & above_low_byte) == 0, name="fits")
        return Cat(Mux(fits, low_byte, (~negative).replicate(8)), negative).as_signed()

    def _clamp(self, m: Module, quotient: Value) -> Value:
        """Adds the zero point and clamps. If the bounds cross, the upper one wins."""
        low, high = self.range.low, self.range.high
        code = delayed(m, quotient + self.range.zero_point, name="unclamped")
        clamped = Mux((code > high) | (low > high), high, Mux(code < low, low, code))
        return delayed(m, clamped[:8], name="clamped")


class SerialRescale(Rescale):
    """Computes what a `Rescale` does, and as soon, but for at most every other cycle's value.

    It uses two DSPs, each twice.
    """

    def _more_ports(self) -> dict[str, wiring.Member]:
        return {"start": In(1)}  # `value` counts in this cycle

    def _multiply(self, m: Module) -> Value:
        """The multiplier's halves change places, to give the cross terms and then the outer."""
        require_depth("a serial multiply", built=2, stated=latencies.SERIAL_RESCALE)
        a = Signal(signed(32), reset_less=True)
        b = Signal(32, reset_less=True)
        m.d.sync += b.eq(Mux(self.start, self.multiplier, b).rotate_left(16))
        with m.If(self.start):
            m.d.sync += a.eq(self.value)
        low = delayed(m, a[:16] * b[:16], name="low")
        high = delayed(m, a[16:].as_signed() * b[16:], name="high")
        cross_terms = delayed(m, low + high + _ROUNDING, name="cross_terms")
        return _product(m, (high << 16 | low[16:]) + cross_terms)


def _product(m: Module, total: Value) -> Value:
    return delayed(m, total[31 - 16 :][:32].as_signed(), name="product")
