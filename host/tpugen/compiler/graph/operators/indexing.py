"""Defines the operators that read or write the entries of a table, by computed indices."""

from typing import Any, Literal

import numpy as np

from tpugen.compiler.graph.ir import Array, Refusal, Tensor
from tpugen.compiler.graph.operators.base import Call, Primitive, Shape

# What an index beyond the table does. "wrap" is a "fault" too, but counts negatives from the end.
Outside = Literal["wrap", "fault", "clip", "skip"]


class Indexing(Primitive, kw_only=True):
    """An indexing operator takes a table and indices as its first two operands."""

    outside: Outside = "wrap"

    def _entries(self, call: Call[Any], indices: Array, size: int) -> tuple[Array, Array]:
        """Returns the entry that each index names, and whether it counts or is skipped."""
        least = -size if self.outside == "wrap" else 0
        inside = np.asarray((least <= indices) & (indices < size))
        if self.outside in ("clip", "skip"):
            return np.clip(indices, 0, size - 1), inside | (self.outside == "clip")
        if not inside.all():
            raise call.node.refusal(f"index {indices[~inside][0]} lies outside an axis of {size}")
        return indices, inside


class Gather(Indexing, name="GATHER"):
    """Reads the entries of a table that the indices name along `axis`.

    If `bag` is set, each run of that many entries is summed, and divided by `divisor`.
    """

    axis: int = 0
    fill: float = 0  # for an entry that is skipped
    bag: int = 0
    divisor: int = 1

    def shape(self, table: Tensor, indices: Tensor) -> Shape:
        axis = self.axis % len(table.shape)
        return (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])

    def check(self, call: Call[Any]) -> None:
        if not self.bag:
            call.require_shape(self.shape(*call.operands))

    def compute(self, call: Call[Any], x: Array, indices: Array) -> Array:
        axis = self.axis % x.ndim
        entries, counts = self._entries(call, indices, x.shape[axis])
        counts = np.reshape(counts, indices.shape + (1,) * (x.ndim - 1 - axis))
        rows = np.where(counts, x.take(entries, axis), np.array(self.fill).astype(x.dtype))
        return rows.reshape(-1, self.bag, x[0].size).sum(1) / self.divisor if self.bag else rows


class GatherNd(Indexing, name="GATHER_ND"):
    """Reads the entries of a table by indices into several of its axes.

    The last axis of the indices holds a place along each of the table's first axes.
    """

    def shape(self, table: Tensor, indices: Tensor) -> Shape:
        *places, depth = indices.shape
        if depth > len(table.shape):
            raise Refusal(f"its indices name {depth} axes of {list(table.shape)}")
        return (*places, *table.shape[depth:])

    def compute(self, call: Call[Any], x: Array, indices: Array) -> Array:
        call.require_shape(self.shape(*call.operands))
        places = np.moveaxis(indices, -1, 0)
        axes = zip(places, x.shape[: len(places)], strict=True)
        return x[tuple(self._entries(call, np.asarray(along), size)[0] for along, size in axes)]


class Scatter(Indexing, name="SCATTER"):
    """Gives the table with a third operand's rows written or added to the indexed entries.

    The entries lie along the table's first axis.
    """

    add: bool = False

    def compute(self, call: Call[Any], x: Array, indices: Array, rows: Array) -> Array:
        entries, counts = self._entries(call, indices.ravel(), len(x))
        table, rows = x.copy(), rows.reshape(-1, *x.shape[1:])
        if self.add:
            np.add.at(table, entries[counts], rows[counts])
        else:
            table[entries[counts]] = rows[counts]
        return table


class Update(Primitive, name="DYNAMIC_UPDATE_SLICE"):
    """Gives the table with new entries written into it, starting at a computed index.

    The index is clipped so that the entries fit.
    """

    def shape(self, table: Tensor, entries: Tensor, start: Tensor) -> Shape:
        return table.shape

    def check(self, call: Call[Any]) -> None:
        table, entries, start = call.operands
        are_alike = (entries.shape[1:], entries.dtype) == (table.shape[1:], table.dtype)
        if not are_alike or entries.size > table.size or (start.size, start.dtype) != (1, "int32"):
            raise call.node.refusal("it must have entries that fit its table, and one int32")
        call.require_shape(table.shape)

    def compute(self, call: Call[Any], x: Array, entries: Array, start: Array) -> Array:
        table, first = x.copy(), min(max(start.item(), 0), len(x) - len(entries))
        table[first : first + len(entries)] = entries
        return table
