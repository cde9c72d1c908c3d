"""Defines the kernels that move data or group others, and what all kinds have in common."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.kernels.contractions import Contraction
from tpugen.compiler.kernels.maps import Map
from tpugen.compiler.kernels.views import Buffer, View
from tpugen.spec import isa
from tpugen.spec.parties import Party

# Of the sequencer's scalars, the first reads as zero, and the next holds whatever was loaded last.
LOOP_SCALARS = isa.SCALARS - 2


@dataclass(frozen=True, eq=False)
class Lookup:
    """Has the SparseCore gather rows from a table, or scatter rows into it.

    `rule` is an instruction that lacks only its sizes and places. `table` is [entry, element], in
    weight memory. `rows` has a row for each of `indices`, or with a `bag` for each that many of
    them.
    """

    name: str
    rule: isa.Indexed
    table: View
    indices: View
    rows: View
    bag: int = 0

    @property
    def gathers(self) -> bool:
        return isinstance(self.rule, isa.Gather)

    @property
    def reads(self) -> list[View]:
        return [self.indices, self.table if self.gathers else self.rows]

    @property
    def writes(self) -> list[View]:
        return [self.rows if self.gathers else self.table]


@dataclass(frozen=True, eq=False)
class Copy:
    """Has the DMA move a run of bytes between `window`, which stays on the host, and `local`.

    `window` moves on by `stride` bytes at each turn of the loop whose body it is in, or lies
    further on by the int32 in `offset`.
    """

    name: str
    window: View
    local: View
    stores: bool = False
    stride: int = 0
    offset: View | None = None

    @property
    def reads(self) -> list[View]:
        return [self.local if self.stores else self.window, *([self.offset] if self.offset else [])]

    @property
    def writes(self) -> list[View]:
        return [self.window if self.stores else self.local]


@dataclass(frozen=True, eq=False)
class Transposition:
    """Copies between views of one type, whose elements lie side by side along different axes."""

    name: str
    source: View
    target: View

    @property
    def reads(self) -> list[View]:
        return [self.source]

    @property
    def writes(self) -> list[View]:
        return [self.target]


@dataclass(frozen=True, eq=False)
class Exchange:
    """Runs a collective over the links.

    Each view has a row for each chip, or one row. A sum spoils its `source`.
    """

    name: str
    op: ops.Collective
    pod: Party
    source: View
    target: View

    @property
    def reads(self) -> list[View]:
        return [self.source]

    @property
    def writes(self) -> list[View]:
        return [self.source, self.target]


@dataclass(frozen=True, eq=False, kw_only=True)
class Group:
    name: str
    body: list["Kernel"]

    @property
    def reads(self) -> list[View]:
        return [view for kernel in self.body for view in kernel.reads]

    @property
    def writes(self) -> list[View]:
        return [view for kernel in self.body for view in kernel.writes]


@dataclass(frozen=True, eq=False, kw_only=True)
class Pair(Group):
    """Runs a look-up or an exchange, and other kernels beside it, with half the scratch each."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Overlap(Group):
    """Runs a contraction, and has the vector unit do the later kernels while the array is busy."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop(Group):
    """Repeats its body at most `count` times, and only while the int32 in `value` is not zero."""

    count: int | None = None
    value: View | None = None

    @property
    def turns(self) -> bool:
        """Returns whether the loop needs a counter."""
        return (self.count or 0) > 1

    @property
    def reads(self) -> list[View]:
        return [*([self.value] if self.value else []), *super().reads]


Kernel = Contraction | Map | Transposition | Lookup | Copy | Exchange | Pair | Overlap | Loop


def buffers(views: Iterable[View]) -> set[Buffer]:
    return {view.buffer for view in views}


def depend(first: Kernel, second: Kernel) -> bool:
    """Returns whether the order of the two kernels matters."""
    writes, later_writes = buffers(first.writes), buffers(second.writes)
    later_uses = later_writes | buffers(second.reads)
    return bool(writes & later_uses or later_writes & buffers(first.reads))


def own_strides(loop: Loop) -> list[int]:
    """Returns the strides of the loop's own copies. Each needs one of the sequencer's scalars."""
    return sorted({copy.stride for copy in loop.body if isinstance(copy, Copy) and copy.stride})


def scalars_for(kernels: Iterable[Kernel]) -> int:
    """Returns the most scalars that the loops among these kernels need at once."""
    loops = (kernel for kernel in kernels if isinstance(kernel, Loop))
    return max((k.turns + len(own_strides(k)) + scalars_for(k.body) for k in loops), default=0)


def flattened(kernels: Iterable[Kernel]) -> Iterator[Kernel]:
    """Yields each kernel, and then the kernels within it."""
    for kernel in kernels:
        yield kernel
        if isinstance(kernel, Group):
            yield from flattened(kernel.body)
