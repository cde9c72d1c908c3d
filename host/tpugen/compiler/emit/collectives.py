"""Turns collectives into messages, which name chips through peers and so suit every chip alike.

The data are cut into a strand for each link. A strand goes round one ring after another, always up
or always down, and each starts on another ring or goes the other way.
"""

import dataclasses
import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tpugen.compiler.emit.steps import Region
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.formats import Addition
from tpugen.spec.packets import FLAGS, PEERS
from tpugen.spec.parties import Party, Peer
from tpugen.spec.ranges import pieces

# Flag n counts what a neighbour sent on its lane n. The others may hear from any chip, so only
# after a barrier, which shows that this one has done with them.
_DELIVERED, _GROUPED = 8, FLAGS - 2
_ISSUE = 14  # cycles for a SEND and its RECEIVE, which all the lanes take in turn
_LONG = 256  # words from which a step goes in halves, so that each hides the other's latency


@dataclass(frozen=True)
class Blocks:
    """Describes `count` runs of `length` bytes in the buffer: one for each chip, or one alone."""

    address: int
    length: int
    count: int = 1
    stride: int = 0

    @property
    def region(self) -> Region:
        return Region(False, self.address, self.length, self.count, self.stride)


@dataclass(frozen=True, eq=False)
class Message:
    """Holds a SEND that notifies its receiver.

    Every chip sends the same messages. This one goes once the chip has received its own copy of
    each message in `after`.
    """

    op: isa.Send
    after: Sequence["Message"] = ()


Messages = Generator[Message, None, list[Message]]  # which returns those that end it


class PeerTable:
    def __init__(self) -> None:
        self._numbers: dict[Peer, int] = {}

    @property
    def entries(self) -> tuple[Peer, ...]:
        return tuple(self._numbers)

    def number(self, peer: Peer) -> int:
        if self._numbers.setdefault(peer, len(self._numbers)) >= PEERS:
            raise InputError(
                f"on a {peer.party.pod} pod these collectives name more than {PEERS:,} chips and "
                "blocks; put some of them in another function"
            )
        return self._numbers[peer]


class _Strand(NamedTuple):
    blocks: Blocks
    rings: tuple[int, ...]  # in the order that it is summed along them
    down: bool
    weights: tuple[int, ...]  # of each ring's place, in a block's number


class Collectives:
    """Makes the messages of one tile of a collective.

    A method's `turn` moves narrow tiles on to other links.
    """

    def __init__(self, party: Party, peers: PeerTable, config: Config) -> None:
        self._party, self._peers, self._word = party, peers, config.link_bytes
        self._rings = range(len(party.sizes))

    def all_reduce(self, blocks: Blocks, add: Addition, turn: int) -> Iterator[Message]:
        """Yields the messages that sum blocks with no gaps, in place, on every chip.

        One chip makes each sum, so all get the same bits.
        """
        sizes = self._party.sizes
        for strand in self._strands(blocks, blocks.count // max(sizes, default=1), turn):
            # Any chip may sum any element, so each strand is laid out to send whole runs.
            own, rings = strand.blocks, strand.rings
            start = blocks.address + (own.address - blocks.address) * own.count
            later = (rings[rings.index(ring) + 1 :] for ring in self._rings)
            weights = tuple(math.prod(sizes[ring] for ring in each) for each in later)
            packed = Blocks(start, own.length, own.count, own.length)
            strand = strand._replace(blocks=packed, weights=weights)
            # A sum can come back only after a chip has sent its part, so it is always ready for it.
            yield from self._spread(strand, (yield from self._sum(strand, add)))

    def reduce_scatter(
        self, source: Blocks, target: Blocks, add: Addition, turn: int
    ) -> Iterator[Message]:
        """Yields the messages that give each chip the sum of its own block.

        They leave partial sums in `source`.
        """
        for strand in self._strands(source, 1, turn):
            sums = yield from self._sum(strand, add)
            yield Message(self._own_part(strand, source, source, target), sums)

    def all_gather(self, source: Blocks, target: Blocks, turn: int) -> Iterator[Message]:
        for strand in self._strands(target, 1, turn):
            first = [Message(self._own_part(strand, target, source, target))]
            first += (self._ready(ring, strand.down, ()) for ring in self._rings)
            yield from first
            yield from self._spread(strand, first)

    def all_to_all(self, source: Blocks, target: Blocks) -> Iterator[Message]:
        """Yields the messages that take each block straight to its chip.

        A block that has two ways there takes both, if it is long enough to repay that.
        """
        party = self._party
        ready = yield from self.barrier()
        for steps in itertools.product(*map(range, party.sizes)):
            # Of a packet's rings, the router takes that of the first axis first.
            moved = [ring for ring in self._rings if steps[ring]]
            ring = min(moved, key=lambda ring: self._lane(ring, False), default=0)
            ways = [bool(moved) and 2 * steps[ring] > party.sizes[ring]]
            if (
                any(2 * steps[each] == party.sizes[each] for each in moved)
                and source.length > _ISSUE * self._word
            ):
                ways = [False, True]
            for down, part in zip(ways, _shares(source.length, len(ways)), strict=False):
                lane = self._lane(ring, down) if party.sizes else 0
                op = self._delivery(source, target, steps, part)
                yield Message(dataclasses.replace(op, lane=lane, flag=_DELIVERED), ready)

    def barrier(self) -> Messages:
        """Yields the messages of a barrier, which no chip ends before all have begun it.

        The barrier reaches beyond any group.
        """
        party, last = self._party.ungrouped, list[Message]()
        for ring, size in enumerate(party.sizes):
            ends = list[Message]()
            for down, hops in ((False, size // 2), (True, (size - 1) // 2)):
                lane, before = 2 * party.axes[ring] + down, last
                to = self._peers.number(Peer(party, _along(party, ring, -1 if down else 1)))
                for _ in range(hops):
                    before = [Message(isa.Send(to=to, notify=1, flag=lane, lane=lane), before)]
                    yield from before
                ends += before * bool(hops)
            last = ends
        return last

    def _strands(self, blocks: Blocks, together: int, turn: int) -> Iterator[_Strand]:
        """Cuts the blocks into as many strands as repay their instructions.

        `together` is the number of blocks that go at once in a strand's first round.
        """
        rings, links = list(self._rings), 2 * len(self._rings)
        worth = math.isqrt(blocks.length * together // (_ISSUE * self._word))
        parts = _shares(blocks.length, max(min(worth, links), 1))
        for number, part in enumerate(parts, turn * len(parts)):
            first, down = divmod(number % (links or 1), 2)
            own = dataclasses.replace(blocks, address=blocks.address + part.start, length=len(part))
            yield _Strand(own, (*rings[first:], *rings[:first]), bool(down), self._party.spans)

    def _sum(self, strand: _Strand, add: Addition) -> Messages:
        """Leaves each chip with the sum in its own block."""
        last = list[Message]()
        for number, ring in enumerate(strand.rings):
            # Until the next chip has its sums of the ring before, it must be sent nothing to add.
            yield (ready := self._ready(ring, strand.down, last))
            last = yield from self._round(strand, strand.rings[number:], add, [ready])
        return last

    def _spread(self, strand: _Strand, last: list[Message]) -> Iterator[Message]:
        for number in reversed(self._rings):
            last = yield from self._round(strand, strand.rings[number:], Addition.NONE, last)

    def _round(
        self, strand: _Strand, rings: tuple[int, ...], add: Addition, after: list[Message]
    ) -> Messages:
        """Goes round the first of `rings`, with all the blocks along the others.

        At each step a chip passes on the group of blocks that it has just been given.
        """
        (ring, *others), party, blocks = rings, self._party, strand.blocks
        weights = tuple(0 if own in others else n for own, n in enumerate(strand.weights))
        runs, size, way = self._runs(strand, others), party.sizes[ring], -1 if strand.down else 1
        if size > 2 and len(runs) == 1 and len(runs[0]) >= _LONG * self._word:
            runs = _shares(len(runs[0]), 2)
        waits = [after] * len(runs)
        for step in range(size - 1):
            group = Peer(party, _along(party, ring, -way * (step + bool(add))), weights)
            block, sent = self._peers.number(group), []
            for run, before in zip(runs, waits, strict=True):
                place = {
                    "address": blocks.address + run.start,
                    "block": block,
                    "stride": blocks.stride,
                }
                place |= {f"remote_{name}": value for name, value in place.items()}
                op = self._to_neighbour(ring, strand.down, length=len(run), add=add, **place)
                sent.append(Message(op, before))
            yield from sent
            waits = [[message] for message in sent]
        return sent

    def _runs(self, strand: _Strand, rings: list[int]) -> list[range]:
        """Returns the runs of bytes of the blocks along `rings`, counted from the first block."""
        blocks, runs = strand.blocks, list[range]()
        along = (
            range(0, self._party.sizes[n] * strand.weights[n], strand.weights[n]) for n in rings
        )
        for start in sorted(sum(numbers) * blocks.stride for numbers in itertools.product(*along)):
            first = runs.pop().start if runs and runs[-1].stop == start else start
            runs.append(range(first, start + blocks.length))
        return runs

    def _ready(self, ring: int, down: bool, after: Sequence[Message]) -> Message:
        """Returns a message that goes against the data, to tell their sender that it may start."""
        return Message(self._to_neighbour(ring, not down), after)

    def _lane(self, ring: int, down: bool) -> int:
        return down + (0 if self._party.groups else 2 * self._party.axes[ring])

    def _to_neighbour(self, ring: int, down: bool, **fields: int) -> isa.Send:
        party, lane = self._party, self._lane(ring, down)
        to = self._peers.number(Peer(party, _along(party, ring, -1 if down else 1)))
        return isa.Send(
            to=to, notify=1, flag=lane + _GROUPED * bool(party.groups), lane=lane, **fields
        )

    def _own_part(self, strand: _Strand, whole: Blocks, source: Blocks, target: Blocks) -> isa.Send:
        """Copies, within each chip, the part of its own block that the strand has of `whole`."""
        start = strand.blocks.address - whole.address
        lane = self._lane(strand.rings[0], strand.down) if strand.rings else 0
        part = range(start, start + strand.blocks.length)
        op = self._delivery(source, target, (0,) * len(self._rings), part)
        return dataclasses.replace(op, lane=lane, flag=_DELIVERED + lane)

    def _delivery(
        self, source: Blocks, target: Blocks, steps: tuple[int, ...], part: range
    ) -> isa.Send:
        """Returns a SEND from the other chip's block here to this chip's block there."""
        party, number = self._party, self._peers.number
        return isa.Send(
            to=number(Peer(party, steps)),
            length=len(part),
            address=source.address + part.start,
            block=number(Peer(party, steps, party.spans)),
            stride=source.stride,
            remote_address=target.address + part.start,
            remote_block=number(Peer(party, (0,) * len(steps), party.spans)),
            remote_stride=target.stride,
            notify=1,
        )


def _along(party: Party, ring: int, steps: int) -> tuple[int, ...]:
    return tuple(steps % size * (own == ring) for own, size in enumerate(party.sizes))


def _shares(length: int, count: int) -> list[range]:
    """Cuts `length` bytes into at most `count` parts, all but the last of whole four-byte words."""
    return pieces(range(length), 4 * -(-length // (4 * count)))
