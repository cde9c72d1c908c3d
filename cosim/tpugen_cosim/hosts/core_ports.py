"""Models the memories behind the core's ports, and checks the rules in docs/integration.md."""

from collections import deque

from tpugen.spec.depths import BURST_BEATS
from tpugen.spec.registers import PAGE_BYTES
from tpugen_cosim.benches.block import Block
from tpugen_cosim.hosts.memory import Store, Timing


class _Port:
    """Serves one port of the core, and answers its requests in order, some time later.

    A request must hold still until it is taken.
    """

    def __init__(self, core: Block, name: str, store: Store, pins: tuple[str, ...]) -> None:
        self.core, self.name, self.store, self._pins = core, name, store, pins
        self.clear()

    def clear(self) -> None:
        self._refused: list[int] | None = None
        self._ready, self._taken, self._answered = False, 0, 0

    @property
    def counts(self) -> dict[str, int]:
        return {self.name: self._taken, f"{self.name}_answer": self._answered}

    def _offer(self, timing: Timing) -> dict[str, object]:
        self._ready = not timing.stalls(self.name, self._taken)
        return {f"{self.name}_ready": self._ready}

    def _may_answer(self, timing: Timing, asked_at: int) -> bool:
        due = self.core.now + 1 >= asked_at + timing.latency
        answers = due and not timing.stalls(f"{self.name}_answer", self._answered)
        self._answered += answers
        return answers

    def _take(self) -> list[int] | None:
        valid = self.core[f"{self.name}_valid"]
        request = [self.core[f"{self.name}_{pin}"] for pin in self._pins] if valid else None
        assert self._refused in (None, request), f"{self.name} changed a request before its ready"
        self._refused = None if self._ready else request
        self._taken += bool(request and self._ready)
        return request if self._ready else None

    def _open_burst(self, offset: int, beats: int, beat_bytes: int) -> None:
        end = offset + beats * beat_bytes
        assert 1 <= beats <= BURST_BEATS and offset % beat_bytes == 0
        assert offset >= 0 and end <= len(self.store.content), f"{self.name} left its memory"
        if self.name.startswith("host"):
            assert offset // PAGE_BYTES == (end - 1) // PAGE_BYTES, f"{self.name} crossed a page"
        (self.store.writes if self.name.endswith("write") else self.store.reads).append(
            (offset, beats)
        )


class Reader(_Port):
    """Serves a read port. `step` is the number of bytes in one unit of address."""

    def __init__(self, core: Block, name: str, store: Store, beat_bytes: int, step: int) -> None:
        super().__init__(core, name, store, ("address", "beats"))
        self._beat_bytes, self._step = beat_bytes, step

    def clear(self) -> None:
        super().clear()
        self.owed: deque[tuple[int, int]] = deque()

    def inputs(self, timing: Timing) -> dict[str, object]:
        answer: dict[str, object] = {"data_valid": False}
        if self.owed and self._may_answer(timing, self.owed[0][0]):
            _, offset = self.owed.popleft()
            data = bytes(self.store.content[offset : offset + self._beat_bytes])
            answer = {"data_valid": True, "data": data, "error": offset in self.store.failing}
        return self._offer(timing) | {f"{self.name}_{pin}": v for pin, v in answer.items()}

    def observe(self) -> None:
        if request := self._take():
            offset, beats = request[0] * self._step - self.store.base, request[1]
            self._open_burst(offset, beats, self._beat_bytes)
            self.owed += ((self.core.now, offset + n * self._beat_bytes) for n in range(beats))


class Writer(_Port):
    """Serves a write port.

    A burst lands in memory only as it is answered, so a core that reports completion early is
    caught.
    """

    def __init__(self, core: Block, name: str, store: Store, beat_bytes: int, step: int) -> None:
        super().__init__(core, name, store, ("address", "beats", "data", "strobe", "last"))
        self._beat_bytes, self._step = beat_bytes, step

    def clear(self) -> None:
        super().clear()
        self.owed: deque[tuple[int, dict[int, int]]] = deque()
        self.beat = 0
        self._bytes: dict[int, int] = {}

    def inputs(self, timing: Timing) -> dict[str, object]:
        answers = bool(self.owed) and self._may_answer(timing, self.owed[0][0])
        written = self.owed.popleft()[1] if answers else {}
        fails = any(offset in self.store.failing for offset in written)
        for offset in () if fails else written:
            self.store.content[offset] = written[offset]
        answer = {f"{self.name}_response_valid": answers, f"{self.name}_error": fails}
        return self._offer(timing) | answer

    def observe(self) -> None:
        if request := self._take():
            address, beats, data, strobe, last = request
            offset, width = address * self._step - self.store.base, self._beat_bytes
            if self.beat == 0:
                self._open_burst(offset, beats, width)
            assert self.store.writes[-1] == (offset, beats) and last == (self.beat == beats - 1)
            lanes = [n for n in range(width) if strobe >> n & 1]
            assert data == sum(data & 255 << 8 * n for n in lanes), "an unwritten byte shows"
            self._bytes |= {offset + self.beat * width + n: data >> 8 * n & 255 for n in lanes}
            self.beat += 1
            if last:
                self.owed.append((self.core.now, self._bytes))
                self.beat, self._bytes = 0, {}
