"""The WEIGHTS unit, a burst at a time, and the matrix unit that it feeds, a pass at a time."""

import bisect

from tpugen.spec import depths, isa, latencies
from tpugen.spec.activity import Span
from tpugen.spec.config import Config
from tpugen.spec.windows import Tile
from tpugen.timing.costs import Cost
from tpugen.timing.events import Channel, Clock, latest, room
from tpugen.timing.ports import Claims, Path, ReadPort
from tpugen.timing.sequencer import Queue


class WeightUnit:
    """`rows` has the cycle from which each can be popped, and `popped` the cycle that it was."""

    def __init__(self, clock: Clock, config: Config, path: Path, rival: Claims) -> None:
        self._clock, self._config = clock, config
        self._places = [0] * config.weight_fifo_rows  # the cycles from which each is free, sorted
        self._freeing = latencies.weight_pop(config.buffer_latency) - 1
        self._rival, self.claims = rival, Claims(clock)
        self.port = ReadPort(
            path, config.weight_latency, config.weight_pace, depths.weight_reads(config)
        )
        self.rows: Channel[int] = Channel(clock)
        self.popped: Channel[int] = Channel(clock)

    async def run(self, queue: Queue) -> None:
        kind, done = 0, 0
        while True:
            op, cost, cycle = await queue.start()
            pushes = isinstance(op, isa.PushWeights)
            if kind != (kind := -1 if pushes else op.wide):
                cycle = max(cycle, done) + latencies.WEIGHT_SOURCE
            cycle, done = await (self._push(op, cycle) if pushes else self._read(op, cycle, cost))
            queue.release(cycle)
            queue.finish(done)

    async def _room(self, places: int, cycle: int) -> int:
        """The first cycle from `cycle` on in which that many are free."""
        free = self._places
        while len(free) < places:
            await self.popped.peek()
            self._collect()
        # The halves of wide rows free places too, so a pop that is yet to come may free one sooner.
        while self._config.bf16 and free[places - 1] > max(cycle, self._clock.now):
            await self._clock.until(free[places - 1])
            self._collect()
        return max(cycle, free[places - 1])

    def _collect(self) -> None:
        self._places += [popped + self._freeing for popped in self.popped.drained()]
        self._places.sort()

    async def _read(self, op: isa.ReadWeights, cycle: int, cost: Cost) -> tuple[int, int]:
        most = depths.burst_rows(self._config)
        for first in range(0, op.rows, most):
            planned, rows = await self._room(most, cycle + 1), min(most, op.rows - first)
            if self._config.sparse:  # which takes turns at the port
                await self._clock.until(planned)
            beats = await self.port.read(planned + 1, rows)
            answers = [at + latencies.READ_BEAT + 1 for at in beats]
            del self._places[:rows]
            for halved in answers[::2] if op.wide else ():
                bisect.insort(self._places, halved)
            self.rows.extend(answers[op.wide :: 1 + op.wide])
            cycle = self.port.asked
        cost.weight_bytes += op.rows * self._config.cols
        return cycle, answers[-1]

    async def _push(self, op: isa.PushWeights, cycle: int) -> tuple[int, int]:
        """Each read asks for the port in the cycle before, and asks once more as it is made."""
        latency, asks, streams = latencies.granted_read(self._config.buffer_latency), cycle + 1, 0
        for _ in range(op.groups * op.rows):
            if (free := await self._room(1, asks)) > asks + streams:
                asks = free
            await self._clock.until(asks)
            granted = self._rival.next_free(asks)
            self.claims.mark(granted, b"\1\1")
            del self._places[0]
            asks, streams = granted + 1, 1
            self.rows.put(asks + latency + 1)
        return asks, asks + latency


def _tail(op: isa.Matmul, tile: Tile) -> int:
    """Reads that a line needs after that of its last output."""
    return tile.width - 1 - tile.after if op.depthwise else 0


class MatrixUnit:
    """The activation unit takes `parameters` and `chunks`, and gives their room back."""

    def __init__(self, clock: Clock, config: Config, queue: Queue, weights: WeightUnit) -> None:
        self._config, self._queue, self._weights = config, queue, weights
        self._walked: Channel[tuple[isa.Matmul, Cost, int]] = Channel(clock)
        self._pass_room = room(clock, depths.PASSES + 1)
        self.parameters: Channel[tuple[int, bool]] = Channel(clock)  # and if it ends a chunk's
        self.parameter_room = room(clock, depths.PARAMETER_ROWS)
        self.chunks: Channel[int] = Channel(clock)
        self.banks = room(clock, 2)
        self._pop_latency = latencies.weight_pop(config.buffer_latency)
        self._may_pop = self._swapped = self._may_issue = self._rested = 0
        self._has_bank = False

    async def walk(self) -> None:
        while True:
            op, cost, cycle = await self._queue.start()
            self._walked.put((op, cost, cycle + latencies.FIFO))
            passes = op.groups * op.lines * op.passes
            self._queue.release(max(cycle + passes - 1, await latest(self._pass_room, passes)))

    async def multiply(self, spans: list[Span] | None) -> None:
        config, to_bank = self._config, latencies.chunk_filled(self._config)
        while True:
            op, cost, cycle = await self._walked.get()
            self._may_pop, self._may_issue = max(self._may_pop, cycle), max(self._may_issue, cycle)
            tiles = op.tiles
            for group in range(op.groups):
                pops = await self._send_parameters(op, op.parameter_rows(group))
                await self._fill(op, tiles, pops, cost, spans)
                if not op.keep:
                    last_output = self._may_issue - 1 - _tail(op, tiles[-1])
                    self.chunks.put(last_output + to_bank)
                    self._has_bank = False
            channels = (op.groups - 1) * config.cols + op.last_cols
            cost.macs += (
                sum(tile.rows for tile in tiles) * channels * op.images * op.outer * op.inner
            )
            cost.array_done = self._may_issue
            self._queue.finish(self._may_issue + latencies.MATMUL_DONE)

    async def _send_parameters(self, op: isa.Matmul, rows: int) -> list[int]:
        """Returns when each sets out."""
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

    async def _fill(
        self,
        op: isa.Matmul,
        tiles: list[Tile],
        pops: list[int],
        cost: Cost,
        spans: list[Span] | None,
    ) -> None:
        outputs = op.outer * op.inner
        for tile in tiles:
            await self._pop(self._swapped, tile.rows, pops)
            if not self._has_bank:
                self._may_issue, self._has_bank = max(self._may_issue, await self.banks.get()), True
            self._may_issue = max(self._may_issue, self._rested)
            self._swapped = max(self._may_issue, self._may_pop)
            if waited := self._swapped - self._may_issue:
                shifting = len(pops) - bisect.bisect_left(pops, self._may_issue)
                cost.weight_shift += shifting
                cost.weight_stall += waited - shifting
            reads = op.images * (tile.reads(op.outer, op.inner) if op.depthwise else outputs)
            cost.array_active += reads
            self._may_issue = self._swapped + reads
            self._pass_room.put(self._may_issue)
            if self._config.bf16:  # from its first output, or the last read after that with none
                warm_up = reads // op.images - outputs
                last = reads - outputs - (op.images > 1) if warm_up else 0
                last = reads - 1 if _tail(op, tile) else last
                self._rested = self._swapped + last + depths.PASS_CYCLES
            pops.clear()
            if spans is not None:
                joined = spans and spans[-1][1] == self._swapped + 1
                spans.append((spans.pop()[0] if joined else self._swapped + 1, self._may_issue + 1))

    async def _pop(self, cycle: int, rows: int, pops: list[int]) -> None:
        cycle = max(cycle, self._may_pop)
        while rows:
            arrivals = await self._weights.rows.some(rows)
            taken = list(map(max, range(cycle, cycle + rows), arrivals))
            self._weights.popped.extend(taken)
            pops += taken
            cycle, rows = taken[-1] + 1, rows - len(taken)
        self._may_pop = cycle
