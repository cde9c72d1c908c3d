"""Makes fewer passes over memory: maps write their results in place, and share routines."""

import bisect
import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterable

import numpy as np

from tpugen.compiler.expressions.integers import RANGES
from tpugen.compiler.expressions.values import Value
from tpugen.compiler.graph.ir import Array
from tpugen.compiler.kernels import Buffer, Kernel, Lazy, Map, NoView, Role, View, routines
from tpugen.compiler.kernels.work import buffers
from tpugen.spec.formats import TYPES, Format


class _Listing:
    """Holds kernels by their places, and the places that read and write each buffer, in order."""

    def __init__(self, kernels: list[Kernel], lasting: Container[Buffer]) -> None:
        self.kernels: dict[int, Kernel] = {}
        self.readers: dict[Buffer, list[int]] = defaultdict(list)
        self.writers: dict[Buffer, list[int]] = defaultdict(list)
        self._lasting = lasting
        for place, kernel in enumerate(kernels):
            self.put(place, kernel)

    def put(self, place: int, kernel: Kernel) -> None:
        self.kernels[place] = kernel
        for places in self._uses(kernel):
            bisect.insort(places, place)

    def pop(self, place: int) -> Kernel:
        for places in self._uses(self.kernels[place]):
            places.remove(place)
        return self.kernels.pop(place)

    def _uses(self, kernel: Kernel) -> list[list[int]]:
        reads = (self.readers[buffer] for buffer in buffers(kernel.reads))
        return [*reads, *(self.writers[buffer] for buffer in buffers(kernel.writes))]

    def is_private(self, buffer: Buffer) -> bool:
        """Returns whether only these kernels know of the buffer, and just one of them writes it."""
        is_own = buffer.role is Role.SCRATCH and buffer not in self._lasting
        return is_own and len(self.writers[buffer]) == 1

    def can_pass(self, kernel: Kernel, places: range) -> bool:
        """Returns whether `kernel` may change places with all the kernels at `places`."""
        rivals = [self.writers[view.buffer] for view in (*kernel.reads, *kernel.writes)]
        rivals += [self.readers[view.buffer] for view in kernel.writes]
        return not any(place in places for own in rivals for place in own)


def joined(kernels: list[Kernel], lasting: Container[Buffer]) -> list[Kernel]:
    """Returns the kernels with their maps joined. `lasting` has the scratch that is read later."""
    listing = _Listing(kernels, lasting)
    places = [place for place, kernel in enumerate(kernels) if _is_pointwise(kernel)]
    for step in (_write_in_place, _join):
        for place in places:
            if isinstance(kernel := listing.kernels.get(place), Map):
                step(listing, place, kernel)
    return [listing.kernels[place] for place in sorted(listing.kernels)]


def _is_pointwise(kernel: Kernel) -> bool:
    return isinstance(kernel, Map) and not kernel.reduction


def _write_in_place(listing: _Listing, place: int, copy: Map) -> None:
    """Removes a copy, where the map that makes its source can write to its target instead.

    So a new state needs no copy, if the old state is no longer needed when the new is made.
    """
    old, new = copy.source.view, copy.target
    if not old or dataclasses.replace(old, buffer=new.buffer) != new or not new.covers_buffer:
        return
    if not (
        listing.is_private(old.buffer)
        and old.covers_buffer
        and old.buffer.dtype == new.buffer.dtype
    ):
        return
    (made,) = listing.writers[old.buffer]
    users = {n: listing.kernels[n] for n in (made, *listing.readers[old.buffer])}
    maps = {n: kernel for n, kernel in users.items() if isinstance(kernel, Map)}
    is_free = listing.writers[new.buffer] == [place] and min(users) == made
    if len(maps) < len(users) or not is_free or any(n > made for n in listing.readers[new.buffer]):
        return

    def renamed(view: View) -> View:
        return dataclasses.replace(view, buffer=new.buffer) if view.buffer is old.buffer else view

    if _overwrites_safely(maps[made].with_views(renamed)):
        for n, kernel in maps.items():
            listing.pop(n)
            if n != place:
                listing.put(n, kernel.with_views(renamed))


def _overwrites_safely(kernel: Map) -> bool:
    """Returns whether each store replaces no operand but the very element that it came from."""
    return all(
        view == each.target and view in each.source.views and not each.reduction
        for each in kernel.results
        for view in kernel.reads
        if view.buffer is each.target.buffer
    )


def _join(listing: _Listing, place: int, later: Map) -> None:
    """Joins a map with the map that made one of its operands, or else the last that read one."""
    whole = [view for view in later.reads if view.covers_buffer]
    for uses in (listing.writers, listing.readers):
        for view in whole:
            first = max((n for n in uses[view.buffer] if n < place), default=None)
            if first is not None and _join_at(listing, first, place, view):
                return


def _join_at(listing: _Listing, first: int, last: int, common: View) -> bool:
    earlier, later, between = listing.kernels[first], listing.kernels[last], range(first + 1, last)
    if not (isinstance(earlier, Map) and isinstance(later, Map)) or earlier.reduction:
        return False
    rises = listing.can_pass(later, between)
    if not (rises or listing.can_pass(earlier, between)):
        return False
    like = next(v for v in (*earlier.writes, *earlier.reads) if v.buffer is common.buffer)
    if not (aligned := in_shape_of(later, common, like)):
        return False
    if (results := _forwarded(earlier, aligned)) is None:
        return False

    def is_needed(buffer: Buffer) -> bool:
        return not listing.is_private(buffer) or listing.readers[buffer] != [last]

    both = Map.of([*(own for own in earlier.results if is_needed(own.target.buffer)), *results])
    has_one_run = len({view.run for view in both.writes}) == 1
    if not (has_one_run and _overwrites_safely(both) and routines.compile_map(both).fits()):
        return False
    listing.pop(first), listing.pop(last)
    listing.put(first if rises else last, both)
    return True


def _forwarded(earlier: Map, later: Map) -> Iterable[Map] | None:
    """Returns the later map's results, which now take the earlier map's from registers.

    It returns None where that would differ, as when a store of a narrow float would have rounded.
    """
    made = buffers(earlier.writes)
    words = {
        each.target: each.source.value
        for each in earlier.results
        if TYPES[each.target.dtype] is Format.WORD
        or each.source.dtype == each.target.dtype in RANGES
    }
    if made & buffers(later.writes) or any(
        v.buffer in made and v not in words for v in later.reads
    ):
        return None

    def source(x: Lazy) -> Lazy:
        value = x.value.with_loads(lambda view: words.get(view, Value("load", view)))
        return dataclasses.replace(x, value=value)

    return [dataclasses.replace(each, source=source(each.source)) for each in later.results]


def in_shape_of(kernel: Map, own: View, like: View) -> Map | None:
    """Rearranges a map that sees a buffer as `own` to see it as `like`, or else returns None."""
    if own == like:
        return kernel
    if not (own.covers_buffer and like.covers_buffer and own.dtype == like.dtype):
        return None

    def move(x: Array) -> Array:
        ordered = np.transpose(x, own.order).reshape([like.shape[axis] for axis in like.order])
        return ordered.transpose(np.argsort(like.order))

    try:
        return kernel.with_views(lambda view: view.through(move))
    except NoView:
        return None
