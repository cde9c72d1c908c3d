"""Describes a pod's shape, and the cables and routes that follow from it."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.packets import HOME, MAX_CHIPS, PORT_BITS

SHORT_LATENCY = 1  # between the two cores of a chip


class End(NamedTuple):
    chip: int
    port: int


class Cable(NamedTuple):
    """Joins two ports, and carries words both ways. `near` is the port that leads up its axis."""

    near: End
    far: End
    latency: int


class Route(NamedTuple):
    port: int
    channel: int = 0
    either_way: bool = False  # the packets of odd lanes take the opposite port and channel

    @classmethod
    def of_entry(cls, entry: int) -> "Route":
        flags, port = divmod(entry, 1 << PORT_BITS)
        return cls(port, flags & 1, bool(flags & 2))

    @property
    def entry(self) -> int:
        """Returns the route as the ROUTE register takes it."""
        return self.port | (self.channel | self.either_way << 1) << PORT_BITS

    def for_lane(self, lane: int) -> "Route":
        turn = self.either_way * lane % 2
        return Route(self.port ^ turn, self.channel ^ turn)


@dataclass(frozen=True)
class Topology:
    """Describes a pod as a torus. Ranks count through it with the last axis fastest.

    Axis n has ports 2n, which leads up, and 2n + 1. With `paired`, the last axis is a chip's two
    cores.
    """

    sizes: tuple[int, ...]
    paired: bool = False

    @classmethod
    def parse(cls, text: str) -> "Topology":
        shape = re.fullmatch(r"(\d{1,9}(?:[xX×]\d{1,9}){0,2})(?::([12]))?", str(text).strip())
        if not shape:
            raise InputError(
                "a pod is a ring or a torus of up to three axes, such as 8, 4x4 or 2x2x2, "
                f"with :2 after it for two cores on each chip; not {text!r}"
            )
        sizes, paired = list(map(int, re.split("[xX×]", shape[1]))), shape[2] == "2"
        topology = cls((*sizes, *[2] * paired), paired)
        if not 1 <= topology.chips <= MAX_CHIPS:
            raise InputError(f"a pod has from 1 to {MAX_CHIPS:,} cores, not {topology.chips:,}")
        return topology

    def __str__(self) -> str:
        return "x".join(map(str, self.sizes[: -self.paired or None])) + ":2" * self.paired

    @property
    def chips(self) -> int:
        """Returns the number of chips. Each core of a pair counts as one."""
        return math.prod(self.sizes)

    @property
    def axes(self) -> list[int]:
        """Returns the axes that have more than one chip."""
        return [axis for axis, size in enumerate(self.sizes) if size > 1]

    def require_ports(self, config: Config) -> None:
        if config.links < (needed := 2 * max(self.axes, default=0) + 2):
            raise InputError(
                f"a {self} pod needs {needed} links on each chip, not {config.links}; "
                f"start from the pod preset, or set links={needed}"
            )

    def span(self, axis: int) -> int:
        """Returns the difference in rank from one chip to the next along `axis`."""
        return math.prod(self.sizes[axis + 1 :])

    def place(self, rank: int) -> list[int]:
        return [rank // self.span(axis) % size for axis, size in enumerate(self.sizes)]

    def rank(self, place: Iterable[int]) -> int:
        """Returns the rank of the chip at `place`, whose numbers wrap round their axes."""
        steps = zip(place, self.sizes, strict=True)
        return sum(n % size * self.span(axis) for axis, (n, size) in enumerate(steps))

    def beyond(self, end: End) -> End:
        """Returns the other end of the cable at `end`."""
        place, (axis, down) = self.place(end.chip), divmod(end.port, 2)
        place[axis] += -1 if down else 1
        return End(self.rank(place), end.port ^ 1)

    def latency(self, axis: int, config: Config) -> int:
        return SHORT_LATENCY if self.paired and axis == len(self.sizes) - 1 else config.link_latency

    def cables(self, config: Config) -> list[Cable]:
        ends = (End(rank, 2 * axis) for rank in range(self.chips) for axis in self.axes)
        return [Cable(end, self.beyond(end), self.latency(end.port // 2, config)) for end in ends]

    def route(self, rank: int, target: int, dead: Collection[End] = ()) -> Route | None:
        """Returns the next hop from `rank` to `target`, or None if dead cables block both ways.

        A packet goes an axis at a time, and the shorter way round, unless a cable with a `dead`
        near end is there. It is on channel 0 while it has yet to cross between a ring's last chip
        and its first, and otherwise on 1. So the packets that wait for each other never close a
        circle.
        """
        for axis, (here, there) in enumerate(zip(*map(self.place, (rank, target)), strict=True)):
            if here == there:
                continue
            size, span = self.sizes[axis], self.span(axis)
            up = (there - here) % size
            ways = {
                Route(2 * axis, int(there > here)): range(up),
                Route(2 * axis + 1, int(there < here)): range(up, size),
            }
            for route, steps in list(ways.items()) if dead else ():
                if any(
                    End(rank + ((here + n) % size - here) * span, 2 * axis) in dead for n in steps
                ):
                    del ways[route]
            best = min(ways, key=lambda route: len(ways[route]), default=None)
            return best and best._replace(either_way=len(ways) == 2 and 2 * up == size)
        return Route(HOME)
