"""Draws numbers that make hard cases: specials, subnormals, ties, cancellation and carries."""

import numpy as np
from numpy.typing import NDArray

from tpugen.golden.floats import Floats

_EXPONENTS = (0, 0, 1, 2, 63, 64, 126, 127, 128, 134, 157, 158, 190, 191, 253, 254, 255, 255)


def awkward_words(random: np.random.Generator, count: int) -> NDArray[np.int32]:
    """Returns a mix of random words, words beside a power of 2, shift distances and zeros."""
    near = random.choice([-1, 1], count) * 2 ** random.integers(0, 32, count)
    near += random.integers(-1, 2, count)
    kinds = [random.integers(0, 1 << 32, count), near, random.integers(-2, 35, count), 0 * near]
    return np.choose(random.choice([0, 0, 1, 1, 2, 2, 3], count), kinds).astype(np.int32)


def awkward_floats(random: np.random.Generator, count: int) -> Floats:
    """Returns floats whose fractions end in runs of zeros or ones, which make ties and carries."""
    anywhere, moderate = random.integers(0, 256, count), random.integers(106, 146, count)
    exponents = [anywhere, moderate, moderate, random.choice(_EXPONENTS, count)]
    exponent = np.choose(random.integers(0, 4, count), exponents)
    fraction, run = random.integers(0, 1 << 23, count), random.integers(0, 28, count)
    ones = (1 << np.minimum(run, 23)) - 1
    fraction = np.choose(
        random.integers(0, 3, count), [fraction, fraction & ~ones, fraction | ones]
    )
    bits = random.integers(0, 2, count) << 31 | exponent << 23 | fraction
    return bits.astype(np.uint32).view(np.float32)


def awkward_pairs(
    random: np.random.Generator, count: int, beside: Floats | None = None
) -> tuple[Floats, Floats]:
    """Returns pairs of awkward floats. `beside`, if it is given, has the first of each pair.

    The second is unrelated to the first, is almost equal to it, lies a few places below it, or
    scales it to an edge of the range.
    """
    a, b = (awkward_floats(random, count).view(np.uint32).astype(np.int64) for _ in range(2))
    a = a if beside is None else beside.view(np.uint32).astype(np.int64)
    exponent, near = a >> 23 & 255, random.integers(-2, 3, count)
    below, edge = random.integers(0, 28, count), random.choice([127, 381], count)

    def with_exponent(wanted: np.ndarray) -> np.ndarray:
        return b & ~(255 << 23) | np.clip(wanted, 0, 255) << 23

    twin = (a ^ b & 1 << 31) + near
    choices = [b, twin, with_exponent(exponent - below), with_exponent(edge - exponent + near)]
    b = np.choose(random.integers(0, 4, count), choices)
    return a.astype(np.uint32).view(np.float32), b.astype(np.uint32).view(np.float32)


def hard_quotients(random: np.random.Generator, count: int) -> tuple[Floats, Floats]:
    """Returns dividends and one divisor, whose quotients each lie just beside a tie.

    An error in even a low bit of a remainder then changes how they round.
    """
    divisor, scale = int(random.integers(1 << 23, 1 << 24)) | 1, 1 << 25
    offsets = 2 * random.integers(-64, 64, count) + 1
    ties = offsets * pow(divisor, -1, scale) % scale  # so that tie × divisor − offset ends in zeros
    ties = np.maximum(ties, scale - ties)  # of 25 bits, which is one more than a float has
    return ((ties * divisor + scale // 2) // scale).astype(np.float32), np.array(
        divisor, np.float32
    )
