"""Expands sorts into a bitonic network of selects, so that they take the same time on any data."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tpugen.compiler.frontends.jax.equation import Equation

Array = jax.Array
_LAST = np.iinfo(np.int32).max


def _ordered(x: Array) -> Array:
    """Returns int32 keys that sort in the same order as x.

    Floats go by their bits, from −NaN to +NaN, and with −0 before +0.
    """
    if x.dtype == np.uint32:
        return lax.bitcast_convert_type(x ^ np.uint32(1 << 31), np.int32)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x.astype(np.int32)
    bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
    return (bits ^ (bits >> 8 * x.dtype.itemsize - 1) & jnp.iinfo(bits.dtype).max).astype(np.int32)


def _sorted(keys: Sequence[Array], others: Sequence[Array], axis: int) -> list[Array]:
    """Sorts by `keys`, and returns where each element came from, followed by `others` sorted.

    Equal keys keep their order.
    """
    shape = keys[0].shape
    length, size = shape[axis], 1 << (shape[axis] - 1).bit_length()
    columns = [jnp.moveaxis(x, axis, 0).reshape(length, -1) for x in (*keys, *others)]
    spare = [(0, size - length), (0, 0)]
    rows = [
        jnp.pad(x, spare, constant_values=_LAST * (n < len(keys))) for n, x in enumerate(columns)
    ]
    rows.insert(len(keys), lax.broadcasted_iota(np.int32, rows[0].shape, 0))
    for run in range(1, size.bit_length()):
        for gap in reversed(range(run)):
            pairs = [x.reshape(-1, 2, x.shape[1] << gap) for x in rows]
            before, *earlier = reversed(pairs[: len(keys) + 1])
            swaps = before[:, 1] < before[:, 0]
            for x in earlier:
                swaps = jnp.where(x[:, 0] == x[:, 1], swaps, x[:, 1] < x[:, 0])
            swaps ^= (
                np.arange(len(swaps))[:, None] >> run - gap - 1
            ) % 2 == 1  # every other run falls
            rows = [jnp.where(swaps[:, None], x[:, ::-1], x).reshape(size, -1) for x in pairs]
    rest = shape[:axis] + shape[axis + 1 :]
    return [jnp.moveaxis(x[:length].reshape(length, *rest), 0, axis) for x in rows[len(keys) :]]


def sort(e: Equation, *operands: Array) -> list[Array]:
    """Expands `sort`, in which the two zeros are equal, and every NaN comes last."""
    keys = [
        jnp.where(x == x, jnp.where(x == 0, 0, _ordered(x)), _LAST)
        if jnp.issubdtype(x.dtype, jnp.floating)
        else _ordered(x)
        for x in operands[: e["num_keys"]]
    ]
    return _sorted(keys, operands, e["dimension"])[1:]


def top_k(e: Equation, x: Array) -> list[Array]:
    axis = e.parameters.get("axis", -1) % x.ndim
    places, values = _sorted([~_ordered(x)], [x], axis)
    return [lax.slice_in_dim(each, 0, e["k"], axis=axis) for each in (values, places)]
