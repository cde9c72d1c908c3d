"""Models the activation unit, a chunk at a time, and the vector unit that shares its queue."""

import functools
import math
from collections import deque
from dataclasses import dataclass

from tpugen.spec import depths, isa, latencies, vector
from tpugen.spec.activity import Span
from tpugen.spec.config import Config
from tpugen.spec.isa import Mode
from tpugen.spec.ranges import pieces
from tpugen.timing.costs import Cost
from tpugen.timing.events import Clock
from tpugen.timing.matrix import MatrixUnit
from tpugen.timing.ports import Claims
from tpugen.timing.sequencer import Queue

Write = tuple[int, int]  # when a result is ready, and when the buffer takes it


@dataclass(frozen=True)
class _Drain:
    """Holds the timing of a chunk's drain, counted from the first cycle in which it could issue."""

    last_issue: int
    claims: bytes
    last_writes: tuple[Write, ...]


@functools.lru_cache(maxsize=512)
def _drain(
    rows: int, beats: int, period: int, mode: Mode, buffer_latency: int, backlog: tuple[Write, ...]
) -> _Drain:
    """Returns the timing of one chunk's drain.

    It goes cycle by cycle, as residuals and results share a port that is granted a cycle ahead.
    """
    results, reads = deque(ready for ready, _ in backlog), set()
    writes: deque[Write] = deque(maxlen=depths.RESULTS)
    claims, issued, last_issue = bytearray(), 0, -period
    to_read, to_result = latencies.residual_read(buffer_latency), latencies.activation_result(mode)
    granted = bool(backlog) and backlog[0][1] == 0
    while results or issued < rows * beats:
        cycle = len(claims)
        if issued < rows * beats and len(results) < depths.RESULTS and cycle >= last_issue + period:
            if issued % beats == 0 and mode in (Mode.ADD, Mode.ADD_SWAPPED):
                reads.add(cycle + to_read)
            issued, last_issue = issued + 1, cycle
            if issued % beats == 0 or mode == Mode.RAW:
                results.append(cycle + to_result)
        waits = bool(results) and results[0] <= cycle
        if waits and granted:
            writes.append((results.popleft(), cycle))
        granted = waits and cycle not in reads
        claims.append(waits or cycle in reads)
    return _Drain(last_issue, bytes(claims), tuple(writes))


def _count(op: isa.Activate, cost: Cost, config: Config) -> None:
    sums = op.outer * op.inner * ((op.groups - 1) * config.cols + op.last_cols)
    adds = op.mode in (Mode.ADD, Mode.ADD_SWAPPED)
    cost.tiles += 1
    cost.sums += sums
    cost.rescales += sums * (op.mode != Mode.RAW) * (1 + adds)
    cost.table_reads += sums * (adds or op.mode == Mode.LOOKUP)
    cost.buffer_bytes += sums * (4 if op.mode == Mode.RAW else 1 + adds)


class ActivationUnit:
    def __init__(self, clock: Clock, config: Config, matrix: MatrixUnit, claims: Claims) -> None:
        self._clock, self._config, self._matrix = clock, config, matrix
        self._draining = matrix.draining
        self.claims, self._accesses = claims, [False] * vector.BUNDLES

    async def run(self, queue: Queue, spans: list[Span] | None) -> None:
        while True:
            op, cost, cycle = await queue.start()
            start = end = cycle + latencies.DISPATCH
            self._draining.idle_from = start if isinstance(op, isa.Activate) else math.inf
            if isinstance(op, isa.LoadTable):
                await self._clock.until(cycle)
                self.claims.mark(start + 1, b"\1" * op.entries)
                end = start + op.entries - 1 + latencies.table_entry(self._config.buffer_latency)
                cost.draining += end + latencies.RETIRE - cycle
                cost.buffer_bytes += op.entries * isa.TABLE_ENTRY_BYTES
            elif isinstance(op, isa.Activate):
                end = await self._activate(op, cost, start, spans)
            elif isinstance(op, isa.Vector):
                end = await self._vector(op, cost, start, spans)
            elif isinstance(op, isa.Transpose):
                end = await self._transpose(op, cost, start, spans)
            elif isinstance(op, isa.SetBundle):
                self._accesses[op.index] = op.access != vector.Access.NONE
            done = end + latencies.RETIRE
            queue.release(done)
            queue.finish(done)
            self._draining.idle_from = done

    async def _vector(
        self, op: isa.Vector, cost: Cost, cycle: int, spans: list[Span] | None
    ) -> int:
        """Models a VECTOR, and returns the cycle in which the vector unit lets it go."""
        await self._clock.until(cycle)
        uses, loop = self._accesses[: op.last + 1], slice(op.loop_first, op.loop_last + 1)
        uses[loop] *= op.steps
        claims = bytearray()
        for rows in pieces(range(op.rows), vector.SUBLANES):
            used = (b"\1" * len(rows)).ljust(vector.SUBLANES, b"\0")
            block = b"".join(used if use else bytes(vector.SUBLANES) for use in uses)
            claims += block * -(-op.width // self._config.vector_lanes)
        self.claims.mark(cycle + 1 + latencies.VECTOR_ACCESS, bytes(claims))
        cost.vector_active += len(claims)
        cost.buffer_bytes += claims.count(1) * self._config.banks
        cost.vector_done = cycle + len(claims)
        if spans is not None:
            spans.append((cycle + 1, cycle + 1 + len(claims)))
        return cycle + len(claims) - 1 + vector.SUBLANES

    async def _transpose(
        self, op: isa.Transpose, cost: Cost, cycle: int, spans: list[Span] | None
    ) -> int:
        await self._clock.until(cycle)
        wait = bytes(latencies.lookup(self._config.buffer_latency))
        squares = op.squares(self._config)
        claims = b"".join(b"\1" * len(rows) + wait + b"\1" * len(cols) for _, rows, cols in squares)
        self.claims.mark(cycle + 2, claims)
        cost.draining += len(claims)
        cost.buffer_bytes += 2 * op.planes * op.rows * op.width * op.itemsize
        cost.vector_done = cycle + len(claims)
        if spans is not None:
            spans.append((cycle + 1, cycle + 1 + len(claims)))
        return cycle + len(claims) + 2

    async def _activate(
        self, op: isa.Activate, cost: Cost, cycle: int, spans: list[Span] | None
    ) -> int:
        """Models an ACTIVATE, and returns the cycle in which the buffer takes its last write."""
        config, matrix, mode = self._config, self._matrix, Mode(op.mode)
        lanes, rows = depths.beat_sums(config, mode), op.outer * op.inner
        period, rested = depths.beat_cycles(config, mode), 0
        writes: list[Write] = []
        draining, drained, busy = self._draining, 0, 0
        draining.groups_left = op.groups
        while draining.groups_left:
            is_last = False
            while not is_last:
                arrives, is_last = await matrix.parameters.get()
                cycle = max(cycle, arrives) + 1
                matrix.parameter_room.put(cycle)
                busy += 1
            start = max(cycle, rested, await matrix.chunks.get())
            draining.idle_from, drained = math.inf, drained + 1
            draining.groups_left -= 1
            draining.chunks_waiting -= 1
            cols = config.cols if draining.groups_left else op.last_cols
            await self._clock.until(start)
            backlog = tuple((ready - start, at - start) for ready, at in writes if at >= start)
            beats = -(-cols // lanes)
            drain = _drain(rows, beats, period, mode, config.buffer_latency, backlog)
            self.claims.mark(start, drain.claims)
            writes = [(start + ready, start + at) for ready, at in drain.last_writes]
            last_issue = start + drain.last_issue
            rested = last_issue + period
            is_steady = beats == period == 1 and mode not in (Mode.ADD, Mode.ADD_SWAPPED)
            early = min(rows - 1, latencies.bank_lead(config)) * is_steady
            matrix.banks.put(last_issue - early + latencies.BANK_RELEASE)
            cycle = last_issue + 1 + latencies.BEAT_SUMS
            busy += cycle - start
            draining.idle_from = cycle
            if spans is not None:
                spans.append((start + 1, last_issue + 2))
        cost.draining += busy * op.groups // drained
        _count(op, cost, config)
        return writes[-1][1]
