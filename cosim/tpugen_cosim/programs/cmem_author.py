"""Moves some of any random program's bytes, weights and tables into CMEM."""

import dataclasses
from typing import Any

from tpugen.compiler.emit.steps import Region, Step
from tpugen.spec import cmem, isa
from tpugen.spec.cmem import CMEM
from tpugen.spec.ranges import pieces
from tpugen_cosim.programs.author import Author

_MOST_BYTES = 4096  # of each of its three parts, as a program first writes all that it may read


class CmemAuthor(Author):
    """Adds CMEM to another author, before which it must come in a class's bases.

    The DMAs use the end of CMEM, and the tables use its start.
    """

    base = 0  # the byte of CMEM's addresses at which the program's part starts

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        size, pitch = self.config.cmem_bytes, cmem.pitch(self.config)
        share = min(size // 3, _MOST_BYTES) // pitch
        self._row, end = self.base // pitch, CMEM + self.base + size
        self._table_rows = min(len(self.weights) // self.config.cols, share) * self.config.sparse
        self._free_rows, self._fills = (
            range(self._row + share, self._row + 2 * share),
            list[isa.Instruction](),
        )
        self._scratch = range(end - share * pitch, end)
        if self._table_rows:
            self._fills.append(isa.FillCmem(rows=self._table_rows, target=self._row))

    def _arrange(self, groups: list[list[Step]]) -> list[isa.Instruction]:
        parts = pieces(self._scratch, len(self.arena))
        place = {"address": self.arena.start}
        opening: list[isa.Instruction] = [isa.ReadHost(length=len(parts[0]), **place), isa.Sync()]
        opening += (isa.WriteHost(host=part.start, length=len(part), **place) for part in parts)
        return [*opening, *self._fills, isa.Sync(), *super()._arrange(groups)]

    def _host_region(self) -> Region:
        region = super()._host_region()
        room = len(self._scratch) - (region.stop - region.start)
        if room < 0 or self.random.random() < 0.5:
            return region
        return dataclasses.replace(
            region, start=self._place(region.stop - region.start, self._scratch)
        )

    def _read_weights(self, data: bytes, wide: int = 0) -> Step:
        step = super()._read_weights(data, wide)
        op, first = step.instruction, self._free_rows.start
        assert isinstance(op, isa.ReadWeights)
        if op.rows > len(self._free_rows) or self.random.random() < 0.5:
            return step
        self._fills.append(isa.FillCmem(first=op.first, rows=op.rows, target=first))
        self._free_rows = self._free_rows[op.rows :]
        return Step(dataclasses.replace(op, first=CMEM + first))

    def _table_start(self, first: int, rows: int) -> int:
        spare = self._table_rows - rows
        return (
            CMEM + self._row + self.random.randint(0, spare)
            if spare >= 0 and self.random.random() < 0.5
            else first
        )
