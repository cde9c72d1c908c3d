"""Keeps each tensor as an expression for as long as it can, so that chains fuse into one kernel."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tpugen.compiler.expressions import Reduction
from tpugen.compiler.expressions.integers import RANGES, cast
from tpugen.compiler.expressions.values import Value
from tpugen.compiler.graph.ir import Array, Graph, Refusal, Tensor
from tpugen.compiler.graph.quantization import flipped
from tpugen.compiler.kernels import (
    Buffer,
    Kernel,
    Lazy,
    Lookup,
    Map,
    Move,
    NoView,
    Transposition,
    View,
    routines,
)
from tpugen.compiler.kernels.copies import copying, interleaving, side_by_side
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.formats import TYPES

MAX_KERNELS = 1 << 16
BYTES_FOR_A_BANK = 1024  # in a smaller buffer, only the array's integers are sure of their scratch
_CHEAP = 2  # operations that are worth repeating, to save a kernel
_WORTH_TURNING = 32  # elements
Window = tuple[slice, ...]


class Context:
    """Holds the kernels made so far from a graph, and the value of each of its tensors.

    New kernels and buffers go by `name`, which is that of the tensor in hand.

    A tensor may lie in `tables` instead of `tensors`, or in both. A tensor in `parents` is best
    made inside the tensor that it is to be a part of, and `planned` has the places so given out.
    """

    def __init__(self, graph: Graph, config: Config, depth: int = 0) -> None:
        self.graph, self.config, self.readers = graph, config, graph.readers()
        self.name, self.depth = "", depth  # of the counted loops around it
        self.kernels: list[Kernel] = []
        self.tensors: dict[str, Lazy] = {}
        self.tables: dict[str, View] = {}
        self.parents: dict[str, tuple[Tensor, Window]] = {}
        self.planned: dict[str, View] = {}
        self._narrowed: dict[Buffer, dict[tuple[str, ...], View]] = defaultdict(dict)
        self.ages = {name: n for n, node in enumerate(graph.nodes) for name in node.outputs}

    def add(self, kernel: Kernel) -> None:
        if len(self.kernels) >= MAX_KERNELS:
            raise InputError(f"the model needs over {MAX_KERNELS:,} kernels; use a smaller batch")
        self.kernels.append(kernel)
        for view in kernel.writes:
            self._narrowed.pop(view.buffer, None)

    def fresh(self, dtype: str, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        return View.fresh(self.name, dtype, shape, order)

    def constant(self, data: Array) -> View:
        return View.of(f"constant for {self.name}", data)

    def target(self, tensor: Tensor, order: Sequence[int], run: int | None = None) -> View:
        """Returns the place in which a result is to be made.

        That is inside its concatenation, if it has one that leaves the axis `run` a run of bytes.
        """
        if tensor.name not in self.planned:
            view = View.fresh(tensor.name, tensor.dtype, tensor.shape, order)
            if tensor.name in self.parents:
                parent, window = self.parents[tensor.name]
                inside = self.target(parent, order)[window]
                if inside.shape == tensor.shape and (run is None or inside.runs_along(run)):
                    view = inside
            self.planned[tensor.name] = view
        return self.planned[tensor.name]

    def lazy(self, tensor: Tensor) -> Lazy:
        """Returns a tensor's values as they are stored.

        A constant of a type that the core lacks becomes fp32.
        """
        if tensor.name not in self.tensors and tensor.data is not None:
            self.tensors[tensor.name] = Lazy.of(_constant(tensor.name, tensor.data))
        elif tensor.name not in self.tensors:
            view = self.fresh(tensor.dtype, tensor.shape)
            self.copy_table(isa.Gather(), self.tables[tensor.name], view)
            self.tensors[tensor.name] = Lazy.of(view)
        return self.tensors[tensor.name]

    def view(self, tensor: Tensor) -> View:
        """Returns a tensor as the array needs it: in memory, in its own type.

        Along every axis, each element lies after the one before.
        """
        view = (source := self.lazy(tensor)).view
        steps = (s for s, n in zip(view.strides, view.shape, strict=True) if n > 1) if view else [0]
        if not view or view.dtype != source.dtype or min(steps, default=1) <= 0:
            self.tensors[tensor.name] = source = self.stored(source, source.dtype)
        return source.views[0]

    def running_along(self, source: Lazy, axis: int, dtype: str | None = None) -> View:
        """Returns a view of `source` in which the MXU can read `axis` as its channels."""
        source = self._in_type(source, dtype := dtype or source.dtype)
        if (
            (view := source.view)
            and view.dtype == dtype
            and view.runs_along(axis)
            and min(view.strides) >= 0
        ):
            return view
        return self.laid_out(source, dtype, innermost(range(len(source.shape)), axis))

    def _in_type(self, source: Lazy, dtype: str) -> Lazy:
        """Returns `source` converted to `dtype` if it is a whole buffer, or else as it is.

        A buffer is converted once, however many products read it and in whatever order.
        """
        if not (view := source.view) or view.dtype == dtype or not view.covers_buffer:
            return source
        known, key = self._narrowed[view.buffer], (view.dtype, source.dtype, dtype)
        if key not in known:
            flat = view.restrided([view.size], [view.itemsize])
            known[key] = self.laid_out(Lazy.of(flat, source.dtype), dtype)
        strides = [step // view.itemsize * known[key].itemsize for step in view.strides]
        return Lazy.of(known[key].restrided(view.shape, strides))

    def copy_table(self, rule: isa.Indexed, table: View, whole: View) -> None:
        """Copies all of a table to or from `whole`, by a gather or a scatter."""
        every = self.constant(np.arange(table.shape[0], dtype=np.int32))
        self.add(Lookup(self.name, rule, table, every, whole.reshaped(*table.shape)))

    def in_order(self, source: Lazy, dtype: str) -> View:
        """Returns `source` as one run of bytes, which is its own memory if that suits."""
        view = source.view
        if view and view.is_run and view.dtype == dtype:
            return view
        return self.laid_out(source, dtype)

    def laid_out(self, source: Lazy, dtype: str, order: Sequence[int] | None = None) -> View:
        """Writes `source` to new memory, with its axes in `order`, and returns the view."""
        self.write(source, target := self.fresh(dtype, source.shape, order))
        return target

    def copy(self, source: View, target: View, **rest: Any) -> None:
        """Copies bytes by means of the array, which every core has."""
        source = source.broadcast(target.shape)
        if not rest and (kernel := interleaving(self.name, source, target, self.config.rows)):
            return self.add(kernel)
        for old, new in side_by_side([source, target], self.config.cols):
            self.add(copying(self.name, old, new, **rest))

    def write(self, source: Lazy, target: View, reduction: Reduction | None = None) -> None:
        """Adds the kernels that compute `source` into `target`.

        The array takes work that only moves or fills, if it is of bytes or there is no vector unit.
        """
        view, by_array = source.view, target.itemsize == 1 or not has_vector_unit(self.config)
        moves = view and view.dtype == target.dtype and min(view.strides, default=0) >= 0
        if view and moves and by_array and not reduction:
            return self.copy(view.as_bytes(), target.as_bytes())
        if source.value.slot == "constant" and source.dtype == target.dtype in ("int8", "uint8"):
            # A row of anything, times zero, plus the value.
            byte = flipped(np.array(source.value.detail).astype(target.dtype)).item()
            strides = [int(axis == target.order[-1]) for axis in range(len(target.shape))]
            row = self.constant(np.zeros(max(target.shape, default=1), np.int8))
            return self.copy(row.restrided(target.shape, strides), target, gain=0, offset=byte)
        if not self.config.vector:
            raise InputError(f"{self.name!r} needs the vector unit; set vector=1")
        if (source.dtype in RANGES) != (target.dtype in RANGES):
            source = self.cast(source, target.dtype)
        is_longer = reduction or target.dtype == "float16"  # than `apply` left room for
        if is_longer and not routines.compile_map(Map(self.name, source, target, reduction)).fits():
            source = self.stored(source)
        source = source.with_immediates()
        crossed = [] if reduction else [v for v in source.views if _crosses(v, target)]
        if crossed:
            return self._write_across(source, target, crossed)
        self.add(Map(self.name, source, target, reduction))

    def _write_across(self, source: Lazy, target: View, crossed: list[View]) -> None:
        """Transposes the result, or else each operand that lies the other way."""
        if (view := source.view) and view.dtype == target.dtype:
            return self.add(Transposition(self.name, view, target))
        own = View.fresh(self.name, target.dtype, target.shape, crossed[0].order)
        if _crosses(own, target) and not any(_crosses(view, own) for view in source.views):
            self.write(source, own)
            return self.add(Transposition(self.name, own, target))
        order = target.order
        turned = {v: self.laid_out(Lazy.of(v), v.dtype, order) for v in dict.fromkeys(crossed)}
        value = source.value.with_loads(lambda view: Value("load", turned.get(view, view)))
        self.add(Map(self.name, dataclasses.replace(source, value=value), target))

    def assign(self, targets: Sequence[View], sources: Sequence[Lazy]) -> None:
        """Writes all sources to their targets at once, so that no source sees a changed target."""
        changed = {t.buffer for t, x in zip(targets, sources, strict=True) if x.view != t}
        pairs = []
        for target, source in zip(targets, sources, strict=True):
            if any(view.buffer in changed and view != target for view in source.views):
                source = self.stored(source)
            pairs.append((source, target))
        for source, target in pairs:
            if source.view != target:
                self.write(source, target)

    def cast(self, source: Lazy, dtype: str) -> Lazy:
        if cast(source.value, source.dtype, dtype) is source.value:
            return dataclasses.replace(source, dtype=dtype)
        return self.apply(lambda x: cast(x, source.dtype, dtype), source, dtype=dtype)

    def stored(self, source: Lazy, dtype: str | None = None) -> Lazy:
        """Writes `source` to new memory, laid out as its operands are, and returns a load of it."""
        return written(self.laid_out(source, dtype or held(source), source.order), source)

    def once(self, source: Lazy) -> Lazy:
        """Stores `source` if it does any work, so that several kernels can read it."""
        return self.stored(source) if source.operations else source

    def moved(self, source: Lazy, move: Move, dtype: str | None = None) -> Lazy:
        """Rearranges `source` as `move` does: by addressing, after a copy if need be."""
        spreads = move(np.broadcast_to(False, source.shape)).size > source.size
        if spreads and source.operations > _CHEAP:
            source = self.stored(source)
        try:
            return source.through(move)
        except NoView:
            source = written(self.laid_out(source, dtype or held(source)), source)
        try:
            return source.through(move)
        except NoView:
            raise Refusal("no strides give its layout") from None

    def reshaped(self, source: Lazy, shape: Sequence[int], dtype: str | None = None) -> Lazy:
        is_right = tuple(shape) == source.shape
        return source if is_right else self.moved(source, lambda x: x.reshape(shape), dtype)

    def apply(
        self, function: Callable[..., Value], *operands: Lazy, dtype: str | None = None
    ) -> Lazy:
        """Applies a pointwise function, whose result is by default of the first operand's type.

        If one routine cannot hold the whole expression, the largest operands are stored first.
        """
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        spread = functools.partial(np.broadcast_to, shape=shape)
        # Only a change of shape makes new views, so that shared parts stay shared.
        parts = [o if o.shape == shape else self.moved(o, spread) for o in operands]
        while True:
            value = function(*(part.with_immediates().value for part in parts))
            value = value.with_loads(functools.partial(Value, "load"))  # merges what they share
            largest = max(parts, key=lambda part: part.operations)
            largest = largest if largest.operations else next(filter(_is_packed, parts), largest)
            if routines.fits(value) or not (largest.operations or _is_packed(largest)):
                return Lazy(shape, value, dtype or operands[0].dtype)
            stored = self.stored(largest)
            parts = [stored if part is largest else part for part in parts]


def has_room_for_floats(config: Config) -> bool:
    return bool(config.bf16) and config.buffer_bytes >= BYTES_FOR_A_BANK * config.banks


def has_vector_unit(config: Config) -> bool:
    return bool(config.vector) and config.buffer_bytes >= BYTES_FOR_A_BANK * config.banks


def has_float_lanes(config: Config) -> bool:
    return bool(config.vector) and has_room_for_floats(config)


def innermost(order: Sequence[int], axis: int) -> list[int]:
    return sorted(order, key=lambda n: n == axis % len(order))


def _crosses(view: View, target: View) -> bool:
    """Returns whether `view` lies across `target`, and is worth giving to the transposer.

    The transposer must be able to turn it, and be faster than one lane of the vector unit.
    """
    if view.run is None or target.run in (None, view.run) or view.itemsize == 1:
        return False
    moving = (step > 0 for step, size in zip(view.strides, view.shape, strict=True) if size > 1)
    is_plain = all(moving) and min(target.strides) >= 0 and view.nbytes <= view.buffer.nbytes
    return is_plain and view.size >= _WORTH_TURNING


def _is_packed(source: Lazy) -> bool:
    """Returns whether `source` reads float16, whose load alone takes many bundles."""
    return any(view.dtype == "float16" for view in source.views)


def _constant(name: str, data: Array) -> View:
    if data.dtype.name in TYPES:
        return View.of(name, flipped(data)).as_type(data.dtype.name)
    return View.of(name, data.astype(np.float32))


def held(source: Lazy) -> str:
    """Returns the type that keeps all that a register holds of `source`."""
    return source.dtype if source.dtype in RANGES else "float32"


def written(target: View, source: Lazy) -> Lazy:
    same_kind = (source.dtype in RANGES) == (target.dtype in RANGES)
    return Lazy.of(target, source.dtype if same_kind else None)
