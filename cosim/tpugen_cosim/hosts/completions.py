"""Holds the host's completions on their way to the RTL."""

import random
from collections import deque
from collections.abc import Callable

from cocotbext.pcie.core.tlp import Tlp

from tpugen_cosim.hosts.tlp_rules import Header


class Completions:
    """Holds each completion until the latency has passed since its read was sent.

    `tamper` may turn a completion into others, or into none. With `shuffle`, the completions of
    different reads then go in any order, and `overtakes` counts those that passed another.
    """

    def __init__(self) -> None:
        self.shuffle: random.Random | None = None
        self.tamper: Callable[[Header, Tlp], list[Tlp]] = lambda read, completion: [completion]
        self.overtakes = 0
        self._held: dict[int, deque[Tlp]] = {}  # by tag, oldest read first
        self._asked_at: dict[int, int] = {}

    def clear(self) -> None:
        self._held.clear()

    def expect(self, tag: int, now: int) -> None:
        self._asked_at[tag] = now

    def hold(self, read: Header, tlp: Tlp) -> None:
        for completion in self.tamper(read, tlp):
            self._held.setdefault(tlp.tag, deque()).append(completion)

    def next_due(self, asked_by: int) -> Tlp | None:
        due = [tag for tag in self._held if self._asked_at[tag] <= asked_by]
        if not due:
            return None
        tag = self.shuffle.choice(due) if self.shuffle else due[0]
        self.overtakes += tag != due[0]
        tlp = self._held[tag].popleft()
        if not self._held[tag]:
            del self._held[tag]
        return tlp
