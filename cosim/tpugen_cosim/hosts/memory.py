"""Models the memories of a simulated host, and how quickly they answer."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

from tpugen.spec.errors import InputError

LATENCY = 32  # by the counting rule
MAX_LATENCY, MAX_STALL_PERCENT = 10_000, 90


@dataclass(frozen=True)
class Timing:
    """Describes a host's latency and its stalls.

    `stalls` is called in each cycle, with a channel's name and its count of transfers so far.
    """

    latency: int = LATENCY
    stalls: Callable[[str, int], bool] = lambda channel, count: False

    @classmethod
    def at_random(cls, latency: int, stall_percent: int, seed: int) -> "Timing":
        if not (1 <= latency <= MAX_LATENCY and 0 <= stall_percent <= MAX_STALL_PERCENT):
            raise InputError(
                f"latency must be 1 to {MAX_LATENCY}, and stall_percent 0 to {MAX_STALL_PERCENT}"
            )
        dice = random.Random(seed)
        return cls(latency, lambda channel, count: 100 * dice.random() < stall_percent)


@dataclass
class Store:
    """Holds one memory's bytes. `reads` and `writes` list each burst's offset and beats."""

    base: int = 0
    content: bytearray = field(default_factory=bytearray)
    failing: range = range(0)  # offsets that answer with an error
    reads: list[tuple[int, int]] = field(default_factory=list)
    writes: list[tuple[int, int]] = field(default_factory=list)

    def renew(self, size: int) -> None:
        self.content, self.reads, self.writes = bytearray(size), [], []


class BusMemory:
    """Puts the window and the weights in one address space.

    `strays` lists the accesses outside both.
    """

    def __init__(
        self, host: Store, weights: Store, *, writes_weights: bool, word_bytes: int
    ) -> None:
        self.host, self.weights, self._word_bytes = host, weights, word_bytes
        self._writable = [host, weights] if writes_weights else [host]
        self.strays: list[str] = []

    def fails(self, address: int, length: int) -> bool:
        places = (x.base + offset for x in (self.host, self.weights) for offset in x.failing)
        return any(address <= place < address + length for place in places)

    def load(self, address: int, length: int) -> bytes:
        """Returns the bytes at that address. A read may run on to the end of the last word."""
        for store in (self.host, self.weights):
            start, size = address - store.base, len(store.content)
            if 0 <= start <= size + -size % self._word_bytes - length:
                return bytes(store.content[start : start + length]).ljust(length)
        self.strays.append(f"a read of {length} bytes at {address:#x}")
        return bytes(length)

    def store(self, address: int, data: bytes) -> None:
        for store in self._writable:
            if 0 <= (start := address - store.base) <= len(store.content) - len(data):
                store.content[start : start + len(data)] = data
                return
        self.strays.append(f"a write of {len(data)} bytes at {address:#x}")

    async def read(self, address: int, length: int) -> bytes:
        """Reads for the AXI and PCIe models, which turn an exception into an error response."""
        self._require_sound(address, length)
        return self.load(address, length)

    async def write(self, address: int, data: bytes) -> None:
        self._require_sound(address, len(data))
        self.store(address, data)

    def _require_sound(self, address: int, length: int) -> None:
        if self.fails(address, length):
            raise OSError(f"{address:#x} is made to fail")
