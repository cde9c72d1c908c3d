"""Turns a look-up into the SparseCore's instructions, and the transfers around them."""

import dataclasses
import itertools
from collections.abc import Iterator

from tpugen.compiler.emit.steps import Step, span
from tpugen.compiler.emit.transfers import Slots, store
from tpugen.compiler.emit.weights import WeightMemory
from tpugen.compiler.kernels import Lookup
from tpugen.spec import isa, sparse
from tpugen.spec.config import Config
from tpugen.spec.ranges import pieces

_INDEX_ROOM = 2 * 8 * sparse.INDICES


def lookup_steps(
    kernel: Lookup, scratch: range, weights: WeightMemory, config: Config
) -> Iterator[Step]:
    """Yields the steps of a gather or a scatter, tile by tile.

    Only the SparseCore touches a table, and it works in order, so a table needs no tokens.
    """
    table, rows, bag = kernel.table, kernel.rows, kernel.bag
    index_slots, row_slots = Slots(scratch[:_INDEX_ROOM]), Slots(scratch[_INDEX_ROOM:])
    (height, width), itemsize, word = rows.shape, rows.itemsize, sparse.word_bytes(config)
    at_once, words = _tile_sizes(kernel, row_slots.size, word)
    rule = dataclasses.replace(
        kernel.rule,
        entries=table.shape[0],
        pitch=sparse.pitch(width * itemsize, config),
        long=int(kernel.indices.itemsize == 8),
    )
    first_row = weights.table(table)
    cuts = pieces(range(height), at_once), pieces(range(width), words * word // itemsize)
    for down, across in itertools.product(*cuts):
        home, length = rows[down, across], len(across) * itemsize
        tile = row_slots.stage(home) if kernel.gathers else (yield from row_slots.fetch(home))
        batches = pieces(range(down.start * (bag or 1), down.stop * (bag or 1)), sparse.INDICES)
        for batch in batches:
            indices = yield from index_slots.fetch(kernel.indices[batch,])
            op = dataclasses.replace(
                rule,
                first=first_row + across.start * itemsize // word * sparse.word_rows(config),
                words=-(-length // word),
                last_bytes=(length - 1) % word + 1,
                indices=indices.start,
                count=len(batch),
                address=tile.start,
                stride=tile.strides[0],
            )
            if isinstance(op, isa.Gather):
                flags = {"accumulate": int(batch != batches[0]), "keep": int(batch != batches[-1])}
                op = dataclasses.replace(op, bag=min(bag, sparse.INDICES), **flags)
                yield Step(op, (span(indices),), (span(tile),))
            else:
                yield Step(op, (span(indices), span(tile)))
        if kernel.gathers:
            yield from store(home, tile)


def _tile_sizes(kernel: Lookup, room: int, word: int) -> tuple[int, int]:
    """Returns the rows of a tile, and the words of each row.

    Rows have the first claim on the room, as duplicates are found only within a tile.
    """
    rows = min(kernel.rows.shape[0], max(sparse.INDICES // (kernel.bag or 1), 1))
    words = min(-(-kernel.rows[0,].nbytes // word), sparse.ROW_WORDS)
    if kernel.bag:
        rows = min(rows, sparse.SUM_WORDS // words)
    return rows, min(words, room // (rows * word)) if kernel.rows.on_host else words
