"""Adds gathers and scatters to the random programs."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tpugen.compiler.emit.steps import Region, Step
from tpugen.compiler.emit.transfers import transfer
from tpugen.compiler.image.entries import far_rows
from tpugen.spec import isa, sparse
from tpugen.spec.cmem import uses_cmem
from tpugen.spec.config import Config
from tpugen.spec.far import FAR
from tpugen.spec.formats import Addition
from tpugen.spec.sparse import Outside
from tpugen_cosim.programs.loop_author import LoopAuthor

_TABLE_WORDS = 1024


class SparseAuthor(LoopAuthor):
    """Writes programs with gathers and scatters.

    All the tables overlap at the start of weight memory, so each sees the others' writes.
    """

    def __init__(self, config: Config, seed: int, large: bool) -> None:
        super().__init__(config, seed, large)
        self._word, self._word_rows = sparse.word_bytes(config), sparse.word_rows(config)
        self.weights += self._bytes(_TABLE_WORDS * self._word_rows * config.cols)
        self._far = FAR + len(self.weights) // config.cols * config.far_row_bytes
        if config.far_row_bytes:  # as large as the window's free part, and after the tables
            self.weights += far_rows(self._bytes(self.free.stop + config.host_port_bytes), config)

    def _actions(self) -> list[Callable[[], Iterator[Step]]]:
        return [*super()._actions(), self._gather, self._gather, self._scatter]

    def _host_region(self) -> Region:
        region = super()._host_region()
        goes_far = self.config.far_row_bytes and self.random.random() < 0.6
        return dataclasses.replace(region, start=self._far + region.start) if goes_far else region

    def _gather(self, table: dict[str, Any] | None = None) -> Iterator[Step]:
        pick = self.random
        bag = 0 if table else pick.choice([0, 0, self._up_to(4), self._up_to(sparse.INDICES)])
        fields = table or self._shape(adds=bool(bag))
        op = isa.Gather(bag=bag, fill=pick.choice(self._immediates), **fields)
        length = op.length(self.config)
        most = min(
            len(self.arena) // length, sparse.SUM_WORDS // op.words if bag else sparse.INDICES
        )
        op = dataclasses.replace(op, count=min(op.count, most * (bag or 1)))
        stride = pick.randint(length, max(len(self.arena) // op.results, length))
        rows = self._rows(op.results, stride, length)
        divisor = pick.choice([0x3F80_0000, 0x40C0_0000, pick.choice(self._immediates)])
        op = dataclasses.replace(
            op, address=rows.start, stride=stride % self.config.buffer_bytes, divisor=divisor
        )
        parts = pick.choice([1, 1, 2, 3]) if bag else 1
        for number in range(parts):
            flags = {"accumulate": int(number > 0), "keep": int(number < parts - 1)}
            yield from self._indexed(dataclasses.replace(op, **flags), (), (rows,))
        host = Region(True, pick.choice(self.free[: -rows.length]), rows.length)
        yield from transfer(isa.WriteHost, host, rows.start)

    def _scatter(self) -> Iterator[Step]:
        add = self.random.choice(list(Addition))
        op = isa.Scatter(add=add, **(table := self._shape(adds=bool(add))))
        length = op.length(self.config)
        stride = self.random.randint(0, (len(self.arena) - length) // op.count)
        rows = self._rows(op.count, stride, length)
        yield from self._indexed(
            dataclasses.replace(op, address=rows.start, stride=stride), (rows,), ()
        )
        if uses_cmem(op, self.config):  # which is not compared at the end, as weight memory is
            yield from self._gather(table)

    def _shape(self, *, adds: bool) -> dict[str, Any]:
        pick = self.random
        words = self._count(10, min(sparse.ROW_WORDS, len(self.arena) // self._word // 2))
        pitch = words * self._word_rows + pick.choice([0, 0, 1, 5])
        room = _TABLE_WORDS * self._word_rows
        entries = self._up_to(min(room // pitch, pick.choice([3, 20, 1000])))
        return {
            "first": self._table_start(pick.randint(0, room - entries * pitch), entries * pitch),
            "entries": entries,
            "pitch": pitch,
            "words": words,
            "last_bytes": 4 * self._up_to(self._word // 4) if adds else self._up_to(self._word),
            "count": self._up_to(pick.choice([6, sparse.INDICES])),
            "long": pick.getrandbits(1),
            "wrap": pick.getrandbits(1),
            "outside": pick.choice(list(Outside)),
        }

    def _table_start(self, first: int, rows: int) -> int:
        """Returns the row at which a table starts. Another author may override this to move it."""
        return first

    def _rows(self, count: int, stride: int, length: int) -> Region:
        span = (count - 1) * stride + length
        return Region(False, self._place(span, self.arena), span)

    def _indexed(
        self, op: isa.Indexed, reads: tuple[Region, ...], writes: tuple[Region, ...]
    ) -> Iterator[Step]:
        """Yields a load of the instruction's indices, and then the gather or scatter itself.

        Some indices are outside the table by one, and some by a single high bit.
        """
        pick, bits, least = self.random, 32 << op.long, -op.entries * op.wrap

        def index() -> int:
            inside = pick.randrange(least, op.entries)
            if op.outside == Outside.FAULT or pick.random() < 0.8:
                return inside
            far = inside + pick.choice([-1, 1]) * (1 << pick.randrange(bits - 1))
            return pick.choice([least - 1, op.entries, -1 << bits - 1, far, far])

        data = np.array([index() for _ in range(op.count)], f"<i{bits // 8}").tobytes()
        host = Region(True, self.free.stop + len(self.prepared), len(data))
        self.prepared += data
        local = Region(False, self._place(len(data), self.arena), len(data))
        yield from transfer(isa.ReadHost, host, local.start)
        yield Step(dataclasses.replace(op, indices=local.start), (local, *reads), writes)
