"""Lowers TFLite Micro's softmax of bytes and int16, bit for bit, to the vector unit's integers."""

import numpy as np

from tpugen.compiler.expressions import Reduction
from tpugen.compiler.expressions.fixed import Table, bit_length, multiply_fixed, shift_round
from tpugen.compiler.expressions.integers import add, minimum, subtract
from tpugen.compiler.expressions.values import Value
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.meanings import fixed
from tpugen.compiler.graph.meanings.integer import SUM_BITS, softmax_exponentials
from tpugen.compiler.kernels import Lazy
from tpugen.compiler.lower.context import Context
from tpugen.compiler.lower.reductions import reduced

_ONE = 1 << 29  # in the reciprocal's steps


def fits(call: ops.Call) -> bool:
    if type(call.op) is not ops.Softmax:
        return False
    return bool(fixed.wide_softmax(call)) or softmax_exponentials(call) is not None


def softmax(context: Context, call: ops.Call[ops.Softmax]) -> Lazy:
    x, axes = context.once(context.lazy(call.operands[0])), [call.op.axis]
    greatest = reduced(context, x, axes, Reduction.MAXIMUM)
    if steps := fixed.wide_softmax(call):
        powers = context.stored(context.apply(steps.power, x, greatest))
        total = context.once(reduced(context, powers, axes, Reduction.SUM))
        return context.apply(steps.share, powers, context.apply(steps.inverse, total), total)
    table = Table.of("exponentials", np.asarray(softmax_exponentials(call)))
    powers = context.apply(lambda x, most: table[subtract(most, x)], x, greatest, dtype="int32")
    terms = context.apply(lambda power: shift_round(power, 31 - SUM_BITS), powers)
    total = context.once(reduced(context, terms, axes, Reduction.SUM))
    spare = 30 - SUM_BITS - 8 * np.dtype(call.result.dtype).itemsize
    places = context.apply(lambda total: add(bit_length(total), spare), total)

    def share(power: Value, inverse: Value, places: Value) -> Value:
        return fixed.finished(call, shift_round(multiply_fixed(inverse, power), places))

    inverse = context.apply(_reciprocal, total)
    return context.apply(share, powers, inverse, context.stored(places), dtype=call.result.dtype)


def _reciprocal(total: Value) -> Value:
    """Returns the reciprocal of the number from 1 to 2 that has the bits of `total`.

    The result is in Q0.31, and is found by three Newton steps.
    """
    half = total << subtract(31, bit_length(total))
    estimate = add(multiply_fixed(half, round(-32 / 17 * _ONE)), round(48 / 17 * _ONE))
    for _ in range(3):
        error = subtract(_ONE, multiply_fixed(half, estimate))
        estimate = add(estimate, multiply_fixed(estimate, error) << 2)
    return add(estimate, minimum(estimate, subtract(2**31 - 1, estimate)))
