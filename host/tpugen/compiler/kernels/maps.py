"""Defines expressions over views, and the vector unit's kernel, which computes them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tpugen.compiler.expressions import Reduction, number
from tpugen.compiler.expressions.values import Value
from tpugen.compiler.graph.quantization import flipped
from tpugen.compiler.kernels.views import Move, View


@dataclass(frozen=True)
class Lazy:
    """Stands for a tensor that is not yet computed. Each view that it loads has its shape.

    `dtype` is the tensor's own type, however wide its views and its registers are.
    """

    shape: tuple[int, ...]
    value: Value
    dtype: str

    @classmethod
    def of(cls, view: View, dtype: str | None = None) -> "Lazy":
        return cls(view.shape, Value("load", view), dtype or view.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def view(self) -> View | None:
        """Returns the view that the expression loads, or None if it does anything else."""
        return self.value.detail if self.value.slot == "load" else None

    @functools.cached_property
    def views(self) -> list[View]:
        return [part.detail for part in self.value.parts() if part.slot == "load"]

    @functools.cached_property
    def operations(self) -> int:
        return sum(bool(part.operands) for part in self.value.parts())

    @property
    def order(self) -> list[int]:
        """Returns the axes from the outermost in, as a view without broadcasting has them."""
        long = sum(size > 1 for size in self.shape)
        orders = (view.order for view in self.views if np.count_nonzero(view.strides) == long)
        return next(orders, list(range(len(self.shape))))

    def through(self, move: Move) -> "Lazy":
        shape = move(np.broadcast_to(False, self.shape)).shape
        value = self.value.with_loads(lambda view: Value("load", view.through(move)))
        return Lazy(shape, value, self.dtype)

    def with_immediates(self) -> "Lazy":
        """Replaces each load of a uniform constant by an immediate, which needs no stream."""

        def load(view: View) -> Value:
            if not view.buffer.is_uniform:
                return Value("load", view)
            first = view.array.flat[:1]
            if view.dtype == "uint8":
                first = flipped(first.view(np.int8), "uint8")
            return number(first[0], view.dtype)

        return dataclasses.replace(self, value=self.value.with_loads(load))


@dataclass(frozen=True, eq=False)
class Map:
    """Computes `source` into `target`. A `reduction` combines along the last axis of `source`.

    The maps `beside` this one have its shape, and share its routine, so common parts are done once.
    """

    name: str
    source: Lazy
    target: View
    reduction: Reduction | None = None
    beside: tuple["Map", ...] = ()
    table: View | None = None  # has the entries that its values look up, once no more can join it

    @classmethod
    def of(cls, results: Sequence["Map"]) -> "Map":
        first, *others = (dataclasses.replace(result, beside=()) for result in results)
        return dataclasses.replace(first, beside=tuple(others))

    @property
    def results(self) -> tuple["Map", ...]:
        return self, *self.beside

    @functools.cached_property
    def reads(self) -> list[View]:
        loads = dict.fromkeys(view for each in self.results for view in each.source.views)
        return [*loads, *([self.table] if self.table else [])]

    @property
    def writes(self) -> list[View]:
        return [each.target for each in self.results]

    def with_views(self, change: Callable[[View], View]) -> "Map":
        """Returns the map with `change` applied to each view. The new views must share a shape."""
        load = functools.cache(lambda view: Value("load", change(view)))
        results = []
        for each in self.results:
            value, target = each.source.value.with_loads(load), change(each.target)
            shape = each.source.shape if each.reduction else target.shape
            source = Lazy(shape, value, each.source.dtype)
            results.append(dataclasses.replace(each, source=source, target=target))
        return Map.of(results)

    @property
    def saturates(self) -> bool:
        """Returns whether the store keeps a result finite when it narrows it.

        An fp32 that is narrowed only for the MXU's sake stays finite. The result of a cast may not.
        """
        return self.source.dtype == "float32" != self.target.dtype
