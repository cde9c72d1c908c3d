"""Joins kernels: into a contraction's epilogue, or into pairs that run side by side."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Container

from tpugen.compiler.kernels import Buffer, Contraction, Kernel, Lookup, Map, Pair, Role, View
from tpugen.compiler.kernels.work import buffers, depend
from tpugen.compiler.lower.joining import in_shape_of, joined
from tpugen.compiler.lower.overlaps import beside_exchanges, overlapped
from tpugen.spec import isa
from tpugen.spec.config import Config

_LEAST_BUFFER = 4096  # bytes for each bank; with less, half the scratch might be too little
_REACH = 32  # kernels that one may wait for, while its operands take up the buffer


def fuse(kernels: list[Kernel], config: Config, lasting: Container[Buffer] = ()) -> list[Kernel]:
    """Returns the kernels with every fusion done. `lasting` has the scratch that is read later."""
    kernels = _with_epilogues(_with_entries(joined(_with_tables(kernels), lasting)), config)
    if config.buffer_bytes < _LEAST_BUFFER * config.banks:
        return kernels
    kernels = _in_pairs(beside_exchanges(kernels, config))
    return overlapped(kernels, config) if config.vector else kernels


def _with_tables(kernels: list[Kernel]) -> list[Kernel]:
    """Folds an ADD or a table into the contractions that make its newer operand."""
    readers = Counter(view.buffer for kernel in kernels for view in kernel.reads)
    fused: list[Kernel] = []
    makers: dict[Buffer, list[int]] = defaultdict(list)
    for kernel in kernels:
        if _is_whole_copy(kernel, readers) and isinstance(copy := kernel, Contraction):
            own = makers[copy.source.buffer]
            other = makers[copy.residual.image.buffer] if copy.residual else []
            found = [m for n in own if isinstance(m := fused[n], Contraction) and not m.table]
            if own and len(found) == len(own) and max(other, default=-1) < own[0]:
                for number, maker in zip(own, found, strict=True):
                    fused[number] = _followed_by(maker, copy)
                makers[copy.target.buffer] += own
                continue
        for buffer in buffers(kernel.writes):
            makers[buffer].append(len(fused))
        fused.append(kernel)
    return fused


def _with_entries(kernels: list[Kernel]) -> list[Kernel]:
    """Gives a place to each table that maps look in."""
    place = functools.cache(lambda table: View.of(table.name, table.entries))

    def placed(kernel: Map) -> Map:
        parts = (part for each in kernel.results for part in each.source.value.parts())
        table = next((place(part.detail) for part in parts if part.slot == "table"), None)
        return dataclasses.replace(kernel, table=table) if table else kernel

    return [placed(kernel) if isinstance(kernel, Map) else kernel for kernel in kernels]


def _is_whole_copy(kernel: Kernel, readers: Counter[Buffer]) -> bool:
    if not (isinstance(kernel, Contraction) and kernel.is_copy):
        return False
    source = kernel.source.buffer
    is_private = source.role is Role.SCRATCH and readers[source] == 1
    return is_private and all(image.is_whole for image in kernel.images)


def _followed_by(maker: Contraction, copy: Contraction) -> Contraction:
    """Returns `maker` with the table, the residual and the target of the copy that follows it.

    The copy's tensors have the same elements in the same order, so the maker's view suits.
    """
    residual = copy.residual and dataclasses.replace(
        copy.residual, image=dataclasses.replace(maker.target, buffer=copy.residual.image.buffer)
    )
    target = dataclasses.replace(maker.target, buffer=copy.target.buffer)
    return dataclasses.replace(
        maker, name=copy.name, target=target, residual=residual, table=copy.table
    )


def _with_epilogues(kernels: list[Kernel], config: Config) -> list[Kernel]:
    """Makes the one map that reads a contraction's sums into its epilogue.

    The map then takes each tile while the MXU makes the next.
    """
    users: dict[Buffer, set[int]] = defaultdict(set)
    for number, kernel in enumerate(kernels):
        for buffer in buffers([*kernel.reads, *kernel.writes]):
            users[buffer].add(number)
    fused: dict[int, Kernel] = dict(enumerate(kernels))
    for number, product in enumerate(kernels):
        if not (isinstance(product, Contraction) and product.mode is isa.Mode.RAW):
            continue
        if product.wants_company(config.rows):  # with an epilogue, each image has its own chunk
            continue
        sums = product.target.buffer
        if sums.role is not Role.SCRATCH or len(users[sums]) != 2:
            continue
        place, operands = max(users[sums]), buffers(product.reads)
        passed = (fused[n] for n in range(number + 1, place + 1) if n in fused)
        if any(operands & buffers(kernel.writes) for kernel in passed):
            continue
        if isinstance(reader := fused[place], Map) and (epilogue := _aligned(reader, product)):
            fused[place] = dataclasses.replace(product, name=reader.name, epilogue=epilogue)
            del fused[number]
    return list(fused.values())


def _aligned(reader: Map, product: Contraction) -> Map | None:
    """Returns the map in the product's own shape if it reads each sum once, or else None."""
    sums = [view for view in reader.reads if view.buffer is product.target.buffer]
    if reader.reduction or reader.table or len(sums) > 1:
        return None
    aligned = in_shape_of(reader, sums[0], product.target)
    # A tile's sums may overwrite an operand that the tiles after it need.
    return None if buffers(reader.writes) & buffers(product.reads) else aligned


def _in_pairs(kernels: list[Kernel]) -> list[Kernel]:
    """Pairs look-ups with products that do not depend on them.

    A look-up and a product each wait for the next of the other kind, unless needed sooner.
    """
    paired: dict[int, Kernel] = dict(enumerate(kernels))
    if not any(isinstance(kernel, Lookup) for kernel in kernels):
        return kernels
    for number in range(len(kernels)):
        if not isinstance(kernel := paired[number], Lookup | Contraction):
            continue
        for place in range(number + 1, len(kernels))[:_REACH]:
            if depend(kernel, other := paired[place]):
                break
            if isinstance(other, Lookup | Contraction) and type(other) is not type(kernel):
                body: list[Kernel] = (
                    [kernel, other] if isinstance(kernel, Lookup) else [other, kernel]
                )
                paired[place] = Pair(name=other.name, body=body)
                del paired[number]
                break
    return list(paired.values())
