"""Puts the messages of an exchange's tiles in the order in which they will be able to go.

A RECEIVE holds up every lane. So each comes at about the time that its message does, and by then
the other lanes have been given their work. The times are rough, and only speed depends on them.
"""

import dataclasses
import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tpugen.compiler.emit.collectives import Message
from tpugen.compiler.emit.steps import Region, Step
from tpugen.spec import isa, packets
from tpugen.spec.config import Config
from tpugen.spec.ranges import pieces

_SET_UP = 100  # cycles from a message's end until the next can begin, with the other lanes' turns
_PORT_SHARE = 1.04  # as instructions come through the host's port too
_NOTHING = isa.Receive(count=0)
_AHEAD = 128  # cycles by which a SEND reaches its lane before the link is free


@dataclass(eq=False)
class Tile:
    messages: list[Message]
    regions: tuple[Region, ...] = ()  # that they read or write
    loads: list[Step] = field(default_factory=list)
    stores: list[Step] = field(default_factory=list)


def link_cycles(nbytes: int, config: Config) -> int:
    words = -(-nbytes // config.link_bytes)
    overhead = packets.HEADER_WORDS + packets.FRAME_WORDS
    return words + max(-(-words // packets.PAYLOAD_WORDS), 1) * overhead


def timetabled(tiles: Iterable[Tile], slots: int, abreast: int, config: Config) -> Iterator[Step]:
    """Yields the steps of an exchange's tiles, in the order of their rough times.

    A tile is loaded once the tile `slots` before it is stored. Up to `abreast` tiles may be on the
    links at once.
    """
    entries = sorted(_Times(tiles, slots, abreast, config).entries, key=lambda entry: entry[0])
    sent, received, numbers = Counter[int](), Counter[int](), dict[Message, int]()

    def receive(messages: Iterable[Message]) -> list[isa.Receive]:
        """Returns the RECEIVEs that wait for these messages.

        The messages of one flag come in order, so one RECEIVE takes all up to the latest.
        """
        latest = {each.op.flag: numbers[each] for each in sorted(messages, key=numbers.__getitem__)}
        receives = []
        for flag, number in latest.items():
            for some in pieces(range(received[flag], number), packets.MAX_CHIPS):
                received[flag] = some.stop
                receives.append(isa.Receive(flag=flag, count=len(some)))
        return receives

    for time, entry in entries:
        if isinstance(entry, Step):
            yield dataclasses.replace(entry, start=time)
            continue
        is_end = isinstance(entry, Tile)
        *others, last = receive(entry.messages if isinstance(entry, Tile) else entry.after) or [
            _NOTHING
        ]
        own: list[isa.Instruction] = [last] if is_end or last.count else []
        if isinstance(entry, Message):
            numbers[entry] = sent[entry.op.flag] = sent[entry.op.flag] + 1
            own = [relay] if (relay := isa.Relay.of(last, entry.op)) else [*own, entry.op]
        yield from (Step(op, start=time) for op in (*others, *own[:-1]))
        yield Step(own[-1], writes=entry.regions if isinstance(entry, Tile) else (), start=time)


class _Times:
    """Works out `entries`, which has a time for each step and message, and each tile's end."""

    def __init__(self, tiles: Iterable[Tile], slots: int, abreast: int, config: Config) -> None:
        self.entries: list[tuple[float, Step | Message | Tile]] = []
        self._tiles, self._config = iter(tiles), config
        self._free: dict[object, float] = defaultdict(float)  # each lane, and each DMA
        self._loaded, self._opened = deque[tuple[Tile, float]](), deque[Tile]()
        self._ready: list[tuple[float, int, Message, Tile]] = []
        self._order = itertools.count()
        self._arrivals: dict[Message, float] = {}
        self._followers: dict[Message, list[Message]] = defaultdict(list)
        self._unsent, self._unmet = Counter[Tile](), Counter[Message]()
        for _ in range(slots):
            self._load(0, 0)
        for _ in range(abreast):
            self._open(0)
        while self._ready:
            time, _, message, tile = heapq.heappop(self._ready)
            self._send(time, message, tile)

    def _book(self, what: object, time: float, cycles: float) -> float:
        """Books a lane or a DMA for `cycles`, from `time` at the earliest, and returns the end."""
        self._free[what] = max(time, self._free[what]) + cycles
        return self._free[what]

    def _transfer(self, unit: isa.Unit, steps: list[Step], listed: float, time: float) -> float:
        self.entries += ((listed, step) for step in steps)
        beats = sum(step.reads[0].nbytes for step in steps) / self._config.host_port_bytes
        cycles = (
            beats * float(self._config.host_pace) * (_PORT_SHARE if unit == isa.Unit.LOAD else 1)
        )
        return self._book(unit.name, time, cycles) + 2 * self._config.host_latency * bool(steps)

    def _load(self, listed: float, time: float) -> None:
        if tile := next(self._tiles, None):
            self._loaded.append((tile, self._transfer(isa.Unit.LOAD, tile.loads, listed, time)))

    def _open(self, time: float) -> None:
        if not self._loaded:
            return
        tile, loaded = self._loaded.popleft()
        self._opened.append(tile)
        time, self._unsent[tile] = max(time, loaded), len(tile.messages)
        # It waits for whatever else uses the tile's bytes, and so do the SENDs behind it.
        self.entries.append((time, Step(_NOTHING, writes=tile.regions)))
        for message in tile.messages:
            self._unmet[message] = len(message.after)
            for earlier in message.after:
                self._followers[earlier].append(message)
            if not message.after:
                heapq.heappush(self._ready, (time, next(self._order), message, tile))

    def _send(self, time: float, message: Message, tile: Tile) -> None:
        cycles = link_cycles(message.op.length, self._config)
        end = self._book(message.op.lane, time, cycles)
        self.entries.append((max(time, end - cycles - _AHEAD), message))
        # Its last packet is stored whole in a router at each end.
        stored = 2 * min(cycles, packets.SLOT_WORDS)
        self._arrivals[message] = end + stored + self._config.link_latency + _SET_UP
        for later in self._followers.pop(message, ()):
            self._unmet[later] -= 1
            if not self._unmet[later]:
                ready = max(self._arrivals[earlier] for earlier in later.after)
                heapq.heappush(self._ready, (ready, next(self._order), later, tile))
        self._unsent[tile] -= 1
        # Tiles end in order, as each leaves its slot to a later one.
        while self._opened and not self._unsent[self._opened[0]]:
            self._close(self._opened.popleft())

    def _close(self, tile: Tile) -> None:
        time = self._book("ends", max(map(self._arrivals.pop, tile.messages)), 0)
        self.entries.append((time, tile))
        self._load(time, self._transfer(isa.Unit.STORE, tile.stores, time, time))
        self._open(time)
