"""Runs a look-up beside a product, so that the SparseCore and the MXU work at once."""

import heapq
import itertools
from collections.abc import Iterable, Iterator

from tpugen.compiler.floats.kernels import Exchange, Kernel, Lookup, Map, Pair, Product, View
from tpugen.compiler.tokens import Step
from tpugen.spec import isa
from tpugen.spec.config import Config

_LEAST_BUFFER = 4096  # bytes for each bank; with less, half the scratch might be too little
_REACH = 32  # kernels that one may wait for, while its operands take up the buffer


def pair_lookups(kernels: list[Kernel], config: Config) -> list[Kernel]:
    """Each waits for the next of the other kind, unless something needs it sooner."""
    if config.buffer_bytes < _LEAST_BUFFER * config.banks:
        return kernels
    paired: dict[int, Kernel] = dict(enumerate(kernels))
    for number in range(len(kernels)):
        if not isinstance(kernel := paired[number], Lookup | Product):
            continue
        for place in range(number + 1, len(kernels))[:_REACH]:
            if _depend(kernel, other := paired[place]):
                break
            if isinstance(other, Lookup | Product) and type(other) is not type(kernel):
                paired[place] = Pair(other.name, (kernel, other))
                del paired[number]
                break
    return list(paired.values())


def _depend(first: Kernel, second: Kernel) -> bool:
    (reads, writes), (later_reads, later_writes) = _uses(first), _uses(second)
    return bool(writes & later_reads or later_writes & reads)


def _uses(kernel: Kernel) -> tuple[set[object], set[object]]:
    """The storages and tables that it touches, and those of them that it may change."""
    touched: set[object] = {view.storage for view in kernel.views}
    changed: list[View]
    match kernel:
        case Pair():
            parts = list(map(_uses, kernel.parts))
            return parts[0][0] | parts[1][0], parts[0][1] | parts[1][1]
        case Lookup() if isinstance(kernel.rule, isa.Scatter):
            return touched | {kernel.table}, {kernel.table}
        case Lookup():
            return touched | {kernel.table}, {kernel.rows.storage}
        case Exchange():
            changed = kernel.views
        case Map() | Product():
            changed = [(getattr(kernel, "epilogue", None) or kernel).target]
    return touched, {view.storage for view in changed}


def interleaved(streams: Iterable[Iterable[Step]], config: Config) -> Iterator[Step]:
    """In about the order that they will run, as one full queue holds up all the others."""

    def cycles(step: Step) -> int:
        match op := step.instruction:
            case isa.Matmul():
                return op.groups * op.passes * max(op.inner, config.rows)
            case isa.Indexed():
                return op.count * (op.words + 2)
        return 0

    timed = []
    for steps in map(list, streams):
        timed.append(zip(itertools.accumulate(map(cycles, steps), initial=0), steps, strict=False))
    return (step for _, step in heapq.merge(*timed, key=lambda pair: pair[0]))
