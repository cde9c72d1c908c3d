"""Models the matrix unit, a pass at a time."""

import bisect
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tpugen.spec import depths, isa, latencies
from tpugen.spec.activity import Span
from tpugen.spec.config import Config
from tpugen.spec.formats import Format
from tpugen.spec.windows import Tile
from tpugen.timing.costs import Cost
from tpugen.timing.events import Channel, Clock, room
from tpugen.timing.ports import Claims
from tpugen.timing.sequencer import Queue
from tpugen.timing.steady import Mark, Sample, Steady
from tpugen.timing.weights import WeightUnit

_LAST_PASSES = depths.PASSES + 2  # of an instruction, during which the walker starts on the next
_BUSY_CYCLES = 256  # for which it does not look again, once another unit is found at work
_WORTH_WATCHING = 8  # laps


@dataclass
class Draining:
    """Records how far the activation unit has got, which bounds what the matrix unit may skip."""

    idle_from: float = 0
    groups_left: int = 0  # of the ACTIVATE in hand
    chunks_waiting: int = 0  # that were filled, and are among those groups or later ones


def _tail(op: isa.Matmul, tile: Tile) -> int:
    """Returns the number of reads that a line needs after the read for its last output."""
    return tile.width - 1 - tile.after if op.depthwise else 0


def _count(op: isa.Matmul, rows: int, reads: int, cost: Cost, config: Config) -> None:
    """Adds a MATMUL's work to `cost`, given the `rows` of each group's tiles and its `reads`."""
    channels = (op.groups - 1) * config.cols + op.last_cols
    macs = rows * channels * op.images * op.outer * op.inner
    has_bf16 = Format.BF16 in (op.format, op.weight_format)
    cost.macs += macs
    cost.bf16_macs += macs * has_bf16
    cost.fp8_macs += macs * (op.is_float and not has_bf16)
    cost.depthwise_reads += reads * op.depthwise
    cost.tile_rows += rows * op.groups
    size = 2 if op.format == Format.BF16 else 1
    cost.buffer_bytes += reads * size * (config.cols if op.depthwise else op.tile_rows)


class MatrixUnit:
    """Runs MATMUL instructions.

    The activation unit takes `parameters` and `chunks`, and gives their room back. The matrix unit
    skips laps only after the cycle that `idle_from` gives, from which no other unit is at work.
    """

    def __init__(
        self,
        clock: Clock,
        config: Config,
        queue: Queue,
        weights: WeightUnit,
        idle_from: Callable[[], float],
        spans: list[Span] | None,
    ) -> None:
        self._clock, self._config, self._queue, self._weights = clock, config, queue, weights
        self._idle_from, self._spans = idle_from, spans
        self._walked: Channel[tuple[isa.Matmul, Cost, int]] = Channel(clock)
        self._pass_room = room(clock, depths.PASSES + 1)
        self.parameters: Channel[tuple[int, bool]] = Channel(clock)  # and if it ends a chunk's
        self.parameter_room = room(clock, depths.PARAMETER_ROWS)
        self.chunks: Channel[int] = Channel(clock)
        self.banks = room(clock, 2)
        self.draining, self.claims = Draining(), Claims(clock)
        self._pop_latency = latencies.weight_pop(config.buffer_latency)
        self._may_pop = self._swapped = self._may_issue = self._rested = self._watch_from = 0
        self._unwalked = self._unmade = 0  # passes of the instruction that each has in hand
        self._has_bank = False

    async def walk(self) -> None:
        while True:
            op, cost, cycle = await self._queue.start()
            self._walked.put((op, cost, cycle + latencies.FIFO))
            self._unwalked, freed = op.groups * op.lines * op.passes, 0
            while self._unwalked:
                await self._pass_room.peek()
                places = await self._pass_room.some(self._unwalked)
                self._unwalked -= len(places)
                cycle, freed = cycle + len(places), places[-1]
            self._queue.release(max(cycle - 1, freed))

    async def multiply(self) -> None:
        while True:
            op, cost, cycle = await self._walked.get()
            self._may_pop, self._may_issue = max(self._may_pop, cycle), max(self._may_issue, cycle)
            runs = [(tile, len(list(same))) for tile, same in itertools.groupby(op.tiles)]
            rows, active = sum(tile.rows * count for tile, count in runs), cost.array_active
            await self._groups(op, runs, cost)
            _count(op, rows, cost.array_active - active, cost, self._config)
            cost.array_done = self._may_issue
            self._queue.finish(self._may_issue + latencies.MATMUL_DONE)

    async def _groups(self, op: isa.Matmul, runs: list[tuple[Tile, int]], cost: Cost) -> None:
        config, draining, passes = self._config, self.draining, op.lines * op.passes
        rows = sum(op.fifo_rows(tile) * count for tile, count in runs)
        rows += op.parameter_rows(1) * (not op.is_float)
        steady, left = None if op.keep else self._watch(op, op.groups, rows), op.groups
        self._unmade = op.groups * passes
        while left:
            pops = await self._send_parameters(op, op.parameter_rows(op.groups - left))
            for tile, count in runs:
                await self._passes(op, tile, count, pops, cost)
            if not op.keep:
                last_output = self._may_issue - 1 - _tail(op, runs[-1][0])
                self.chunks.put(last_output + latencies.chunk_filled(config))
                self._has_bank = False
                draining.chunks_waiting += 1
            left -= 1
            if (
                steady
                and self._may_issue >= self._watch_from
                and (sample := await self._sample(steady, cost))
            ):
                most = min(left, draining.groups_left - draining.chunks_waiting) - 1
                skipped = self._skip(sample, most, rows, passes, cost)
                left, draining.groups_left = left - skipped, draining.groups_left - skipped
                steady = None if skipped else steady

    def _watch(self, op: isa.Matmul, laps: int, rows: int) -> Steady | None:
        is_worth_it = laps >= _WORTH_WATCHING and self._spans is None
        itemsize = Format(op.weight_format).itemsize
        return Steady(rows, itemsize, self._weights) if is_worth_it else None

    def _mark(self, cost: Cost) -> Mark:
        counts = cost.array_active, cost.weight_stall, cost.weight_shift
        return Mark(
            self._may_issue,
            self._may_issue + cost.skipped,
            *counts,
            self._weights.backlog,
            max(self._watch_from, self._weights.switched),
        )

    async def _sample(self, steady: Steady, cost: Cost) -> Sample | None:
        """Returns the latest laps as a sample, if they were alike and nothing else went on."""
        await self._clock.until(self._swapped)
        if (idle_from := self._idle_from()) > self._may_issue:
            self._watch_from = self._may_issue + _BUSY_CYCLES
            return None
        sample = steady.sample(self._mark(cost))
        return sample if sample and idle_from <= sample.start.now else None

    def _skip(self, sample: Sample, most: int, rows: int, passes: int, cost: Cost) -> int:
        """Lets the sample stand for up to `most` laps, and returns how many are skipped.

        Each lap has `rows` rows of weights and `passes` passes.
        """
        spare_rows, spare_passes = self._weights.unasked - 1, self._unmade - _LAST_PASSES
        most = min(most, spare_rows // rows, spare_passes // passes)
        if (skipped := most - most % sample.period) <= 0:
            return 0
        self._weights.unasked -= skipped * rows
        self._unwalked -= skipped * passes
        self._unmade -= skipped * passes
        changes = map(operator.sub, self._mark(cost), sample.start)
        gained = Mark(*(change * skipped // sample.laps for change in changes))
        cost.skipped += gained.cycles
        cost.array_active += gained.array_active
        cost.weight_stall += gained.weight_stall
        cost.weight_shift += gained.weight_shift
        return skipped

    async def _send_parameters(self, op: isa.Matmul, rows: int) -> list[int]:
        """Sends rows of parameters to the activation unit, and returns when each sets out."""
        pops: list[int] = []
        for row in range(1, rows + 1):
            cycle = await self.parameter_room.get()
            if op.is_float:  # its zeros come from no FIFO, but wait for a row to be there
                pops.append(max(cycle, self._may_pop, await self._weights.rows.peek()))
                self._may_pop = pops[-1] + 1
            else:
                await self._pop(cycle, 1, pops)
            self.parameters.put((pops[-1] + self._pop_latency + latencies.FIFO, row == rows))
        return pops

    async def _passes(
        self, op: isa.Matmul, tile: Tile, left: int, pops: list[int], cost: Cost
    ) -> None:
        """Models `left` passes in a row, whose tiles all have one shape."""
        outputs, steady = op.outer * op.inner, self._watch(op, left, op.fifo_rows(tile))
        reads = op.images * (tile.reads(op.outer, op.inner) if op.depthwise else outputs)
        while left:
            await (self._unpack if op.packed else self._pop)(self._swapped, tile.rows, pops)
            if not self._has_bank:
                self._may_issue, self._has_bank = max(self._may_issue, await self.banks.get()), True
            self._issue(reads, pops, cost)
            if self._config.bf16:  # from its first output, or the last read after that with none
                warm_up = reads // op.images - outputs
                last = reads - outputs - (op.images > 1) if warm_up else 0
                last = reads - 1 if _tail(op, tile) else last
                self._rested = self._swapped + last + depths.PASS_CYCLES
            left -= 1
            sample = (
                steady and self._may_issue >= self._watch_from and await self._sample(steady, cost)
            )
            if sample and self.draining.idle_from <= sample.start.now:
                skipped = self._skip(sample, left, op.fifo_rows(tile), 1, cost)
                left, steady = left - skipped, None if skipped else steady

    def _issue(self, reads: int, pops: list[int], cost: Cost) -> None:
        self._may_issue = max(self._may_issue, self._rested)
        self._swapped = max(self._may_issue, self._may_pop)
        if waited := self._swapped - self._may_issue:
            shifting = len(pops) - bisect.bisect_left(pops, self._may_issue)
            cost.weight_shift += shifting
            cost.weight_stall += waited - shifting
        if self._config.has_spare_port:
            self.claims.mark(self._swapped + 1, b"\1" * reads)
        cost.array_active += reads
        self._may_issue = self._swapped + reads
        self._pass_room.put(self._may_issue)
        self._unmade -= 1
        pops.clear()
        if (spans := self._spans) is not None:
            joined = spans and spans[-1][1] == self._swapped + 1
            spans.append((spans.pop()[0] if joined else self._swapped + 1, self._may_issue + 1))

    async def _unpack(self, cycle: int, rows: int, pops: list[int]) -> None:
        """Pops packed rows. Every second row comes with the one before, and goes a cycle later."""
        for row in range(rows):
            if row % 2:
                pops.append(self._may_pop)
                self._may_pop += 1
            else:
                await self._pop(cycle, 1, pops)

    async def _pop(self, cycle: int, rows: int, pops: list[int]) -> None:
        cycle = max(cycle, self._may_pop)
        while rows:
            arrivals = await self._weights.rows.some(rows)
            taken: Sequence[int] = range(cycle, cycle + len(arrivals))
            if arrivals[-1] > cycle:
                taken = list(map(max, taken, arrivals))
            self._weights.popped.extend(taken)
            pops += taken
            cycle, rows = taken[-1] + 1, rows - len(taken)
        self._may_pop = cycle
