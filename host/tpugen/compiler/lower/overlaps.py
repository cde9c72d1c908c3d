"""Finds work that is ready to run beside a long product, or beside an exchange."""

import dataclasses
import math
from collections import defaultdict

from tpugen.compiler.kernels import (
    Buffer,
    Contraction,
    Exchange,
    Kernel,
    Map,
    Overlap,
    Pair,
    Transposition,
    routines,
)
from tpugen.compiler.kernels.work import buffers
from tpugen.spec.config import Config
from tpugen.spec.packets import SLOT_WORDS

_LEAST_CYCLES = 8192  # of a product; a shorter one gains less than the scratch that it gives up
_LEAST_LINK_CYCLES = 1024  # of an exchange, for the same reason
_LEAST_SHARE = 8  # nor is it worth it for less work than its cycles over this


def beside_exchanges(kernels: list[Kernel], config: Config) -> list[Kernel]:
    """Pairs each exchange with products that do not wait for it, for as long as it lasts.

    The exchange then goes as early as it can.
    """
    exchanges = [(n, kernel) for n, kernel in enumerate(kernels) if isinstance(kernel, Exchange)]
    waits, left, result = _waits(kernels) if exchanges else [], dict(enumerate(kernels)), []
    for place, exchange in exchanges:
        needed = {place}
        for earlier in reversed(range(place + 1)):
            needed |= waits[earlier] & left.keys() if earlier in needed else set()
        company, spare = list[int](), _link_cycles(exchange, config)
        unfinished = left.keys() - needed | {place}
        for number, kernel in left.items() if spare >= _LEAST_LINK_CYCLES else ():
            is_ready = number not in needed and not waits[number] & unfinished
            if is_ready and spare > 0 and isinstance(kernel, Contraction | Map | Transposition):
                company.append(number)
                unfinished.remove(number)
                spare -= _array_cycles(kernel, config) if isinstance(kernel, Contraction) else 0
        while company and not isinstance(left[company[-1]], Contraction):
            company.pop()
        if company:
            result += [left.pop(number) for number in sorted(needed - {place})]
            body = [left.pop(number) for number in (place, *company)]
            result.append(Pair(name=body[-1].name, body=body))
    return [*result, *left.values()]


def _link_cycles(exchange: Exchange, config: Config) -> float:
    """Returns an exchange's rough cycles, with the latency of each step round its rings."""
    nbytes, sizes = max(exchange.source.nbytes, exchange.target.nbytes), exchange.pod.sizes
    moving = max(nbytes / (max(len(sizes), 1) * config.link_bytes), nbytes / config.host_port_bytes)
    return moving + sum(sizes) * (config.link_latency + 2 * SLOT_WORDS)


def overlapped(kernels: list[Kernel], config: Config) -> list[Kernel]:
    """Gives the vector unit later work that is ready, for as long as the array is busy."""
    waits, done, result = _waits(kernels), set[int](), list[Kernel]()
    for place, kernel in enumerate(kernels):
        if place in done:
            continue
        if isinstance(kernel, Contraction) and (spare := _spare(kernel, config)) >= _LEAST_CYCLES:
            chosen, cycles = set[int](), 0.0
            for later in range(place + 1, len(kernels)):
                is_ready = later not in done and waits[later] - done <= chosen
                if is_ready and isinstance(other := kernels[later], Map | Transposition):
                    chosen.add(later)
                    if (cycles := cycles + _cycles(other, config)) >= spare:
                        break
            if cycles * _LEAST_SHARE >= spare:
                body = [
                    dataclasses.replace(kernel, leaves_gaps=True),
                    *(kernels[n] for n in sorted(chosen)),
                ]
                kernel = Overlap(name=kernel.name, body=body)
                done |= chosen
        done.add(place)
        result.append(kernel)
    return result


def _waits(kernels: list[Kernel]) -> list[set[int]]:
    """Returns, for each kernel, the places of the earlier kernels that it must follow directly."""
    writer: dict[Buffer, int] = {}
    readers: dict[Buffer, set[int]] = defaultdict(set)
    waits = []
    for place, kernel in enumerate(kernels):
        reads, writes = buffers(kernel.reads), buffers(kernel.writes)
        own = {writer[buffer] for buffer in reads | writes if buffer in writer}
        waits.append(own.union(*(readers.pop(buffer, ()) for buffer in writes)))
        writer |= dict.fromkeys(writes, place)
        for buffer in reads - writes:
            readers[buffer].add(place)
    return waits


def _spare(product: Contraction, config: Config) -> float:
    """Returns roughly the cycles for which a float product leaves the vector unit free.

    They are the array's cycles, less those of the product's own work for the vector unit.
    """
    if not product.is_float:
        return 0
    own = 2 * _vectors(product, config) + (
        _cycles(product.epilogue, config) if product.epilogue else 0
    )
    return _array_cycles(product, config) - own


def _vectors(product: Contraction, config: Config) -> int:
    return math.prod(product.target.shape[:-1]) * -(-len(product.outputs.cs) // config.cols)


def _array_cycles(product: Contraction, config: Config) -> float:
    return _vectors(product, config) * product.window.size / config.rows


def _cycles(kernel: Map | Transposition, config: Config) -> float:
    """Returns a kernel's rough cycles, if all its operands and results lie outside the buffer."""
    moved = sum(min(v.nbytes, v.buffer.nbytes) for v in (*kernel.reads, *kernel.writes))
    moving = moved / config.host_port_bytes + moved / config.banks
    if isinstance(kernel, Transposition):
        return moving
    return max(
        moving, len(routines.compile_map(kernel).loop) * kernel.source.size / config.vector_lanes
    )
