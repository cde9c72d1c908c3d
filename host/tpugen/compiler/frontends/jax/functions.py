"""Writes pointwise primitives in JAX, in terms of those that the vector unit has."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import Chebyshev, Polynomial

from tpugen.compiler.frontends.jax.equation import Equation

Array = jax.Array
# From M. Giles, "Approximating the erfinv function", 2011: near the middle, and in the tails.
_MIDDLE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_TAILS = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)


def _polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    return functools.reduce(lambda total, each: total * x + each, coefficients)


def _in_float32(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda e, *operands: function(*(x.astype(np.float32) for x in operands)).astype(
        e.result.dtype
    )


def _is_negative(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.int32) < 0


def _atan2(y: Array, x: Array) -> Array:
    """Returns the angle of the point (x, y).

    The angle within an octant is t + t³ p(t²), for a polynomial p and a tangent t of at most 1.
    """
    series = Chebyshev.interpolate(lambda s: (np.arctan(s**0.5) / s**0.5 - 1) / s, 8, (0, 1))
    least, most = jnp.minimum(abs(x), abs(y)), jnp.maximum(abs(x), abs(y))
    tangent = jnp.where(least == most, jnp.sign(least), least / most)
    terms = series.convert(kind=Polynomial).coef[::-1].tolist()
    angle = tangent + tangent * (tangent * tangent) * _polynomial(terms, tangent * tangent)
    angle = jnp.where(abs(y) > abs(x), np.pi / 2 - angle, angle)
    angle = jnp.where(_is_negative(x), np.pi - angle, angle)
    return jnp.where(_is_negative(y), -angle, angle)


def _erf_inv(x: Array) -> Array:
    depth = -jnp.log((1 - x) * (1 + x))
    ratio = jnp.where(
        depth < 5, _polynomial(_MIDDLE, depth - 2.5), _polynomial(_TAILS, jnp.sqrt(depth) - 3)
    )
    return x * jnp.where(abs(x) == 1, np.inf, ratio)


def _nextafter(e: Equation, x: Array, y: Array) -> Array:
    """Returns the next float after x towards y. It compares bits, so that subnormals count."""
    x, y = jnp.broadcast_arrays(x, y)
    whole = jnp.dtype(f"int{8 * x.dtype.itemsize}")
    sign, size = jnp.iinfo(whole).min, jnp.iinfo(whole).max
    start, goal, nan = (lax.bitcast_convert_type(z, whole) for z in (x, y, x.dtype.type(np.nan)))
    shrinks = (start & size > goal & size) | (start ^ goal < 0)
    result = jnp.where(start & size == 0, goal & sign | 1, jnp.where(shrinks, start - 1, start + 1))
    result = jnp.where((start == goal) | ((start | goal) & size == 0), goal, result)
    return lax.bitcast_convert_type(jnp.where((x == x) & (y == y), result, nan), x.dtype)


def round_away(e: Equation, x: Array) -> Array:
    wide = x.astype(np.float32)
    even = lax.round(wide, lax.RoundingMethod.TO_NEAREST_EVEN)
    return jnp.where(abs(wide - even) == 0.5, wide + jnp.sign(wide) / 2, even).astype(x.dtype)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "atan2": _in_float32(_atan2),
    "atan": _in_float32(lambda x: _atan2(x, jnp.ones_like(x))),
    "erf_inv": _in_float32(_erf_inv),
    "nextafter": _nextafter,
}
