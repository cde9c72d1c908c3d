"""The steps around a product whose operand or result is wider than a byte.

They take integers as they are stored. `meanings/fixed.py` has their forms.
"""

from tpugen.compiler.graph.operators.conversions import Unscaled
from tpugen.compiler.graph.operators.pointwise import Binary, Unary


class FixedStep(Unscaled):
    pass


class HighByte(FixedStep, Unary, name="HIGH_BYTE"):
    """Of an int16."""


class LowByte(FixedStep, Unary, name="LOW_BYTE"):
    """Of an int16, less 128."""


class JoinSums(FixedStep, Binary, name="JOIN_SUMS"):
    """256 times the first, and the second."""


class RescaleSums(FixedStep, name="RESCALE_SUMS"):
    """After the sums come a multiplier in Q0.31, a shift to the left, and one to the right."""

    arity = 4


class RescaleWide(FixedStep, name="RESCALE_WIDE"):
    """Of the sums of high bytes and of low ones, by a third operand as the vector unit takes it."""

    arity = 3
