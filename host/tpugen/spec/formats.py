"""Defines the number formats that the MXU and the vector unit read and write."""

import enum
from dataclasses import dataclass

import ml_dtypes
import numpy as np


class Format(enum.IntEnum):
    """Names a number format.

    The MXU takes the first four. A WORD is an fp32 that moves unchanged, so it also carries an
    int32.
    """

    INT8 = 0
    BF16 = 1
    E4M3 = 2
    E5M2 = 3
    WORD = 4
    INT16 = 5

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def dtype(self) -> np.dtype:
        types = (np.int8, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)
        return np.dtype((*types, np.float32, np.int16)[self])


# The types of tensor that the vector unit can hold.
TYPES = {format.dtype.name: format for format in Format}
TYPES |= dict.fromkeys(("int32", "uint32"), Format.WORD)
TYPES |= dict.fromkeys(("uint16", "float16"), Format.INT16)  # whose routines convert them
TYPES |= dict.fromkeys(("uint8", "bool"), Format.INT8)


class Addition(enum.IntEnum):
    """Says how words that arrive are added to those that are there. With NONE they replace them."""

    NONE = 0
    FLOAT = 1
    INTEGER = 2


def addition_of(dtype: str) -> Addition:
    return {"float32": Addition.FLOAT, "int32": Addition.INTEGER}[dtype]


@dataclass(frozen=True)
class Encoding:
    """Describes a narrow float. Codes leave out the sign; those above `largest` are not finite."""

    exponent_bits: int
    fraction_bits: int
    largest: int
    infinity: int | None  # without one, overflow gives NaN
    nan: int

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def sign_bit(self) -> int:
        return self.exponent_bits + self.fraction_bits


ENCODINGS = {
    Format.BF16: Encoding(8, 7, 0x7F7F, 0x7F80, 0x7FC0),
    Format.E4M3: Encoding(4, 3, 0x7E, None, 0x7F),
    Format.E5M2: Encoding(5, 2, 0x7B, 0x7C, 0x7E),
}
NAN = 0x7FC0_0000  # the only one that fp32 arithmetic gives
INFINITY = 0x7F80_0000
SIGN = 0x8000_0000
ADDER_LATENCY = 4  # of fp32, in cycles
DIVIDER_LATENCY = 13
