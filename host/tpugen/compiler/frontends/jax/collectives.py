"""Writes JAX's collectives in terms of the IR's four, which have chips along the first axis."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tpugen.compiler.frontends.jax.equation import Equation, Unsupported, applied
from tpugen.compiler.graph import operators as ops

Array = jax.Array


def _party(e: Equation, names: Any, *, grouped: bool = True) -> tuple[dict[str, Any], int]:
    """Returns the attributes of a collective over the named axes, and how many chips take part."""
    assert e.mesh  # JAX knows no axis name without one
    axes, chips = e.mesh.axes(names), math.prod(n for _, n in e.mesh.parties(names))
    groups = _groups(e) if grouped else ()
    if groups and sorted(sum(groups, ())) != list(range(chips)):
        raise Unsupported(f"with axis_index_groups that do not have each of 0 to {chips - 1} once")
    if len(set(map(len, groups))) > 1:
        raise Unsupported("with axis_index_groups of different sizes")
    return {"pod": str(e.mesh.pod), "axes": axes, "groups": groups}, len(
        groups[0]
    ) if groups else chips


def _groups(e: Equation) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(map(int, group)) for group in e.parameters.get("axis_index_groups") or ())


def _all_gather(e: Equation, names: Any, x: Array, *, grouped: bool = True) -> Array:
    party, chips = _party(e, names, grouped=grouped)
    return applied(ops.AllGather(**party), (chips, *x.shape), x) if chips > 1 else x[None]


def _dealt(x: Array, axis: int, chips: int) -> Array:
    """Cuts one axis of x into a part for each chip, and lays the parts along a new first axis."""
    return jnp.moveaxis(x.reshape(*x.shape[:axis], chips, -1, *x.shape[axis + 1 :]), axis, 0)


def _reduction(local: Callable[..., Array]) -> Callable[..., Array]:
    """Returns the expansion of a reduction across chips, which `local` does on one chip.

    Under `vmap`, some of the reduced axes are the array's own. The links can only add, so any other
    reduction gathers the chips' arrays first.
    """

    def reduce(e: Equation, x: Array) -> Array:
        if own := [axis for axis in e["axes"] if isinstance(axis, int)]:
            x = local(x, own)
        if not (names := tuple(axis for axis in e["axes"] if not isinstance(axis, int))):
            return x
        if len(set(map(len, _groups(e)))) > 1:
            return local(_own_group(e, names, x, adds=local is lax.reduce_sum), [0])
        if local is not lax.reduce_sum:
            return local(_all_gather(e, names, x), [0])
        party, chips = _party(e, names)
        return applied(ops.AllReduce(**party), x.shape, x) if chips > 1 else x

    return reduce


def _own_group(e: Equation, names: Any, x: Array, *, adds: bool) -> Array:
    """Gathers x from all the chips, for a reduction over groups of several sizes.

    The parts from chips outside this chip's group are replaced by values that do not change the
    result.
    """
    parts = _all_gather(e, names, x, grouped=False)
    numbers = np.zeros(len(parts), np.int32)
    for number, group in enumerate(_groups(e)):
        numbers[list(group)] = number
    inside = numbers == jnp.asarray(numbers)[lax.axis_index(names)]
    return jnp.where(inside.reshape(-1, *[1] * x.ndim), parts, jnp.zeros_like(x) if adds else x)


def _gather(e: Equation, x: Array) -> Array:
    parts = _all_gather(e, e["axis_name"], x)
    return jnp.moveaxis(parts, 0, e["all_gather_dimension"]).reshape(e.result.shape)


def _scatter(e: Equation, x: Array) -> Array:
    party, chips = _party(e, e["axis_name"])
    parts = _dealt(x, e["scatter_dimension"], chips)
    own = applied(ops.ReduceScatter(**party), parts.shape[1:], parts) if chips > 1 else parts
    return own.reshape(e.result.shape)


def _exchange(e: Equation, x: Array) -> Array:
    party, chips = _party(e, e["axis_name"])
    parts = _dealt(x, e["split_axis"], chips)
    parts = applied(ops.AllToAll(**party), parts.shape, parts) if chips > 1 else parts
    return jnp.moveaxis(parts, 0, e["concat_axis"]).reshape(e.result.shape)


def _permute(e: Equation, x: Array) -> Array:
    """Expands `ppermute`. Each chip gathers all the chips' arrays, and picks its own source's."""
    parts = _all_gather(e, e["axis_name"], x)
    sources = np.full(len(parts), len(parts), np.int32)
    for source, target in e["perm"]:
        sources[target] = source
    own = jnp.asarray(sources)[lax.axis_index(e["axis_name"])]
    return jnp.take(parts, own, axis=0, fill_value=0)


def place_along(e: Equation, rank: Array) -> Array:
    """Returns what `axis_index` gives on the chip of that rank."""
    assert e.mesh
    place = jnp.zeros_like(rank)
    for axis, chips in e.mesh.parties(e["axis_name"]):
        own = rank if axis is None else lax.rem(lax.div(rank, e.mesh.pod.span(axis)), chips)
        place = place * chips + own
    return place


def _named_axes(spec: Any) -> list[tuple[int, Any]]:
    return [(axis, names) for axis, names in enumerate(spec) if names]


def own_shard(spec: Any, shape: tuple[int, ...], x: Array) -> Array:
    """Returns this chip's part, of the given shape, of an array that all the chips have.

    The array may be that part already.
    """
    for axis, names in _named_axes(spec) if x.shape != shape else ():
        parts = jnp.moveaxis(
            x.reshape(*x.shape[:axis], -1, shape[axis], *x.shape[axis + 1 :]), axis, 0
        )
        x = lax.dynamic_index_in_dim(parts, lax.axis_index(names), keepdims=False)
    return x


def all_shards(spec: Any, x: Array) -> Array:
    for axis, names in _named_axes(spec):
        x = lax.all_gather(x, names, axis=axis, tiled=True)
    return x


COLLECTIVES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("psum", "psum_invariant"), _reduction(lax.reduce_sum)),
    "pmax": _reduction(lax.reduce_max),
    "pmin": _reduction(lax.reduce_min),
    **dict.fromkeys(("all_gather", "all_gather_invariant"), _gather),
    "reduce_scatter": _scatter,
    "all_to_all": _exchange,
    "ppermute": _permute,
}
