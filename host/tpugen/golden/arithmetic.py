"""Does the activation unit's fixed-point arithmetic on arrays."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Integers = NDArray[np.int64]


def wrap(values: ArrayLike, bits: int = 32) -> Integers:
    """Wraps values to `bits` bits, as two's complement overflow does."""
    half = 1 << (bits - 1)
    return (np.asarray(values, np.int64) + half & 2 * half - 1) - half


def multiply_high(a: ArrayLike, b: ArrayLike) -> Integers:
    """Returns a × b / 2³¹, with ties rounded upwards."""
    return (np.asarray(a, np.int64) * np.asarray(b, np.int64) + (1 << 30)) >> 31


def shift_right(values: Integers, shift: ArrayLike) -> Integers:
    """Returns values / 2^shift, with ties rounded away from zero."""
    places = np.asarray(shift, np.int64)
    return np.sign(values) * ((np.abs(values) + (1 << places >> 1)) >> places)


def rescale(values: ArrayLike, multiplier: ArrayLike, exponent: ArrayLike) -> Integers:
    """Returns values × multiplier × 2^(exponent − 31), rounded twice as TFLite Micro does."""
    power = np.asarray(exponent, np.int64)
    shifted = wrap(wrap(values) << np.maximum(power, 0))
    return shift_right(multiply_high(shifted, multiplier), np.maximum(-power, 0))


def clamp(values: Integers, low: ArrayLike, high: ArrayLike) -> Integers:
    """Limits values to the bounds. `high` wins if the bounds cross."""
    return np.minimum(np.maximum(values, low), high)
