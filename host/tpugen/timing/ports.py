"""Models what the units share: the memories' ports, and the buffer's second port."""

from collections import deque
from collections.abc import Sequence
from fractions import Fraction

from tpugen.spec import depths, latencies
from tpugen.spec.config import Config
from tpugen.timing.costs import Cost
from tpugen.timing.events import Clock

_KEPT_CYCLES = 4096  # far more than a process ever lags behind the clock


class Path:
    """Models one direction of a memory, or the port that all share.

    It serves bursts as they are offered. Its time runs in `ticks` to a cycle, so that fractions of
    a cycle carry over.
    """

    def __init__(self, clock: Clock, config: Config) -> None:
        self._clock, self._is_shared = clock, config.shared_port
        self._ticks = config.ticks
        self._free, self._ends = 0, deque([0] * config.bursts_in_flight)

    async def book(
        self, cycle: int, beats: int, pace: Fraction, before: int = 0, after: int = 0
    ) -> tuple[int, Sequence[int]]:
        """Returns when a burst that is offered in `cycle` is taken, and when each beat moves.

        A read waits `before` its beats, and a write `after` them.
        """
        if self._is_shared:
            await self._clock.until(cycle - 1)
        ticks, ends = self._ticks, self._ends
        taken, step = (
            max(cycle, ends[0]) if ends else cycle,
            pace.numerator * ticks // pace.denominator,
        )
        start = max((taken + before) * ticks, self._free)
        self._free = start + beats * step
        moves: Sequence[int] = range(start // ticks, start // ticks + beats)
        if step != ticks:
            moves = [tick // ticks for tick in range(start, self._free, step)]
        if ends:
            ends[0] = moves[-1] + after + 1
            ends.rotate(-1)
        return taken, moves


class Paths:
    def __init__(self, clock: Clock, config: Config) -> None:
        first = Path(clock, config)
        others = (first if config.shared_port else Path(clock, config) for _ in range(3))
        self.host_reads, self.host_writes, self.weight_reads, self.weight_writes = first, *others


class ReadPort:
    """Answers bursts in order."""

    def __init__(self, path: Path, latency: int, pace: Fraction, in_flight: int) -> None:
        self._path, self._latency, self._pace = path, latency, pace
        self._room, self._free, self.asked = deque([0] * (in_flight + 1)), 0, 0

    async def read(self, cycle: int, beats: int) -> Sequence[int]:
        """Returns when each beat comes, and sets `asked` to when the request was taken."""
        self.asked = max(cycle, self._free, self._room.popleft())
        self._free = self.asked + latencies.READ_SPACING
        taken, answers = await self._path.book(self.asked + 1, beats, self._pace, self._latency)
        self._free = max(self._free, taken - 1 + latencies.READ_SPACING)
        self._room.append(answers[-1] + latencies.READ_BEAT + 1)
        return answers


class HostReads:
    """Puts the host's read port behind the register that fetch and the load DMA share.

    Far bursts go to the `weights` port, once the host owes none, and the other way round.
    """

    def __init__(self, clock: Clock, config: Config, path: Path, weights: ReadPort) -> None:
        self._clock, self._config, self._weights = clock, config, weights
        self._port = ReadPort(path, config.host_latency, config.host_pace, depths.HOST_READS)
        self._asked, self._settled, self._was_far = 0, 0, False

    async def read(self, cycle: int, beats: int, far: bool) -> tuple[int, Sequence[int]]:
        """Returns when the request is taken, and when the memory gives each beat."""
        await self._clock.until(cycle)
        while cycle <= (asked := max(self._asked, self._port.asked)):
            cycle = asked + 1
            await self._clock.until(cycle)
        start = cycle + 1 if far == self._was_far else max(cycle + 1, self._settled)
        answers = await (self._read_far if far else self._port.read)(start, beats)
        self._was_far, self._settled = far, answers[-1] + latencies.READ_BEAT + 1
        return cycle, answers

    async def _read_far(self, cycle: int, beats: int) -> Sequence[int]:
        rows, answers = far_rows(self._config), list[int]()
        for burst in [rows] * beats if rows > 1 else [beats]:
            self._asked = cycle
            await self._clock.until(cycle - 1)
            answers += (await self._weights.read(cycle, burst))[rows - 1 :]
            self._asked = cycle = self._weights.asked
        return answers


def far_rows(config: Config) -> int:
    """Returns the number of weight rows in each far beat of a DMA."""
    return config.host_port_bytes // config.far_row_bytes


def count_moved(cost: Cost, nbytes: int, config: Config, *, far: bool, reads: bool = True) -> None:
    if not far:
        cost.host_read_bytes += nbytes * reads
        cost.host_write_bytes += nbytes * (not reads)
        return
    in_rows = nbytes // config.far_row_bytes * config.cols
    cost.weight_bytes += in_rows * reads
    cost.weight_write_bytes += in_rows * (not reads)
    cost.buffer_bytes += nbytes


class Claims:
    """Records the cycles in which a unit keeps later ones from the buffer's second port."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._first, self._cycles = clock, 0, bytearray()

    def mark(self, cycle: int, claimed: bytes) -> None:
        """Records a byte for each cycle, in place of all that was marked from `cycle` on."""
        first = max(self._first, min(cycle, self._clock.now - _KEPT_CYCLES))
        del self._cycles[: first - self._first]
        self._first, place = first, max(cycle - first, 0)
        self._cycles[place:] = bytes(max(place - len(self._cycles), 0)) + claimed

    def count(self, cycle: int, length: int) -> int:
        place = max(cycle - self._first, 0)
        return self._cycles.count(1, place, place + length)

    def next_free(self, cycle: int) -> int:
        place = cycle - self._first
        if not 0 <= place < len(self._cycles):
            return cycle
        free = self._cycles.find(0, place)
        return self._first + (free if free >= 0 else len(self._cycles))


class SpareClaims(Claims):
    """Records the claims of the SparseCore and the links, on single cycles that `rivals` leave."""

    def __init__(self, clock: Clock, rivals: "Rivals") -> None:
        super().__init__(clock)
        self._rivals = rivals

    async def take(
        self, cycle: int, count: int, spacing: int = 1, *, is_first: bool = False
    ) -> int:
        """Claims cycles for `count` accesses, and returns the cycle in which the last is made.

        Access n is wanted `spacing` × n cycles after `cycle`. An access that `is_first` among these
        users goes at once, and the others lose the next free cycle.
        """
        await self._clock.until(cycle)
        taken, granted = self._cycles, cycle - 1
        for wanted in range(cycle, cycle + count * spacing, spacing):
            granted = max(wanted, granted + 1)
            while granted != (granted := self.next_free(self._rivals.next_free(granted))):
                pass
            taken += bytes(max(granted + 1 - len(taken), 0))
            taken[granted] = 1
        return self._rivals.next_free(cycle) if is_first else granted


class JointClaims:
    """Joins the claims of two units, of which the second asks only where the first does not."""

    def __init__(self, first: "Rivals", second: Claims) -> None:
        self._first, self._second = first, second

    def count(self, cycle: int, length: int) -> int:
        return min(self._first.count(cycle, length) + self._second.count(cycle, length), length)

    def next_free(self, cycle: int) -> int:
        while cycle != (cycle := self._second.next_free(self._first.next_free(cycle))):
            pass
        return cycle


class EitherPort:
    """Joins the buffer's two ports for a unit that may use either, and waits if both are taken."""

    def __init__(self, first: Claims, second: "Rivals") -> None:
        self._first, self._second = first, second

    def next_free(self, cycle: int) -> int:
        free = self._first.next_free(cycle)
        return free if free == cycle else min(free, self._second.next_free(cycle))


Rivals = Claims | JointClaims
