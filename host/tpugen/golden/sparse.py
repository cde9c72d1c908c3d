"""Models the SparseCore, an instruction at a time."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tpugen.golden import floats
from tpugen.golden.memories import Bytes, Memories, Require
from tpugen.golden.vector import Span
from tpugen.spec import isa, sparse
from tpugen.spec.cmem import in_cmem
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause
from tpugen.spec.sparse import Outside


class SparseCore:
    """Runs GATHER and SCATTER.

    It takes the distinct indices in the order that they first come, each with all its copies.
    """

    def __init__(self, config: Config, buffer: Bytes, span: Span, require: Require) -> None:
        self._config, self._buffer, self._span, self._require = config, buffer, span, require
        self._width, self._rows = sparse.word_bytes(config), sparse.word_rows(config)
        self._sums = np.zeros(sparse.SUM_WORDS * self._width // 4, np.float32)

    def gather(self, op: isa.Gather, memories: Memories, counts: Counter[str]) -> None:
        length, size = op.length(self._config), op.words * self._width // 4
        rows, sums = np.empty((op.count, 4 * size), np.int8), self._sums[: op.results * size]
        order = []
        for first, positions in self._entries(op, memories):
            if first is None:
                rows[positions] = np.full(size, op.fill, "<u4").view(np.int8)
            else:
                rows[positions] = self._fetch(op, first, memories, counts)
            order += positions
        if op.bag:
            self._require(len(sums) == op.results * size, Cause.ACCUMULATOR_RANGE)
            sums = sums.reshape(-1, size)
            sums[:] = sums if op.accumulate else -0.0
            for position in order:
                bag = position // op.bag
                sums[bag] = floats.add(sums[bag], rows[position].view(np.float32))
            rows = floats.divide(sums, np.array(op.divisor, "<u4").view(np.float32)).view(np.int8)
        places = self._span(op.address + np.arange(op.results)[:, None] * op.stride, length)
        if not (op.bag and op.keep):
            self._buffer[places] = rows[:, :length]

    def scatter(self, op: isa.Scatter, memories: Memories, counts: Counter[str]) -> None:
        length = op.length(self._config)
        entries = list(self._entries(op, memories))
        rows = np.zeros((op.count, op.words * self._width), np.int8)
        places = self._span(op.address + np.arange(op.count)[:, None] * op.stride, length)
        rows[:, :length] = self._buffer[places]
        for first, positions in entries:
            if first is None:
                continue
            result = rows[positions[-1]]
            if op.add:
                result = self._fetch(op, first, memories, counts)
                for position in positions:
                    result = floats.add_words(result, rows[position], op.add)
            words = np.zeros((op.words, self._rows * self._config.cols), np.int8)
            words[:, : self._width] = result.reshape(op.words, -1)
            memories.write_rows(first, words.reshape(-1, self._config.cols))

    def _fetch(
        self, op: isa.Indexed, first: int, memories: Memories, counts: Counter[str]
    ) -> Bytes:
        counts["rows_fetched"] += 1
        words = memories.read_rows(first, op.words * self._rows).reshape(op.words, -1)
        return words[:, : self._width].flatten()

    def _entries(
        self, op: isa.Indexed, memories: Memories
    ) -> Iterator[tuple[int | None, list[int]]]:
        """Yields the first weight row of each distinct entry, and the positions of its indices.

        The row is None for the indices that are skipped.
        """
        dtype = np.dtype("<i8" if op.long else "<i4")
        indices = self._buffer[self._span(np.array(op.indices), op.count * dtype.itemsize)]
        groups: dict[int | None, list[int]] = {}
        for position, index in enumerate(indices.view(dtype).tolist()):
            index += op.entries * (op.wrap and index < 0)
            nearest = min(max(index, 0), op.entries - 1)
            self._require(index == nearest or op.outside != Outside.FAULT, Cause.INDEX_RANGE)
            skipped = index != nearest and op.outside == Outside.SKIP
            groups.setdefault(None if skipped else nearest, []).append(position)
        for entry, positions in groups.items():
            first = None if entry is None else op.first + entry * op.pitch
            if first is not None:
                # An entry lies in the same memory as the table's start.
                is_astray = self._config.cmem_bytes and in_cmem(first) != in_cmem(op.first)
                self._require(not is_astray, Cause.WEIGHT_RANGE)
                memories.rows_at(first, op.words * self._rows)
            yield first, positions
