"""Lays a table's entries out in weight memory's rows, and those in a byte-addressed memory."""

import numpy as np

from tpugen.compiler.graph.ir import Array, Tensor
from tpugen.spec import sparse
from tpugen.spec.config import Config
from tpugen.spec.far import FAR


def entries_of(tensor: Tensor) -> tuple[int, int]:
    """Returns how many entries a tensor has along axis 0, and the bytes in each."""
    return tensor.shape[0], tensor.nbytes // tensor.shape[0]


def table_bytes(entries: int, entry_bytes: int, config: Config) -> int:
    return entries * sparse.pitch(entry_bytes, config) * config.cols


def packed(table: Array, config: Config) -> bytes:
    """Returns a table as weight rows.

    Each entry along axis 0 starts a new word, and each word starts a new row.
    """
    width = sparse.word_bytes(config)
    entries = np.ascontiguousarray(table).reshape(len(table), -1).view(np.int8)
    words = _widened(entries, -entries.shape[1] % width).reshape(-1, width)
    return _widened(words, -width % config.cols).tobytes()


def unpacked(rows: bytes, entries: int, entry_bytes: int, config: Config) -> bytes:
    words = np.frombuffer(rows, np.int8).reshape(-1, sparse.word_rows(config) * config.cols)
    return words[:, : sparse.word_bytes(config)].reshape(entries, -1)[:, :entry_bytes].tobytes()


def far_rows(content: bytes, config: Config) -> bytes:
    """Returns the weight rows that hold `content` at far addresses, from the start of a row."""
    size = config.far_row_bytes
    return spread(content + bytes(-len(content) % size), size, config.cols)


def far_extent(address: int, nbytes: int, config: Config) -> tuple[int, int]:
    """Returns the offset and the size in weight memory of the rows behind some far addresses."""
    size = config.far_row_bytes
    return (address - FAR) // size * config.cols, -(-nbytes // size) * config.cols


def spread(rows: bytes, cols: int, pitch: int) -> bytes:
    """Pads rows of `cols` bytes, so that they lie `pitch` bytes apart."""
    return _widened(np.frombuffer(rows, np.int8).reshape(-1, cols), pitch - cols).tobytes()


def gathered(memory: bytes, cols: int, pitch: int) -> bytes:
    return np.frombuffer(memory, np.int8).reshape(-1, pitch)[:, :cols].tobytes()


def _widened(rows: Array, more: int) -> Array:
    return np.pad(rows, [(0, 0), (0, more)]) if more else rows
