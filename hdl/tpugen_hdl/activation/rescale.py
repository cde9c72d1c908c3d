"""Requantisation from 32 bits to int8."""

from amaranth import C, Cat, Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.isa import MULTIPLIER_BITS, SHIFT_BITS
from tpugen_hdl.pipeline import delayed

OUTPUT_RANGE = data.StructLayout({"zero_point": signed(8), "low": signed(8), "high": signed(8)})


class Rescale(wiring.Component):
    """`clamp(value × multiplier / 2³¹ / 2^shift + zero_point)`, rounded as TFLite Micro does.

    The first division rounds ties upwards, the second away from zero. One result a cycle, after
    `LATENCY`; `range` must hold still meanwhile. Four DSPs.
    """

    LATENCY = 8

    def __init__(self) -> None:
        super().__init__(
            {
                "value": In(signed(32)),
                "multiplier": In(MULTIPLIER_BITS),
                "shift": In(SHIFT_BITS),
                "range": In(OUTPUT_RANGE),
                "result": Out(signed(8)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        product = self._multiply_high(m)

        # Add half of the divisor, or one less for a negative product, then drop the low bits.
        shift = delayed(m, self.shift, 3, name="shift")
        below_half = delayed(m, ~(C(-1, 31) << shift)[1:31], name="below_half")
        rounds = delayed(m, shift != 0, name="rounds")
        round_up = rounds & ~product[-1]
        nudged = delayed(m, (product + below_half + round_up)[:33].as_signed(), name="nudged")
        late_shift = delayed(m, shift, 2, name="late_shift")
        scaled = delayed(m, (nudged >> late_shift)[:8], name="scaled")

        # Nine bits are enough to stay beyond either clamp, whatever the zero point.
        beyond = delayed(m, ~Cat(rounds, below_half)[:24], name="beyond")
        negative = delayed(m, nudged[-1], name="negative")
        fits = delayed(m, (nudged[8:32] ^ nudged[-1].replicate(24)) & beyond == 0, name="fits")
        narrow = Cat(Mux(fits, scaled, (~negative).replicate(8)), negative).as_signed()
        moved = delayed(m, narrow + self.range.zero_point, name="moved")
        low, high = self.range.low, self.range.high
        clamped = Mux((moved > high) | (low > high), high, Mux(moved < low, low, moved))
        m.d.comb += self.result.eq(delayed(m, clamped[:8], name="clamped"))
        return m

    def _multiply_high(self, m: Module) -> Value:
        """`(value × multiplier + 2³⁰) >> 31` after four cycles, from 16-bit halves."""
        a, b = delayed(m, self.value, name="a"), delayed(m, self.multiplier, name="b")
        a_low, a_high, b_low, b_high = a[:16], a[16:].as_signed(), b[:16], b[16:]
        low_low = delayed(m, (a_low * b_low)[16:], name="low_low")
        low_high = delayed(m, a_low * b_high, name="low_high")
        high_low = delayed(m, a_high * b_low, name="high_low")
        high_high = delayed(m, a_high * b_high, name="high_high")
        middle = delayed(m, low_high + high_low, name="middle")
        ends = delayed(m, (high_high << 16 | low_low) + (1 << 14), name="ends")
        return delayed(m, (ends + middle)[15:47].as_signed(), name="product")
