"""Describes who takes part in a collective, and the peers by which one program suits them all."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tpugen.spec.topology import Topology

Groups = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Party:
    """Describes the chips that take part in a collective with any one chip.

    They differ from that chip only along `axes`, and form a ring for each of those. They are
    numbered with the last axis fastest. With `groups` of those numbers, all of one size, the party
    is only that chip's group, as one ring in the group's order.
    """

    pod: Topology
    axes: tuple[int, ...]
    groups: Groups = ()

    @classmethod
    def of(cls, pod: Topology, axes: Sequence[int] | None = None, groups: Groups = ()) -> "Party":
        """Returns the party along `axes`, or by default along every axis.

        Groups that are lines or planes of the pod become a party along their axes.
        """
        given = pod.axes if axes is None else [axis for axis in axes if axis in pod.axes]
        party = cls(pod, tuple(given), groups)
        for count in range(len(given) + 1) if groups else ():
            for own in itertools.permutations(given, count):
                plain = cls(pod, own)
                if all(plain.members(rank) == party.members(rank) for rank in range(pod.chips)):
                    return plain
        return party

    def __str__(self) -> str:
        axes = f" along {list(self.axes)}" * (list(self.axes) != self.pod.axes)
        return f"{self.pod}{axes}" + f" in groups of {self.chips}" * bool(self.groups)

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        """Returns the number of chips on each of the party's rings."""
        return (
            (len(self.groups[0]),) if self.groups else tuple(self.pod.sizes[n] for n in self.axes)
        )

    @property
    def chips(self) -> int:
        return math.prod(self.sizes)

    @functools.cached_property
    def ungrouped(self) -> "Party":
        return dataclasses.replace(self, groups=())

    @functools.cached_property
    def spans(self) -> tuple[int, ...]:
        """Returns how far apart the numbers of neighbours are, on each ring."""
        return tuple(math.prod(self.sizes[ring + 1 :]) for ring in range(len(self.sizes)))

    def place(self, rank: int) -> list[int]:
        """Returns the place of chip `rank` on each ring."""
        if self.groups:
            number, group = self._group(rank)
            return [group.index(number)]
        place = self.pod.place(rank)
        return [place[axis] for axis in self.axes]

    def member(self, rank: int, place: Sequence[int]) -> int:
        """Returns the rank of the chip at `place` in the party of chip `rank`."""
        if self.groups:
            whole, number = self.ungrouped, self._group(rank)[1][place[0] % self.chips]
            return whole.member(rank, [number // span for span in whole.spans])
        moved = dict(enumerate(self.pod.place(rank))) | dict(zip(self.axes, place, strict=True))
        return self.pod.rank(moved.values())

    def members(self, rank: int) -> list[int]:
        return [self.member(rank, place) for place in itertools.product(*map(range, self.sizes))]

    def _group(self, rank: int) -> tuple[int, tuple[int, ...]]:
        whole = self.ungrouped
        number = Peer(whole, (0,) * len(whole.sizes), whole.spans).value(rank)
        return number, next(group for group in self.groups if number in group)


@dataclass(frozen=True)
class Peer:
    """Describes an entry of SEND's table: the rank of the chip so many `steps` up each ring.

    With `weights` it numbers a block instead, as the sum of that chip's places times the weights.
    """

    party: Party
    steps: tuple[int, ...]
    weights: tuple[int, ...] | None = None

    def value(self, rank: int) -> int:
        party = self.party
        rings = zip(party.place(rank), self.steps, party.sizes, strict=True)
        place = [(own + steps) % size for own, steps, size in rings]
        if self.weights is None:
            return party.member(rank, place)
        return sum(n * weight for n, weight in zip(place, self.weights, strict=True))
