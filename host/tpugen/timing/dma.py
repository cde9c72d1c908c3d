"""Models the load DMA and the store DMA."""

from collections import deque
from collections.abc import Iterator, Sequence

from tpugen.spec import depths, isa, latencies
from tpugen.spec.cmem import uses_cmem
from tpugen.spec.config import Config
from tpugen.spec.far import is_far
from tpugen.spec.ranges import pieces
from tpugen.timing.cmem import ReadBranch, write_latency
from tpugen.timing.events import Channel, Clock, latest, room
from tpugen.timing.ports import (
    Claims,
    EitherPort,
    HostReads,
    Paths,
    Rivals,
    SpareClaims,
    count_moved,
    far_rows,
)
from tpugen.timing.sequencer import Queue


def _bursts(op: isa.Transfer, width: int) -> Iterator[tuple[int, int, bool]]:
    """Yields each burst's beats, the cycles that it takes to cut, and whether it is the last."""
    most, rows = depths.BURST_BEATS, op.planes * op.rows
    for number in range(rows):
        start = op.host + number // op.rows * op.plane_stride + number % op.rows * op.row_stride
        first, stop = start // width, (start + op.length - 1) // width + 1
        cutting = latencies.ROW_START + latencies.BURST_CUT
        while first < stop:
            end = min(stop, first - first % most + most)
            yield end - first, cutting, end == stop and number == rows - 1
            first, cutting = end, latencies.BURST_CUT


def _gap(config: Config) -> int:
    """Returns the cycles from a burst leaving its register until the next can enter."""
    return 0 if config.links else 1


class LoadDma:
    def __init__(self, clock: Clock, config: Config, queue: Queue) -> None:
        self._clock, self._config, self._queue = clock, config, queue
        self._asked: Channel[tuple[Sequence[int], bool]] = Channel(clock)
        self._burst_room = room(clock, depths.HOST_READS + 1)
        self._beat_room = room(clock, config.dma_fifo_words - depths.BURST_BEATS)
        self.claims = Claims(clock)

    async def ask(self, host: HostReads) -> None:
        width, pace = self._config.host_port_bytes, float(self._config.host_pace)
        taken, spent, branch = 0, 0, ReadBranch(self._config)
        while True:
            op, cost, cycle = await self._queue.start()
            cut, far, cached = cycle - 1, is_far(op, self._config), uses_cmem(op, self._config)
            for beats, cutting, last in _bursts(op, width):
                cut = max(cut + cutting, taken + _gap(self._config))
                if last:
                    self._queue.release(cut)
                space = max(await self._burst_room.get(), await latest(self._beat_room, spent))
                taken = branch.admit(max(cut + 1, space + latencies.LOAD_ROOM), is_here=cached)
                if cached:
                    # It does without the arbiter's register, which `LOAD_BEAT` has.
                    answers: Sequence[int] = branch.read(taken - 1, beats)
                    cost.cmem_read_bytes += beats * width
                    cost.buffer_bytes += beats * width
                else:
                    taken, answers = await host.read(taken, beats, far)
                    count_moved(cost, beats * width, self._config, far=far)
                branch.note(answers)
                self._asked.put((answers, last))
                spent = beats
                cost.loading += max(beats * (1 if cached else pace), cutting)

    async def write(self, rivals: Rivals) -> None:
        written = 0
        while True:
            answers, last = await self._asked.get()
            steady = answers[-1] - answers[0] == len(answers) - 1
            for run in [answers] if steady else [[answer] for answer in answers]:
                # A beat that is there as the one before leaves needs no grant of its own.
                arrives = run[0] + latencies.LOAD_BEAT
                cycle, left = written if arrives - 1 <= written else arrives, len(run)
                while left:
                    granted = rivals.next_free(cycle)
                    self.claims.mark(cycle, b"\1" * (granted - cycle + left + 1))
                    cycle = granted + left
                    await self._clock.until(cycle - 1)
                    left = rivals.count(granted, left)
                written = cycle
                self._beat_room.extend(range(written - len(run), written))
            self._burst_room.put(written - 1)
            if last:
                cost, held = self._queue.finish(written + 1)
                cost.load_held += held

    async def gather(self, spare: SpareClaims) -> None:
        """Writes several beats to the buffer at once, in place of `write` on a core with links."""
        left = written = 0
        while True:
            answers, last = await self._asked.get()
            for some in pieces(range(len(answers)), depths.load_beats(self._config)):
                left = max(left + len(some), answers[some[-1]] + latencies.LOAD_BEAT - 1, written)
                written = await spare.take(left + 1, 1, is_first=True)
                self._beat_room.extend(range(left + 1 - len(some), left + 1))
            self._burst_room.put(left)
            if last:
                cost, held = self._queue.finish(written + 1)
                cost.load_held += held


class StoreDma:
    def __init__(
        self, clock: Clock, config: Config, queue: Queue, paths: Paths, *rivals: Rivals | EitherPort
    ) -> None:
        self._clock, self._config, self._queue, self._rivals = clock, config, queue, rivals
        self._paths = paths
        self._beat_room = deque([0] * (depths.STORE_BEATS + 1))
        self._read = self._may_send = 0

    async def run(self) -> None:
        config, width, stepped = self._config, self._config.host_port_bytes, 0
        answered, pace = deque([0] * depths.HOST_WRITES), float(config.host_pace)
        while True:
            op, cost, cycle = await self._queue.start()
            cut, far = cycle - 1, is_far(op, config)
            cached = uses_cmem(op, config)
            to_done = config.weight_latency if far else config.host_latency
            to_done = write_latency(config) if cached else to_done
            to_done += latencies.WRITE_ANSWER + latencies.STORE_DONE
            for beats, cutting, last in _bursts(op, width):
                cut = max(cut + cutting, stepped + _gap(config))
                if last:
                    self._queue.release(cut)
                self._may_send = max(self._may_send, answered.popleft())
                stepped = await self._send(cut + 1, beats, far, cached)
                answered.append(self._may_send + to_done)
                cost.cmem_write_bytes += beats * width * cached
                cost.buffer_bytes += beats * width * cached
                count_moved(cost, beats * width * (not cached), config, far=far, reads=False)
                cost.storing += max(beats * pace * (not cached), beats + 2 * _gap(config), cutting)
            self._may_send = answered[-1]
            cost.store_held += self._queue.finish(self._may_send)[1]

    async def _send(self, cycle: int, beats: int, far: bool, cached: bool) -> int:
        """Sends a burst, and returns the cycle in which its last beat's address is made."""
        latency = latencies.granted_read(self._config.buffer_latency) + latencies.FIFO
        first, second = self._rivals
        for left in reversed(range(beats)):
            cycle = max(cycle, self._read, self._beat_room.popleft())
            wanted, granted = -1, cycle if cycle == self._read else cycle + 1
            while granted != wanted:
                wanted = granted
                if wanted > self._clock.now:
                    await self._clock.until(wanted + left)
                granted = second.next_free(first.next_free(wanted))
            self._read = granted + 1
            sent = max(self._read + latency, self._may_send)
            if far:
                sent = await self._write_rows(sent)
            elif left == beats - 1 and not cached:
                host = self._config.host_pace, 0, self._config.host_latency
                _, moves = await self._paths.host_writes.book(sent + 1, beats, *host)
            self._may_send = sent + 1 if far or cached else max(sent + 1, moves[-1 - left])
            self._beat_room.append(sent + 1)
        return cycle

    async def _write_rows(self, cycle: int) -> int:
        """Writes each weight row of a far beat as a burst, and returns when the last is taken."""
        weights = self._config.weight_pace, 0, self._config.weight_latency
        for _ in range(far_rows(self._config)):
            _, (cycle,) = await self._paths.weight_writes.book(cycle + 1, 1, *weights)
        return cycle - 1
