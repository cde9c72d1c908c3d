"""Runs the model's processes. Each keeps its own time, and runs ahead until it needs another's."""

import heapq
import itertools
import types
from collections import deque
from collections.abc import Coroutine, Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Process = Coroutine[Any, None, Any]
Waiting = Generator[Any, None, T]


class Clock:
    """Schedules the processes. All that happens before `now` is known.

    A process waits for the clock only to use something that is shared.
    """

    def __init__(self) -> None:
        self.now = 0
        self.runnable: deque[tuple[int, Process]] = deque()
        self._ranks = itertools.count()

    def spawn(self, process: Process) -> None:
        self.runnable.append((next(self._ranks), process))

    @types.coroutine
    def until(self, cycle: int) -> Waiting[None]:
        yield cycle

    def run(self, *processes: Process) -> Any:
        """Runs the processes, and returns the first one's result, or None if it never ends.

        Processes that wake in the same cycle go in the order given.
        """
        for process in processes:
            self.spawn(process)
        sleeping: list[tuple[int, int, Process]] = []
        result = None
        while self.runnable or sleeping:
            if self.runnable:
                rank, process = self.runnable.popleft()
            else:
                cycle, rank, process = heapq.heappop(sleeping)
                self.now = max(self.now, cycle)
            try:
                wanted = process.send(None)
            except StopIteration as end:
                result = result if rank else end.value
                continue
            if isinstance(wanted, int):
                heapq.heappush(sleeping, (wanted, rank, process))
            else:
                wanted.reader = (rank, process)
        return result


class Channel(Generic[T]):
    """Queues items for one reader. Most are cycles: when something arrives, or room is free."""

    def __init__(self, clock: Clock, items: Iterable[T] = ()) -> None:
        self._runnable, self._items = clock.runnable, deque(items)
        self.reader: tuple[int, Process] | None = None

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def put(self, item: T) -> None:
        self.extend((item,))

    def extend(self, items: Iterable[T]) -> None:
        self._items.extend(items)
        if self.reader:
            self._runnable.append(self.reader)
            self.reader = None

    @types.coroutine
    def get(self) -> Waiting[T]:
        while not self._items:
            yield self
        return self._items.popleft()

    def drained(self) -> list[T]:
        """Takes all the items that the channel holds, without waiting."""
        items = list(self._items)
        self._items.clear()
        return items

    @types.coroutine
    def peek(self) -> Waiting[T]:
        while not self._items:
            yield self
        return self._items[0]

    @types.coroutine
    def some(self, most: int) -> Waiting[list[T]]:
        """Takes as many items as the channel holds, up to `most`, and waits if it is empty."""
        while not self._items:
            yield self
        take = self._items.popleft
        return [take() for _ in range(min(most, len(self._items)))]


async def latest(cycles: Channel[int], count: int) -> int:
    """Returns the latest of the next `count` cycles."""
    last = 0
    while count:
        taken = await cycles.some(count)
        count, last = count - len(taken), max(last, *taken)
    return last


def room(clock: Clock, places: int) -> Channel[int]:
    """Returns a channel of the cycles from which each place in a queue is free."""
    return Channel(clock, [0] * places)
