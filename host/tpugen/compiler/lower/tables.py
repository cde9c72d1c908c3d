"""Lowers indexing to look-ups for the SparseCore, or for one computed index to a DMA copy."""

import math
from typing import Any

import numpy as np

from tpugen.compiler.expressions import integers
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Node, Tensor
from tpugen.compiler.graph.quantization import flipped
from tpugen.compiler.kernels import Copy, Lazy, Lookup, Role, Space, View
from tpugen.compiler.lower.context import Context
from tpugen.spec import isa, sparse
from tpugen.spec.config import Config
from tpugen.spec.formats import TYPES, Addition, addition_of
from tpugen.spec.sparse import Outside

LIMITS = (
    f"it needs a core with sparse=1, and a table of at most {sparse.MAX_ENTRIES:,} entries, "
    f"each of at most {sparse.MAX_PITCH:,} weight rows"
)


def fits(call: ops.Call, config: Config) -> bool:
    """Returns whether the SparseCore can do this gather or scatter."""
    table, indices, *_ = call.operands
    entries = table.shape[call.op.axis if isinstance(call.op, ops.Gather) else 0]
    return (
        bool(config.sparse)
        and table.dtype in TYPES
        and indices.dtype in ("int32", "int64")
        and entries <= sparse.MAX_ENTRIES
        and sparse.pitch(table.nbytes // entries, config) <= sparse.MAX_PITCH
    )


def takes_one(call: ops.Call) -> bool:
    """Returns whether the DMA can do this gather.

    It can if the gather takes one entry of a computed table, and cannot fault.
    """
    table, indices, *_ = call.operands
    op = call.op
    plain = isinstance(op, ops.Gather) and op.outside == "clip" and not (op.axis or op.bag)
    is_one = (indices.size, indices.dtype) == (1, "int32")
    return plain and is_one and table.data is None and table.dtype in TYPES


def only_indexed(context: Context, tensor: Tensor) -> bool:
    """Returns whether the tensor is needed only in weight memory, as a table."""
    readers = context.readers[tensor.name]
    return bool(readers) and all(
        node
        and (
            isinstance(node.op, ops.Scatter)
            or (isinstance(node.op, ops.Gather) and not node.op.axis)
        )
        and tensor.name not in node.inputs[1:]
        and fits(ops.Call.of(context.graph, node), context.config)
        for node in readers
    )


def only_gathered(context: Context, tensor: Tensor) -> bool:
    """Returns whether a loop may keep one table of the tensor for all its turns."""
    calls = [ops.Call.of(context.graph, node) for node in context.readers[tensor.name] if node]
    gathers = all(isinstance(call.op, ops.Gather) and not takes_one(call) for call in calls)
    return gathers and only_indexed(context, tensor)


def as_table(view: View) -> View:
    """Turns a new buffer into a table in weight memory, whose entries lie along its first axis."""
    view.buffer.space = Space.WEIGHTS
    return view.reshaped(view.shape[0], -1)


def gather(context: Context, call: ops.Call[ops.Gather]) -> Lazy:
    source, indices = call.operands
    axis, bag = call.op.axis % len(source.shape), call.op.bag
    call.op.check(call)
    if takes_one(call) and source.name not in context.tables:
        return _one_entry(context, source, indices)
    table, count = table_of(context, source, axis), indices.size // (bag or 1)
    rows = context.fresh(source.dtype, (count, table.shape[1]))
    fill = flipped(np.array(call.op.fill).astype(source.dtype))
    divisor = np.float32(call.op.divisor)
    rule = isa.Gather(**_edges(call), fill=_word(fill), divisor=_word(divisor))
    context.add(Lookup(context.name, rule, table, _indices(context, indices), rows, bag))
    shape = (count, math.prod(source.shape[:axis]), -1)
    entries = Lazy.of(rows).through(lambda x: x.reshape(shape).swapaxes(0, 1))
    return context.reshaped(entries, call.result.shape)


def _one_entry(context: Context, source: Tensor, index: Tensor) -> Lazy:
    whole = context.in_order(context.lazy(source), source.dtype)
    first, offset = whole[0,], _offset(context, whole, index, 1)
    entry = context.fresh(source.dtype, first.shape)
    context.add(Copy(context.name, first, entry, offset=offset))
    return Lazy.of(entry.reshaped(*index.shape, *first.shape))


def _offset(context: Context, whole: View, index: Tensor, count: int) -> View:
    """Returns the offset in bytes of `count` entries from `index` on, clipped so that all exist."""
    chosen = context.apply(
        lambda n: integers.clip(n, 0, whole.shape[0] - count), context.lazy(index)
    )
    place = context.apply(lambda n: integers.multiply(n, whole[0,].nbytes), chosen)
    return context.in_order(place, "int32")


def update(context: Context, call: ops.Call[ops.Update]) -> Lazy:
    """Lowers an update of a table's entries to a copy by the DMA.

    State that nothing else reads is changed where it lies.
    """
    call.op.check(call)
    (table, entries, start), dtype = call.operands, call.result.dtype
    is_replaced = context.graph.state.get(table.name) == call.result.name
    in_place = is_replaced and context.readers[table.name] == [call.node]
    whole = (context.in_order if in_place else context.laid_out)(context.lazy(table), dtype)
    new, count = context.in_order(context.lazy(entries), dtype), entries.shape[0]
    offset = _offset(context, whole, start, count)
    context.add(Copy(context.name, whole[:count,], new, stores=True, offset=offset))
    return Lazy.of(whole)


def scatter(context: Context, call: ops.Call[ops.Scatter]) -> View:
    """Lowers a scatter, and returns its table: the operand's own, if nothing reads that later."""
    source, indices, updates = call.operands
    table = context.tables.get(source.name)
    if table is None or not _may_change(context, table, call.node):
        table = _copied(context, context.lazy(source), source.dtype)
    rows = context.in_order(context.lazy(updates), source.dtype).reshaped(indices.size, -1)
    add = addition_of(source.dtype) if call.op.add else Addition.NONE
    rule = isa.Scatter(**_edges(call), add=add)
    context.add(Lookup(context.name, rule, table, _indices(context, indices), rows))
    return table


def _may_change(context: Context, table: View, node: Node) -> bool:
    """Returns whether the scatter `node` may change `table` where it lies.

    The host knows that an input has changed only if an output is in its place.
    """
    if table.is_constant or context.readers[node.inputs[0]][-1] is not node:
        return False
    if table.buffer.role is Role.SCRATCH:
        return True
    output = _last_version(context, node.outputs[0])
    return output is not None and context.graph.state.get(table.buffer.name, output) == output


def _last_version(context: Context, name: str) -> str | None:
    """Returns the output, if any, that scatters would make of this table where it lies."""
    if (last := context.readers[name][-1]) is None:
        return name
    follows = isinstance(last.op, ops.Scatter) and last.inputs[0] == name
    return _last_version(context, last.outputs[0]) if follows else None


def _edges(call: ops.Call[ops.Indexing]) -> dict[str, Any]:
    outside = call.op.outside
    wraps = outside == "wrap"
    return {"wrap": int(wraps), "outside": Outside.FAULT if wraps else Outside[outside.upper()]}


def _word(value: Array | np.generic) -> int:
    return int.from_bytes((value.tobytes() * 4)[:4], "little")


def _indices(context: Context, tensor: Tensor) -> View:
    if tensor.data is not None:
        return View.of(tensor.name, tensor.data.reshape(-1))
    return context.in_order(context.lazy(tensor), tensor.dtype).reshaped(-1)


def table_of(context: Context, tensor: Tensor, axis: int) -> View:
    """Returns the tensor as a table in weight memory, with `axis` first."""
    if axis == 0 and tensor.name in context.tables:
        return context.tables[tensor.name]
    if tensor.data is None:
        moved = context.lazy(tensor).through(lambda x: np.moveaxis(x, axis, 0))
        table = _copied(context, moved, tensor.dtype)
    else:
        table = as_table(View.of(tensor.name, flipped(np.moveaxis(tensor.data, axis, 0))))
    if axis == 0:
        context.tables[tensor.name] = table
    return table


def _copied(context: Context, source: Lazy, dtype: str) -> View:
    table = as_table(context.fresh(dtype, source.shape))
    context.copy_table(isa.Scatter(), table, context.in_order(source, dtype))
    return table
