"""Writes seeded programs for a whole pod. The chips share instructions, and differ in data."""

import dataclasses
import random
from collections.abc import Iterator, Sequence

import numpy as np

from tpugen.compiler.emit.collectives import Blocks, Collectives, PeerTable
from tpugen.compiler.emit.steps import Region, Step
from tpugen.compiler.emit.timetable import Tile, timetabled
from tpugen.compiler.emit.tokens import place_tokens
from tpugen.compiler.emit.transfers import transfer
from tpugen.compiler.image.binary import Binary
from tpugen.runtime.pods import Pod
from tpugen.runtime.pods.controller import Gang, Work
from tpugen.runtime.pods.member import Member
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.formats import Addition
from tpugen.spec.parties import Party, Peer
from tpugen.spec.ranges import pieces
from tpugen.spec.topology import Topology
from tpugen_cosim.programs.assembly import Outcome, binary_of

_ARENA_BYTES = 8192
_FLAGS = range(8, 16)  # which a barrier leaves alone


def _around(steps: list[Step], peers: PeerTable, config: Config) -> Binary:
    """Returns a binary that loads an arena from the window, runs the steps, and stores it back."""
    arena = Region(True, 0, min(config.buffer_bytes, _ARENA_BYTES))
    steps = [*transfer(isa.ReadHost, arena, 0), *steps, *transfer(isa.WriteHost, arena, 0)]
    program = place_tokens(steps, config.buffer_bytes)
    binary = binary_of([*program, isa.Halt()], config, bytes(arena.length))
    return dataclasses.replace(binary, peers=peers.entries)


def _barrier(collectives: Collectives, freed: Region, config: Config) -> Iterator[Step]:
    return timetabled([Tile(list(collectives.barrier()), (freed,))], 1, 1, config)


def random_sends(pod: Topology, config: Config, seed: int, rounds: int = 4) -> Binary:
    """Returns a program of random sends between the chips.

    In each round, every chip writes parts of one half of its arena into the other half of other
    chips' arenas.
    """
    pick, size = random.Random(seed), min(config.buffer_bytes, _ARENA_BYTES)
    whole, steps, party, peers = Region(False, 0, size), list[Step](), Party.of(pod), PeerTable()

    def peer(weights: tuple[int, ...] | None) -> int:
        return peers.number(Peer(party, tuple(map(pick.randrange, party.sizes)), weights))

    for _ in range(rounds):
        source, target = pick.sample(pieces(range(size), size // 2), 2)
        counts = dict.fromkeys(_FLAGS, 0)
        steps += _barrier(Collectives(party, peers, config), whole, config)
        for room in pieces(target, pick.randint(len(target) // 24, len(target) // 2)):
            add = pick.choice(list(Addition)) if config.bf16 else Addition.NONE
            stride, remote_stride = (pick.randint(0, len(room) // pod.chips // 2) for _ in range(2))
            most = len(room) - max(stride, remote_stride) * pod.chips
            length = pick.choice([0, min(pick.randint(1, 40), most), pick.randint(0, most), most])
            op = isa.Send(
                to=peer(None),
                length=length - length % 4 * bool(add),
                address=pick.randint(source.start, source.stop - len(room)),
                block=peer(party.spans),
                stride=stride,
                remote_address=room.start + pick.randint(0, most - length),
                remote_block=peer(party.spans),
                remote_stride=remote_stride,
                add=add,
                notify=1,
                flag=pick.choice(_FLAGS),
                lane=pick.randrange(config.links),
            )
            counts[op.flag] += 1
            steps.append(Step(op, writes=(whole,)))
        steps += (Step(isa.Receive(flag=f, count=n), writes=(whole,)) for f, n in counts.items())
    return _around(steps, peers, config)


def saturating(pod: Topology, config: Config, rounds: int) -> Binary:
    """Returns a program in which every chip sends to each other chip in turn.

    The sends have no pause between them, and nothing to wait for.
    """
    half, peers = min(config.buffer_bytes, _ARENA_BYTES) // 2, PeerTable()
    whole, share = Region(False, 0, 2 * half), half // pod.chips
    source, target = (Blocks(start, share, pod.chips, share) for start in (0, half))
    collectives = Collectives(Party.of(pod), peers, config)
    sends = [each.op for each in collectives.all_to_all(source, target) if each.op.length]
    steps = [
        *_barrier(collectives, whole, config),
        *(Step(op) for op in sends[::-1] for _ in range(rounds)),
    ]
    steps += [Step(isa.Receive(flag=sends[0].flag, count=len(sends)), writes=(whole,))] * rounds
    return _around(steps, peers, config)


def outcomes(pod: Pod, binaries: Sequence[Binary]) -> list[Outcome]:
    """Runs a binary on each chip, and returns each chip's outcome."""
    fresh = {  # so that all of each window is uploaded again
        rank: dataclasses.replace(own, constants=own.constants.ljust(own.code_offset, b"\0"))
        for rank, own in enumerate(binaries)
    }

    def work(members: list[Member]) -> Work[list[Outcome]]:
        counters = yield Gang(fresh)
        ended = []
        for own, member, binary in zip(counters, members, fresh.values(), strict=True):
            area = member.area_of(binary)
            starts = area.window.start, area.rows.start * pod.config.cols
            ended.append(Outcome.of(own, member.device, binary, *starts))
        return ended

    return pod.with_chips(work)


def with_own_data(binary: Binary, chips: int, seed: int) -> list[Binary]:
    """Returns a copy for each chip, with random bytes that are moderate floats at any alignment."""
    data = np.random.default_rng(seed).integers(0, 256, (chips, len(binary.constants)), np.uint8)
    return [dataclasses.replace(binary, constants=((x & 0x8F) + 0x38).tobytes()) for x in data]
