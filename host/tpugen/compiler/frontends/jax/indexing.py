"""Writes JAX's general gather and scatter in terms of two plain ones on the entries of a table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from tpugen.compiler.expressions import working_type
from tpugen.compiler.frontends.jax.equation import Equation, Unsupported, applied
from tpugen.compiler.graph import operators as ops

Array = jax.Array


@dataclass(frozen=True)
class _Windows:
    """Says where slices lie in an operand, once its `indexed` axes are merged into a first one.

    `entries` has the indices' own axes, and then one for each `long` axis: an indexed axis along
    which a slice has several elements.
    """

    indexed: list[int]
    long: list[int]
    others: list[int]
    entries: Array

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        sizes: Sequence[int],
        indices: Array,
        axes: Sequence[int],
        batches: dict[int, int],
        skips: bool,
    ) -> "_Windows":
        """Works out where the slices of the given sizes lie in an operand of that shape.

        `batches` has, for an axis of the operand, the axis of `indices` that goes with it.
        """
        if not axes:
            raise Unsupported("without an index")
        indices, grid = indices.astype(np.int32), indices.shape[:-1]
        indexed = sorted((*axes, *batches))
        long = [n for n in indexed if sizes[n] > 1]
        others = [n for n in range(len(shape)) if n not in indexed]
        if len(indexed) == 1 and not long:  # the SparseCore checks these itself
            return cls(indexed, long, others, indices.reshape(grid))
        starts = {axis: indices[..., n] for n, axis in enumerate(axes)}
        starts |= {axis: lax.broadcasted_iota(np.int32, grid, n) for axis, n in batches.items()}
        entries, inside = jnp.zeros(grid, np.int32), jnp.ones(grid, bool)
        offsets: np.ndarray = np.zeros((), np.int32)
        for axis in indexed:
            start = jnp.clip(starts[axis], 0, shape[axis] - sizes[axis])
            entries, inside = entries * shape[axis] + start, inside & (start == starts[axis])
            offsets = offsets * shape[axis]
            if axis in long:
                offsets = offsets[..., None] + np.arange(sizes[axis], dtype=np.int32)
        if skips:
            entries = jnp.where(inside, entries, math.prod(shape[axis] for axis in indexed))
        return cls(indexed, long, others, entries.reshape(*grid, *[1] * len(long)) + offsets)

    def table(self, x: Array) -> Array:
        entry = (x.shape[n] for n in self.others)
        return x.transpose(*self.indexed, *self.others).reshape(-1, *entry)

    def order(self, window_axes: Sequence[int], dropped: Sequence[int]) -> list[int]:
        """Returns the place in JAX's order of each axis of the table's rows, less the `dropped`."""
        rank = len(self.indexed) + len(self.others)
        places = dict(zip((n for n in range(rank) if n not in dropped), window_axes, strict=True))
        count = self.entries.ndim - len(self.long) + len(places)
        grid = [n for n in range(count) if n not in window_axes]
        single = [n for n in self.indexed if n not in self.long]
        return grid + [places[n] for n in (*self.long, *single, *self.others) if n in places]


def _outside(e: Equation) -> ops.Outside:
    """Returns what a gather does with an index outside its operand.

    Where JAX promises that an index is inside, the index is clipped, as on the CPU.
    """
    return "skip" if e["mode"] == lax.GatherScatterMode.FILL_OR_DROP else "clip"


def gather(e: Equation, x: Array, indices: Array) -> Array:
    how, sizes, outside = e["dimension_numbers"], e["slice_sizes"], _outside(e)
    batches = dict(zip(how.operand_batching_dims, how.start_indices_batching_dims, strict=True))
    windows = _Windows.of(x.shape, sizes, indices, how.start_index_map, batches, outside == "skip")
    wanted = [x.shape[n] if n in windows.indexed else size for n, size in enumerate(sizes)]
    x = x if tuple(wanted) == x.shape else lax.slice(x, [0] * x.ndim, wanted)
    fill = np.asarray(e["fill_value"] or 0, x.dtype).item()
    table, entries = windows.table(x), windows.entries
    op = ops.Gather(fill=fill, outside=outside)
    rows = applied(op, (*entries.shape, *table.shape[1:]), table, entries)
    order = windows.order(how.offset_dims, (*how.collapsed_slice_dims, *batches))
    return rows.reshape([e.result.shape[n] for n in order]).transpose(np.argsort(order).tolist())


def scatter(e: Equation, x: Array, indices: Array, updates: Array, *, add: bool) -> Array:
    how = e["dimension_numbers"]
    # On the CPU, a broken promise drops the update.
    outside: ops.Outside = "clip" if e["mode"] == lax.GatherScatterMode.CLIP else "skip"
    batches = dict(zip(how.operand_batching_dims, how.scatter_indices_batching_dims, strict=True))
    dropped, given = (*how.inserted_window_dims, *batches), iter(how.update_window_dims)
    sizes = [1 if n in dropped else updates.shape[next(given)] for n in range(x.ndim)]
    axes = [*how.scatter_dims_to_operand_dims]
    # A part of an axis that has no index is a window that starts at 0.
    taken = (*axes, *batches)
    if parts := [n for n, size in enumerate(sizes) if size < x.shape[n] and n not in taken]:
        indices = jnp.pad(indices, [(0, 0)] * (indices.ndim - 1) + [(0, len(parts))])
        axes = axes + parts
    windows = _Windows.of(x.shape, sizes, indices, axes, batches, outside == "skip")
    dtype = working_type(x.dtype.name) if add else x.dtype
    table, updates = windows.table(x.astype(dtype)), updates.astype(dtype)
    rows = updates.transpose(windows.order(how.update_window_dims, dropped))
    if not add and e["update_jaxpr"] is not None:
        rows = _combined(e, table, windows.entries, rows, outside)
    table = applied(ops.Scatter(add, outside=outside), table.shape, table, windows.entries, rows)
    order = [*windows.indexed, *windows.others]
    result = table.reshape([x.shape[n] for n in order]).transpose(np.argsort(order).tolist())
    return result.astype(x.dtype)


def _combined(
    e: Equation, table: Array, entries: Array, rows: Array, outside: ops.Outside
) -> Array:
    """Returns, for each update, the value of its entry after all the updates to that entry.

    Each update in turn is compared with all the updates' entries.
    """
    entries = entries.ravel().clip(0, len(table) - 1) if outside == "clip" else entries.ravel()
    scalar = core.jaxpr_as_fun(core.ClosedJaxpr(e["update_jaxpr"], e["update_consts"]))
    combine = jnp.vectorize(lambda old, new: scalar(old, new)[0])

    def step(values: Array, update: tuple[Array, Array]) -> tuple[Array, None]:
        return jnp.where(entries[:, None] == update[0], combine(values, update[1]), values), None

    first = applied(
        ops.Gather(outside="clip"),
        (len(entries), table.size // len(table)),
        table.reshape(len(table), -1),
        entries,
    )
    if e["unique_indices"] and outside != "clip":
        return combine(first, rows.reshape(first.shape))
    return lax.scan(step, first, (entries, rows.reshape(first.shape)))[0]


def scatter_sub(e: Equation, x: Array, indices: Array, updates: Array) -> Array:
    return scatter(e, x, indices, -updates.astype(working_type(x.dtype.name)), add=True)


def _starts(starts: Sequence[Array], slack: Sequence[int]) -> tuple[Array, tuple[int, ...]]:
    """Returns the starts on the axes along which a slice can move, and those axes."""
    axes = tuple(n for n, room in enumerate(slack) if room) or (0,)
    return jnp.stack([starts[n] for n in axes]), axes


def dynamic_slice(e: Equation, x: Array, *starts: Array) -> Array:
    sizes = e["slice_sizes"]
    slack = np.subtract(x.shape, sizes).tolist()
    if (fixed := e.constants(1)) is not None:
        first = np.clip(fixed, 0, slack).astype(int)
        return lax.slice(x, first.tolist(), (first + sizes).tolist())
    indices, axes = _starts(starts, slack)
    how = lax.GatherDimensionNumbers(tuple(range(x.ndim)), (), axes)
    return lax.gather(x, indices, how, sizes, mode="clip")


def dynamic_update_slice(e: Equation, x: Array, update: Array, *starts: Array) -> Array:
    slack = np.subtract(x.shape, update.shape)
    if (fixed := e.constants(2)) is not None:
        first = np.clip(fixed, 0, slack)
        margins = list(zip(first.tolist(), (slack - first).tolist(), strict=True))
        return jnp.where(np.pad(np.ones(update.shape, bool), margins), jnp.pad(update, margins), x)
    indices, axes = _starts(starts, slack.tolist())
    how = lax.ScatterDimensionNumbers(tuple(range(x.ndim)), (), axes)
    return lax.scatter(x, indices, update, how, mode="clip")
