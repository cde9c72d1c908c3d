"""Defines the steps around a product whose operand or result is wider than a byte.

The steps take integers as they are stored. `meanings/fixed.py` has their arithmetic.
"""

from tpugen.compiler.graph.operators.conversions import Unscaled
from tpugen.compiler.graph.operators.pointwise import Binary, Unary


class FixedStep(Unscaled):
    pass


class HighByte(FixedStep, Unary, name="HIGH_BYTE"):
    """Gives the high byte of an int16."""


class LowByte(FixedStep, Unary, name="LOW_BYTE"):
    """Gives the low byte of an int16, less 128."""


class JoinSums(FixedStep, Binary, name="JOIN_SUMS"):
    """Adds 256 times its first operand to its second."""


class RescaleSums(FixedStep, name="RESCALE_SUMS"):
    """Rescales a product's sums in fixed point.

    Its operands are the sums, a multiplier in Q0.31, a shift to the left, and one to the right.
    """

    arity = 4


class RescaleWide(FixedStep, name="RESCALE_WIDE"):
    """Joins the sums of the high bytes to those of the low bytes, and rescales them.

    A third operand holds the scale, in the form that the vector unit takes.
    """

    arity = 3
