"""Expands JAX's random keys and their Threefry bits. A key is two uint32 along one more axis."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.extend.random import threefry_prng_impl as threefry

from tpugen.compiler.frontends.jax.equation import Equation

Array = jax.Array
# Threefry-2x32 with 20 rounds: Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011.
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD1_1BDA


def is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def described(aval: Any) -> tuple[tuple[int, ...], str]:
    """Returns the shape and the type of the tensor for one of JAX's abstract values.

    A key of a generator other than Threefry keeps its own type, which is refused later.
    """
    if aval.dtype.name == "key<fry>":
        return (*aval.shape, 2), "uint32"
    return aval.shape, aval.dtype.name


def to_bits(value: Any) -> Any:
    return jax.random.key_data(value) if is_key(getattr(value, "dtype", float)) else value


def from_bits(bits: Any, aval: Any) -> Any:
    return jax.random.wrap_key_data(bits, impl="threefry2x32") if is_key(aval.dtype) else bits


def _threefry(e: Equation, *operands: Array) -> list[Array]:
    first, second, low, high = operands
    keys = [first, second, first ^ second ^ jnp.uint32(_PARITY)]
    low, high = low + keys[0], high + keys[1]
    for turn in range(1, 6):
        for places in _ROTATIONS[(turn - 1) % 2]:
            low += high
            high = (high << places | high >> 32 - places) ^ low
        low, high = low + keys[turn % 3], high + (keys[(turn + 1) % 3] + turn)
    return [jnp.broadcast_to(half, e.result.shape) for half in (low, high)]


def _for_each(function: Callable[..., Array], axes: int) -> Callable[..., Array]:
    for _ in range(axes):
        function = jax.vmap(function)
    return function


def _fold_in(e: Equation, keys: Array, data: Array) -> Array:
    shape = e.result.shape
    return _for_each(threefry.fold_in, len(shape) - 1)(
        jnp.broadcast_to(keys, shape), jnp.broadcast_to(data, shape[:-1])
    )


def _bits(e: Equation, keys: Array) -> Array:
    draw = functools.partial(threefry.random_bits, bit_width=e["bit_width"], shape=e["shape"])
    return _for_each(draw, keys.ndim - 1)(keys)


def _split(e: Equation, keys: Array) -> Array:
    return _for_each(lambda key: threefry.split(key, e["shape"]), keys.ndim - 1)(keys)


def on_halves(equation: core.JaxprEqn, e: Equation, *operands: Array) -> list[Array]:
    """Expands a primitive that only moves keys, by applying it to each of their two words."""
    kinds = [is_key(var.aval.dtype) for var in equation.invars]  # type: ignore[attr-defined]
    parameters = {name: None if name == "fill_value" else x for name, x in e.parameters.items()}
    halves = (
        jax.tree.leaves(
            equation.primitive.bind(
                *(x[..., n] if key else x for x, key in zip(operands, kinds, strict=True)),
                **parameters,
            )
        )
        for n in range(2)
    )
    return [jnp.stack(pair, -1) for pair in zip(*halves, strict=True)]


# These are traced on the keys' words.
RANDOM: dict[str, Callable[..., Any]] = {
    "threefry2x32": _threefry,
    "random_seed": lambda e, seeds: _for_each(threefry.seed, seeds.ndim)(seeds),
    "random_split": _split,
    "random_fold_in": _fold_in,
    "random_bits": _bits,
    **dict.fromkeys(("random_wrap", "random_unwrap", "random_clone"), lambda e, keys: keys),
}
