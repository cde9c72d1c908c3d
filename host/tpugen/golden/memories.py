"""Models the memories outside the unified buffer, as DMA addresses and weight rows reach them."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpugen.spec import cmem
from tpugen.spec.config import Config
from tpugen.spec.far import FAR, far_bytes
from tpugen.spec.faults import Cause

Bytes = NDArray[np.int8]
Require = Callable[[object, Cause], None]
Place = tuple[Bytes, Any]  # a memory, and an index into it


class Memories:
    """Holds one core's DMA window, weight memory and CMEM.

    CMEM keeps its contents from run to run. The CMEMs of two joined cores are rows of one array.
    """

    def __init__(self, config: Config, require: Require) -> None:
        self._config, self._require = config, require
        self._cmems, self._core = np.zeros((1, config.cmem_bytes), np.int8), 0
        self.begin(np.zeros(0, np.int8), np.zeros((0, config.cols), np.int8), Counter())

    def begin(self, window: Bytes, weights: Bytes, counts: Counter[str]) -> None:
        self._window, self._weights, self._counts = window, weights, counts

    def join(self, second: "Memories | None") -> None:
        """Makes this the first core of a chip with `second`, or with None a core on its own."""
        cores = [self, second] if second else [self]
        cmems = np.stack([each._cmems[each._core] for each in cores])
        for number, each in enumerate(cores):
            each._cmems, each._core = cmems, number

    def code(self, start: int, length: int) -> bytes:
        memory, index = self._outer_bytes(start, length)
        return memory[index].tobytes()

    def bytes_at(self, start: int, length: int) -> Place:
        if self._is_cached(start, start + length - 1, Cause.WINDOW_RANGE):
            return self._in_cmem(np.arange(length) + (start - cmem.CMEM))
        return self._outer_bytes(start, length)

    def count_beats(self, start: int, beats: int, *, reads: bool) -> None:
        config, way = self._config, "read" if reads else "write"
        size, moved = config.far_row_bytes, beats * config.host_port_bytes
        if size and start >= FAR:
            self._counts["weight_bytes" if reads else "weight_write_bytes"] += (
                moved // size * config.cols
            )
        else:
            is_cached = config.cmem_bytes and cmem.in_cmem(start)
            self._counts[f"{'cmem' if is_cached else 'host'}_{way}_bytes"] += moved

    def read_rows(self, first: int, count: int) -> Bytes:
        memory, index = self.rows_at(first, count)
        name = "weight_bytes" if memory is self._weights else "cmem_read_bytes"
        self._counts[name] += count * self._config.cols
        return np.array(memory[index])

    def write_rows(self, first: int, rows: Bytes) -> None:
        memory, index = self.rows_at(first, len(rows))
        self._counts["weight_write_bytes" if memory is self._weights else "cmem_write_bytes"] += (
            rows.size
        )
        memory[index] = rows

    def rows_at(self, first: int, count: int) -> Place:
        if not self._is_cached(first, first + count - 1, Cause.WEIGHT_RANGE):
            self._require(first + count <= len(self._weights), Cause.WEIGHT_RANGE)
            return self._weights, slice(first, first + count)
        pitch = cmem.pitch(self._config)
        self._require(count * pitch <= self._cmems.size, Cause.BUS_ERROR)
        starts = (np.arange(count) + (first - cmem.CMEM)) * pitch
        return self._in_cmem(starts[:, None] + np.arange(self._config.cols))

    def _is_cached(self, first: int, final: int, cause: Cause) -> bool:
        if not self._config.cmem_bytes:
            return False
        self._require(cmem.in_cmem(first) == cmem.in_cmem(final), cause)
        return cmem.in_cmem(first)

    def _outer_bytes(self, start: int, length: int) -> Place:
        size = self._config.far_row_bytes
        if not (size and start >= FAR):
            end = min(len(self._window), FAR) if size else len(self._window)
            self._require(start + length <= end, Cause.WINDOW_RANGE)
            return self._window, slice(start, start + length)
        granted = min(far_bytes(len(self._weights), self._config), FAR)
        self._require(start + length - FAR <= granted, Cause.WINDOW_RANGE)
        return self._weights, np.divmod(np.arange(length) + (start - FAR), size)

    def _in_cmem(self, addresses: NDArray[np.int64]) -> Place:
        size = cmem.word_bytes(self._config)
        is_shared = (addresses >> cmem.SHARED_BIT == 1) & bool(self._config.links)
        words, within = np.divmod(addresses - cmem.SHARED, size)
        cores = np.where(is_shared, words % 2, self._core)
        own = np.where(is_shared, words // 2 * size + within, addresses)
        count, length = self._cmems.shape
        self._require(cores.max() < count and own.max() < length, Cause.BUS_ERROR)
        return self._cmems, (cores, own)
