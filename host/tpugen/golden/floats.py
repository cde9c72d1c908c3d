"""Does floating-point arithmetic as the core does.

Ties round to even, fp32 and bf16 have no subnormals, and there is one NaN.
"""

import functools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tpugen.spec.formats import ENCODINGS, INFINITY, NAN, SIGN, Addition, Format

Floats = NDArray[np.float32]
_NAN = np.uint32(NAN).view(np.float32)


def flushed(values: ArrayLike) -> Floats:
    """Rounds values to fp32, and makes each subnormal a zero of the same sign."""
    with np.errstate(all="ignore"):
        floats = np.asarray(values, np.float32)
    bits = floats.view(np.uint32)
    kept = np.where(bits & INFINITY, bits, bits & SIGN).view(np.float32)
    return np.where(floats == floats, kept, _NAN)


def add(a: Floats, b: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return flushed(flushed(a) + flushed(b))


def add_words(a: NDArray[np.int8], b: NDArray[np.int8], addition: int) -> NDArray[np.int8]:
    """Adds two arrays of bytes that hold fp32 or int32 words, as `addition` says."""
    if addition == Addition.INTEGER:
        return (a.view(np.int32) + b.view(np.int32)).view(np.int8)
    return add(a.view(np.float32), b.view(np.float32)).view(np.int8)


def multiply(a: Floats, b: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return flushed(flushed(a) * flushed(b))


def divide(a: Floats, b: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return flushed(flushed(a) / flushed(b))


def to_int(values: Floats) -> NDArray[np.int32]:
    finite = np.nan_to_num(flushed(values).astype(float))
    return np.clip(finite, -(1 << 31), (1 << 31) - 1).astype(np.int32)


@functools.cache
def _magnitudes(format: Format) -> NDArray[np.float64]:
    """Returns the magnitude of each finite code, and of the next code as if it were finite too."""
    way = ENCODINGS[format]
    exponent, fraction = np.divmod(np.arange(way.largest + 2), 1 << way.fraction_bits)
    significand = fraction / (1 << way.fraction_bits) + (exponent > 0)
    return np.ldexp(significand, np.maximum(exponent, 1) - way.bias)


@functools.cache
def _ties(format: Format) -> NDArray[np.float64]:
    return (_magnitudes(format)[:-1] + _magnitudes(format)[1:]) / 2


@functools.cache
def _values(format: Format) -> Floats:
    way = ENCODINGS[format]
    values = np.full(1 << way.sign_bit, np.nan)
    values[: way.largest + 1] = _magnitudes(format)[:-1]
    if way.infinity:
        values[way.infinity] = np.inf
    return flushed(np.concatenate([values, -values]))


def widen(data: NDArray[np.int8], format: Format) -> Floats:
    """Returns, as fp32, the numbers that the bytes along the last axis hold."""
    data = np.ascontiguousarray(data)
    if format in ENCODINGS:
        return _values(format).take(data.view(f"<u{format.itemsize}"))
    return data.view(format.dtype).astype(np.float32)


def narrow(values: Floats, format: Format, *, saturate: bool = False) -> NDArray[np.int8]:
    """Returns the bytes of the values in `format`. An integer keeps the low bytes of an int32."""
    codes = np.ascontiguousarray(values).view(np.uint32)
    if way := ENCODINGS.get(format):
        size = np.abs(flushed(values))
        below, above = (np.searchsorted(_ties(format), size, side) for side in ("left", "right"))
        nearest = np.where(below % 2, above, below)
        if saturate:
            nearest = np.where(np.isinf(size), nearest, np.minimum(nearest, way.largest))
        invalid = np.isnan(size) | ((nearest > way.largest) & (way.infinity is None))
        codes = np.where(invalid, way.nan, nearest | codes >> 31 << way.sign_bit)
    return codes.astype(f"<u{format.itemsize}").view(np.int8)


def add_passes(total: Floats, x: Floats, tiles: Floats) -> Floats:
    """Adds the products of `x` and `tiles` to `total` as the array does, one pass after another.

    The shapes are [pass, M, R], [pass, R, C] and [M, C]. A pass starts from +0, and goes from the
    top row down. Operands have at most bf16's precision.
    """
    (least_x, most_x), (least_weight, most_weight) = _sizes(x), _sizes(tiles)
    # Such products are exact, and they and all sums are multiples of the least normal number.
    is_plain = least_x * least_weight >= 2.0**-110 and most_x * most_weight < 2.0**127
    if is_plain and _sizes(total)[0] >= 2.0**-102 and tiles.shape[-1] > 1:
        with np.errstate(all="ignore"):  # with several columns, einsum adds the rows in turn
            return flushed(functools.reduce(np.add, np.einsum("pmr,prc->pmc", x, tiles), total))
    sums = np.zeros((), np.float32)
    for row in range(x.shape[-1]):
        sums = add(sums, multiply(x[..., row, None], tiles[..., None, row, :]))
    return functools.reduce(add, sums, total)


def _sizes(values: Floats) -> tuple[float, float]:
    """Returns bounds on the magnitudes of the values.

    The first is just under the smallest that is not zero. The second is the largest, and may be
    NaN.
    """
    doubled = values.view(np.uint32) << 1  # without the sign; less one, a zero wraps to the top
    ends = min(int((doubled - np.uint32(1)).min()) >> 1, INFINITY), int(doubled.max()) >> 1
    least, most = np.array(ends, np.uint32).view(np.float32).tolist()
    return least, most
