"""Models the WEIGHTS unit, a burst at a time."""

import bisect

from tpugen.spec import cmem, depths, isa, latencies
from tpugen.spec.config import Config
from tpugen.timing.cmem import ReadBranch
from tpugen.timing.costs import Cost
from tpugen.timing.events import Channel, Clock
from tpugen.timing.ports import Claims, Path, ReadPort
from tpugen.timing.sequencer import Queue


class WeightUnit:
    """Fills the weight FIFO.

    `rows` has the cycle from which each row can be popped, and `popped` the cycle in which it was.
    `unasked` counts the FIFO's rows that the instruction in hand has yet to ask for. Skipped laps
    take their rows from that count.
    """

    def __init__(self, clock: Clock, config: Config, path: Path, rival: Claims) -> None:
        self._clock, self._config = clock, config
        self._places = [0] * config.weight_fifo_rows  # the cycles from which each is free, sorted
        self._freeing = latencies.weight_pop(config.buffer_latency) - 1
        self.rival, self.claims = rival, Claims(clock)
        self.port = ReadPort(
            path, config.weight_latency, config.weight_pace, depths.weight_reads(config)
        )
        self.rows: Channel[int] = Channel(clock)
        self.popped: Channel[int] = Channel(clock)
        self.unasked = self.backlog = 0
        self._branch = ReadBranch(config)
        self.source, self.switched = config, 0  # as its memory makes the core seem, and since when

    async def run(self, queue: Queue) -> None:
        kind, done = 0, 0
        while True:
            op, cost, cycle = await queue.start()
            if isinstance(op, isa.FillCmem):
                done = max(cycle, done + latencies.WEIGHT_SOURCE) + latencies.WARM_FILL
                queue.release(done - 1)
                queue.finish(done)
                continue
            pushes = isinstance(op, isa.PushWeights)
            if kind != (kind := -1 if pushes else op.wide):
                cycle = max(cycle, done) + latencies.WEIGHT_SOURCE
            cycle, done = await (self._push if pushes else self._read)(op, cycle, cost)
            queue.release(cycle)
            queue.finish(done)

    async def _room(self, places: int, cycle: int) -> int:
        """Returns the first cycle from `cycle` on in which the FIFO has `places` free places."""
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
        self._places += map(self._freeing.__add__, self.popped.drained())
        self._places.sort()

    async def _read(self, op: isa.ReadWeights, cycle: int, cost: Cost) -> tuple[int, int]:
        config, most = self._config, depths.burst_rows(self._config)
        self.unasked, cached = op.rows >> op.wide, cmem.uses_cmem(op, config)
        if (source := cmem.as_weight_memory(config) if cached else config) is not self.source:
            self.source, self.switched = source, cycle
        while self.unasked:
            planned = await self._room(most, cycle + 1)
            if config.sparse:  # which takes turns at the port
                await self._clock.until(planned)
            rows = min(most, self.unasked << op.wide)
            self.unasked -= rows >> op.wide
            cycle = self._branch.admit(planned + 1, is_here=cached)
            if cached:
                beats, self.backlog = self._branch.read(cycle, rows), cycle - planned - 1
            else:
                beats, cycle = await self.port.read(cycle, rows), self.port.asked
                self.backlog = beats[0] - cycle - 1 - config.weight_latency
            self._branch.note(beats)
            answers = list(map((latencies.READ_BEAT + 1).__add__, beats))
            del self._places[:rows]
            for halved in answers[::2] if op.wide else ():
                bisect.insort(self._places, halved)
            self.rows.extend(answers[op.wide :: 1 + op.wide])
        cost.cmem_read_bytes += op.rows * config.cols * cached
        cost.weight_bytes += op.rows * config.cols * (not cached)
        return cycle, answers[-1]

    async def _push(self, op: isa.PushWeights, cycle: int, cost: Cost) -> tuple[int, int]:
        """Models a PUSH_WEIGHTS, and returns the cycles in which it is released and done.

        Each read asks for the buffer's port in the cycle before, and asks once more as it is made.
        """
        latency, asks, streams = latencies.granted_read(self._config.buffer_latency), cycle + 1, 0
        self.unasked = op.groups * op.rows
        cost.buffer_bytes += self.unasked * self._config.fifo_row_bytes
        while self.unasked:
            self.unasked -= 1
            if (free := await self._room(1, asks)) > asks + streams:
                asks = free
            self.backlog = max(asks - self._places[0], 0)
            await self._clock.until(asks)
            granted = self.rival.next_free(asks)
            self.claims.mark(granted, b"\1\1")
            del self._places[0]
            asks, streams = granted + 1, 1
            self.rows.put(asks + latency + 1)
        return asks, asks + latency
