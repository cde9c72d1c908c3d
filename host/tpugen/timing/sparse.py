"""Models the SparseCore, a row at a time. Indices are data, so it takes them all to be distinct."""

from tpugen.spec import depths, isa, latencies, sparse
from tpugen.spec.cmem import uses_cmem
from tpugen.spec.config import Config
from tpugen.spec.formats import ADDER_LATENCY, DIVIDER_LATENCY
from tpugen.spec.ranges import pieces
from tpugen.timing.cmem import ReadBranch, write_latency
from tpugen.timing.costs import Cost
from tpugen.timing.events import Channel, Clock, room
from tpugen.timing.ports import Path, ReadPort, SpareClaims
from tpugen.timing.sequencer import Queue


class SparseCore:
    def __init__(
        self, clock: Clock, config: Config, port: ReadPort, writes: Path, spare: SpareClaims
    ) -> None:
        self._clock, self._config, self._port, self._spare = clock, config, port, spare
        self._writes, self._word_rows = writes, sparse.word_rows(config)
        self._branch = ReadBranch(config)
        self._word = latencies.sparse_word(config.buffer_latency)
        self._depth = self._word + latencies.FIFO  # until its result asks for a port

    async def run(self, queue: Queue) -> None:
        while True:
            op, cost, cycle = await queue.start()
            done = await self._execute(op, cost, cycle)
            cost.indexing += done - cycle
            cost.vector_done = done
            queue.release(done)
            queue.finish(done)

    async def _fetch(
        self, op: isa.Indexed, cost: Cost, asked: int, ring: Channel[int], ready: Channel[int]
    ) -> None:
        """Asks for each row as the `ring` has room, and says when a pass over it can start."""
        rows = op.words * self._word_rows * bool(getattr(op, "add", True))
        cached = uses_cmem(op, self._config)
        for _ in range(op.count):
            asked = max(asked + latencies.ENTRY_CHECK, await ring.get())
            start = asked + latencies.FIFO + latencies.PLAN_PASS
            for burst in pieces(range(rows), depths.BURST_BEATS):
                await self._clock.until(asked)
                asked = self._branch.admit(asked + 1, is_here=cached)
                if cached:
                    answers = self._branch.read(asked, len(burst))
                else:
                    answers, asked = await self._port.read(asked, len(burst)), self._port.asked
                self._branch.note(answers)
                arrived = answers[-1] + latencies.READ_BEAT + latencies.ENTRY_WORD
                start = max(start, arrived - op.words + 1)
            cost.rows_fetched += bool(rows)
            cost.cmem_read_bytes += rows * self._config.cols * cached
            cost.weight_bytes += rows * self._config.cols * (not cached)
            ready.put(start)

    async def _write(self, cycle: int, rows: int) -> int:
        """Writes each weight row as a burst, and returns the cycle in which the last goes."""
        config = self._config
        for _ in range(rows):
            _, (written,) = await self._writes.book(
                cycle, 1, config.weight_pace, 0, config.weight_latency
            )
            cycle = written + 1
        return written

    async def _execute(self, op: isa.Gather | isa.Scatter, cost: Cost, cycle: int) -> int:
        config, scatters = self._config, isinstance(op, isa.Scatter)
        pools, cached = bool(getattr(op, "bag", 0)), uses_cmem(op, config)
        to_key = latencies.lookup(config.buffer_latency) + latencies.INDEX_KEY
        cycle += latencies.SPARSE_START
        first_key = await self._spare.take(cycle, 1) + to_key + latencies.KEY_ROW + 1
        ring, ready = room(self._clock, sparse.RING_WORDS // op.words), Channel[int](self._clock)
        self._clock.spawn(self._fetch(op, cost, first_key, ring, ready))
        indexed = await self._spare.take(cycle + 1, op.count - 1) + to_key + 1
        free, end, rows = indexed + latencies.PLAN_PASS, 0, op.words * self._word_rows
        for _ in range(op.count):
            start = max(free, await ready.get())
            if scatters:
                issued = await self._spare.take(start, op.words)
                first = issued - op.words + 1 + self._depth
                written = (
                    max(first, end + 1) + rows - 1 if cached else await self._write(first, rows)
                )
                issued, end = max(issued, written - sparse.RESULTS * self._word_rows), written
                cost.cmem_write_bytes += rows * config.cols * cached
                cost.weight_write_bytes += rows * config.cols * (not cached)
            elif pools:
                issued = start + max(op.words, sparse.SUM_CYCLES - 1) - 1
                end = start + op.words - 1 + self._word
            else:
                end = await self._spare.take(start + self._depth, op.words)
                issued = end - self._depth
            free = max(issued + latencies.NEXT_PASS, start + latencies.PLAN_PASS)
            ring.put(issued + self._word - 1)
        if isinstance(op, isa.Gather) and pools and not op.keep:
            depth = self._depth + DIVIDER_LATENCY - ADDER_LATENCY
            for _ in range(op.results):
                end = await self._spare.take(free + depth, op.words)
                free = end - depth + latencies.NEXT_PASS
        answer = write_latency(config) if cached else config.weight_latency
        answer = answer + latencies.WRITE_ANSWER + 1 if scatters else 0
        return end + answer + latencies.SPARSE_DONE
