"""Chooses the weights and the tables that CMEM holds."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction

from tpugen.compiler.image.entries import table_bytes
from tpugen.compiler.kernels import Buffer, Contraction, Kernel, Lookup, Role, View
from tpugen.compiler.kernels.work import flattened
from tpugen.spec import cmem, isa
from tpugen.spec.config import Config

_MARGIN = Fraction(9, 8)  # as a plan may store some weights twice, or with zeros between them


@dataclass(frozen=True)
class Cached:
    """Says which weights and tables CMEM holds.

    `shares` has the part of each constant that is copied to CMEM's `rows`, if any is. `tables` has
    the first row of each computed table that lies in CMEM alone.
    """

    shares: dict[Buffer, Fraction] = field(default_factory=dict)
    rows: range = range(0)
    tables: dict[Buffer, int] = field(default_factory=dict)


class Caching:
    """Shares CMEM out between weights, tables and activations.

    Weights go first if they all fit. Otherwise activations do, as their room is used again.

    On `paired` cores, the weights are spread over both CMEMs, and each has its own activations.
    """

    def __init__(self, body: list[Kernel], config: Config, *, paired: bool) -> None:
        self._config, self._cores, self._pitch = config, 1 + paired, cmem.pitch(config)
        kernels = list(flattened(body))
        self._tables = {k.table.buffer: k.table for k in kernels if isinstance(k, Lookup)}
        self._sizes, self._vectors = Counter[Buffer](), Counter[Buffer]()
        seen = set()
        for kernel in (k for k in kernels if isinstance(k, Contraction)):
            weights = kernel.weights
            self._vectors[weights.buffer] += kernel.target.size // len(kernel.outputs.cs)
            if weights not in seen:
                self._sizes[weights.buffer] += _stream_rows(kernel, config)
                seen.add(weights)

    def room_for_activations(self) -> int:
        """Returns the bytes at the end of CMEM that activations may take."""
        wanted = math.ceil(self._sizes.total() * self._pitch / self._cores)
        if wanted > self._config.cmem_bytes:
            return self._config.cmem_bytes
        return max(self._config.cmem_bytes - math.ceil(wanted * _MARGIN), 0)

    def choose(self, free_bytes: int, exposed: Iterable[View]) -> Cached:
        """Chooses the weights and the tables for the `free_bytes` at the start of CMEM.

        Weights that meet the fewest vectors go first, as they stall the array the most.
        """
        free, shares, tables = free_bytes // self._pitch * self._cores, {}, {}
        for buffer in sorted(self._sizes, key=self._vectors.__getitem__):
            if free > 0 and (size := self._sizes[buffer]):
                shares[buffer], free = min(Fraction(free, size), Fraction(1)), free - size
        free = math.floor(free - self._sizes.total() * (_MARGIN - 1))
        top, others = free_bytes // self._pitch, {view.buffer for view in exposed}
        for buffer, view in sorted(self._tables.items(), key=lambda table: table[0].nbytes):
            entries = view.shape[0]
            rows = table_bytes(entries, view.nbytes // entries, self._config) // self._config.cols
            if buffer.role is Role.CONSTANT and rows <= free:
                shares[buffer], free = Fraction(1), free - rows
            elif buffer not in others and (room := self._whole_words(rows)) * self._cores <= free:
                top, free = top - room, free - room * self._cores
                tables[buffer] = cmem.CMEM + top
        first = cmem.CMEM + cmem.SHARED // self._pitch * (self._cores - 1)
        return Cached(shares, range(first, first + top * self._cores), tables)

    def _whole_words(self, rows: int) -> int:
        return rows + -rows % (cmem.word_bytes(self._config) // self._pitch)


def _stream_rows(kernel: Contraction, config: Config) -> int:
    """Returns roughly how many rows the contraction reads from weight memory."""
    groups = -(-len(kernel.outputs.cs) // config.cols)
    taps = 0 if kernel.is_pushed else kernel.weights.size // kernel.weights.shape[-1]
    size = kernel.weights.itemsize if kernel.is_float else kernel.terms
    return groups * (taps * size + isa.PARAMETER_ROWS * (not kernel.is_float))
