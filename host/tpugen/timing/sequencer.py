"""Models fetch, decode, and the units' queues with their tokens."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any

from tpugen.spec import depths, isa, latencies
from tpugen.spec.activity import Activity, Span
from tpugen.spec.config import Config
from tpugen.spec.encoding import format_of
from tpugen.spec.flow import fetched_bytes
from tpugen.spec.isa import Unit
from tpugen.spec.ranges import pieces
from tpugen.timing.costs import Cost
from tpugen.timing.events import Channel, Clock, latest, room
from tpugen.timing.ports import HostReads, count_moved
from tpugen.timing.runs import Run

_PRODUCTS = (Unit.WEIGHTS, Unit.MATRIX, Unit.ACTIVATE)
_UNITS_IN = [[unit for unit in Unit if mask >> unit & 1] for mask in range(1 << len(Unit))]


class Queue:
    """Models a unit's queue of instructions.

    The unit calls `start`, `release` and `finish` once for each instruction, in order.
    """

    def __init__(self, clock: Clock, finished: Channel[int], spans: list[Span], unit: Unit) -> None:
        self.waiting: Channel[tuple[isa.Queued, Cost, int]] = Channel(clock)
        self.room = room(clock, depths.WAITING_INSTRUCTIONS + 1)
        self.tokens: list[Channel[int]] = [Channel(clock) for _ in Unit]
        self.takers: list[Channel[int]] = []
        self._may_run = room(clock, depths.started_instructions(unit) + 1)
        self._running: deque[tuple[int, int, Cost]] = deque()
        self._finished, self._spans, self._free = finished, spans, 0
        self._done = 0

    @property
    def idle_from(self) -> float:
        return math.inf if self._running else self._done

    async def start(self) -> tuple[Any, Cost, int]:
        """Returns the next instruction, its cost, and the cycle in which the unit first sees it."""
        op, cost, cycle = await self.waiting.get()
        cycle = max(cycle, self._free, await self._may_run.get())
        for giver in _UNITS_IN[op.wait]:
            cycle = max(cycle, await self.tokens[giver].get())
        seen = cycle + latencies.QUEUE_START
        self._running.append((op.signal, seen, cost))
        return op, cost, seen

    def release(self, cycle: int) -> None:
        """Notes that the unit no longer needs the instruction's fields."""
        self._free = cycle + latencies.QUEUE_POP
        self.room.put(self._free + 1)

    def finish(self, cycle: int) -> tuple[Cost, int]:
        """Returns the instruction's cost, and the cycles for which it alone held the unit."""
        signal, started, cost = self._running.popleft()
        held, self._done = cycle - max(started, self._done), cycle
        for taker in _UNITS_IN[signal]:
            self.takers[taker].put(cycle + latencies.TOKEN)
        self._may_run.put(cycle + 1)
        self._finished.put(cycle + latencies.UNITS_IDLE)
        self._spans.append((started, cycle + 1))
        return cost, held


class Sequencer:
    def __init__(self, clock: Clock, config: Config, activity: Activity, far: bool) -> None:
        """`far` says that the program lies in weight memory."""
        self._config, self._far = config, far
        self._lengths = {kind: format_of(kind, config).words for kind in isa.instructions(config)}
        self._restarts = Channel(clock, [0])  # the cycles in which the fetcher is reset
        self._arrived: Channel[int] = Channel(clock)
        self._taken: Channel[int] = Channel(clock)
        self._finished: Channel[int] = Channel(clock)
        self._unfinished = self._fetching = 0
        self.queues = [Queue(clock, self._finished, activity.units[unit], unit) for unit in Unit]
        for unit, queue in enumerate(self.queues):
            queue.takers = [taker.tokens[unit] for taker in self.queues]
        self._beside_products = [self.queues[unit] for unit in Unit if unit not in _PRODUCTS]

    def idle_from(self) -> float:
        """Returns the cycle from which the fetcher and the units are idle.

        The three units through which a product flows do not count.
        """
        return max(self._fetching, *(queue.idle_from for queue in self._beside_products))

    async def fetch(self, host: HostReads, runs: list[Run]) -> None:
        words_a_beat = self._config.host_port_bytes // isa.WORD_BYTES
        for run in runs:
            cycle, fetched = await self._restarts.get() + latencies.FETCH_START, run.fetched
            for burst in pieces(fetched, depths.FETCH_BURST):
                if burst.start - fetched.start >= depths.FETCH_WORDS:
                    cycle = max(cycle, await latest(self._taken, depths.FETCH_BURST))
                self._fetching = cycle
                asked, beats = await host.read(cycle + 1, -(-len(burst) // words_a_beat), self._far)
                arrivals = (beats[word // words_a_beat] for word in range(len(burst)))
                self._arrived.extend(beat + latencies.FETCHED_WORD for beat in arrivals)
                cycle = asked + 1

    async def decode(self, runs: Iterable[tuple[Run, Iterable[Cost]]]) -> int:
        """Dispatches every instruction, and returns the cycles that they all take.

        Each instruction comes with the cost that it adds to.
        """
        cycle = 0
        for run, costs in runs:
            cycle = await self._skip(run.words.start - run.fetched.start, cycle)
            for op, cost in zip(run.instructions, costs, strict=True):
                cycle = await self._dispatch(op, cost, cycle)
            used = len(run.words) * isa.WORD_BYTES
            unused = fetched_bytes(run.fetched, self._config) - used
            count_moved(cost, unused, self._config, far=self._far)
            if isinstance(op, isa.Jump):
                restart = await self._restart(cycle, unread=run.fetched.stop - run.words.stop)
                cost.decoding += restart - cycle + self._config.host_latency
                cycle = cost.jumped = restart + 2
        return cycle + latencies.HALT

    async def _skip(self, words: int, cycle: int) -> int:
        """Drops the words before a jump's target, one a cycle."""
        for _ in range(words):
            cycle = max(cycle, await self._arrived.get()) + 1
            self._taken.put(cycle)
        return cycle + bool(words)

    async def _dispatch(self, op: isa.Instruction, cost: Cost, cycle: int) -> int:
        """Returns the cycle in which the decoder is ready for the next instruction."""
        words = self._lengths[type(op)]
        cost.decoding += latencies.DECODE_WORD * words + latencies.DECODE
        count_moved(cost, words * isa.WORD_BYTES, self._config, far=self._far)
        cost.words += words
        for _ in range(words):
            cycle = max(cycle, await self._arrived.get()) + latencies.DECODE_WORD
            self._taken.put(cycle - 1)
        if isinstance(op, isa.Queued):
            queue = self.queues[op.unit]
            cycle = max(cycle, await queue.room.get() - 1) + latencies.DECODE
            queue.waiting.put((op, cost, cycle + 1))
            self._unfinished += 1
            return cycle
        if isinstance(op, isa.Barrier):
            cycle = max(cycle + 1, await latest(self._finished, self._unfinished))
            self._unfinished = 0
        if isinstance(op, isa.LoadScalar):
            cycle += 1 + latencies.lookup(self._config.buffer_latency)
        uses_scalars = isinstance(op, isa.SetScalar | isa.LoadScalar | isa.Jump)
        return cycle + (latencies.DECODE if uses_scalars else 1)

    async def _restart(self, cycle: int, unread: int) -> int:
        """Returns the cycle in which the fetcher restarts, for a jump offered just before `cycle`.

        The restart waits for the words that were read ahead.
        """
        answered = await latest(self._arrived, unread) - latencies.FIFO
        restart = max(cycle - 1 + latencies.JUMP_CHECK, answered + 1) + 1
        self._taken.drained()
        self._restarts.put(restart)
        return restart
