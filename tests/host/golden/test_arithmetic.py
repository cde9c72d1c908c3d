import math
from fractions import Fraction

from hypothesis import example, given
from hypothesis import strategies as st

from tpugen.golden.arithmetic import rescale

HALF = Fraction(1, 2)


@given(st.integers(-(2**31), 2**31 - 1), st.integers(0, 2**31 - 1), st.integers(0, 31))
@example(-3, 1 << 30, 0)
@example(-6, 1 << 30, 1)
@example(1, 1 << 30, 1)
def test_rescale_rounds_up_and_then_away_from_zero(value, multiplier, shift):
    first = math.floor(Fraction(value * multiplier, 2**31) + HALF)
    second = math.floor(Fraction(abs(first), 2**shift) + HALF)
    assert rescale(value, multiplier, -shift) == (second if first > 0 else -second)
