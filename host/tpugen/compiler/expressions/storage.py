"""Converts, within a routine, the types that a stream does not convert."""

from tpugen.compiler.expressions import integers as ints
from tpugen.compiler.expressions.values import Value, copy_sign, equal, select, to_float, word
from tpugen.spec.formats import INFINITY

_REBIAS = 127 - 15 << 23
_HALF_NORMAL, _HALF_INFINITY, _HALF_NAN = 0x400, 0x7C00, 0x7E00


def decoded(x: Value, dtype: str) -> Value:
    """Returns the value of type `dtype` for which a loaded integer stands.

    Memory holds a uint8 as the int8 that is 128 less.
    """
    if dtype == "float16":
        size = x & 0x7FFF
        wide = select(
            ints.less(size, _HALF_INFINITY), ints.add(size << 13, _REBIAS), size << 13 | INFINITY
        )
        return copy_sign(select(ints.less(size, _HALF_NORMAL), to_float(size) * 2**-24, wide), x)
    return ints.add(x, 128) if dtype == "uint8" else x & 0xFFFF if dtype == "uint16" else x


def encoded(x: Value, dtype: str) -> Value:
    if dtype == "float16":
        size = abs(x)
        small = ints.subtract(size + 0.5, 0x3F00_0000)  # the addition rounds it to steps of 2⁻²⁴
        rounded = ints.add(ints.add(size, 0xFFF - _REBIAS), size >> 13 & 1) >> 13
        code = select(size < 2**-14, small, ints.minimum(rounded, _HALF_INFINITY))
        return select(equal(x, x), code | x >> 16 & 0x8000, word(_HALF_NAN))
    return x ^ 128 if dtype == "uint8" else x
