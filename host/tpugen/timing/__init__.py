"""The cycle model: the core's units as processes that pass each other bursts, passes and chunks.

Its numbers are the depths and latencies of the RTL's pipelines, and none comes from a network.
Cycles count from START. Tests hold it to the RTL, instruction by instruction.
"""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tqdm import tqdm

from tpugen.spec import isa
from tpugen.spec.activity import Activity
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.isa import Unit
from tpugen.spec.progress import bar
from tpugen.spec.registers import Counters
from tpugen.spec.topology import Topology
from tpugen.timing.activation import ActivationUnit
from tpugen.timing.costs import Cost, Timing
from tpugen.timing.dma import LoadDma, StoreDma
from tpugen.timing.events import Clock, Process
from tpugen.timing.links import LinkUnit
from tpugen.timing.matrix import MatrixUnit, WeightUnit
from tpugen.timing.ports import Claims, HostReads, JointClaims, Paths, Rivals, SpareClaims
from tpugen.timing.runs import Run, follow
from tpugen.timing.sequencer import Queue, Sequencer
from tpugen.timing.sparse import SparseCore

__all__ = ["Cost", "Timing", "simulate"]


def simulate(
    code: bytes,
    config: Config,
    starts: Iterable[int] = (),
    *,
    watch: bool = False,
    pod: Topology | None = None,
) -> Timing:
    """A stretch begins at each instruction of `starts`. `watch` adds the array and the lanes.

    Without `watch`, a few laps of a long loop stand for the rest, and only those are in `activity`.
    """
    starts, runs = sorted({0, *starts}), follow(code, config, shorten=not watch)
    pieces = [_pieces(run, starts) for run in runs]
    clock, activity = Clock(), Activity()
    sequencer = Sequencer(clock, config, activity)
    paths = Paths(clock, config)
    host = HostReads(clock, config, paths.host_reads)
    pushes = any(isinstance(op, isa.PushWeights) for run in runs for op in run.instructions)
    units = _units(
        clock, config, sequencer.queues, host, paths, activity if watch else None, pod, pushes
    )
    with bar("Modelling layers", total=sum(map(len, pieces))) as progress:
        decode = sequencer.decode(zip(runs, (_costs(own, progress) for own in pieces), strict=True))
        cycles = clock.run(decode, sequencer.fetch(host, runs), *units)
    if cycles is None:
        raise InputError("the program never reaches a HALT; compile it again")
    stretches = _stretches(cycles, list(itertools.chain(*pieces)), len(starts))
    return Timing(sum((counters for counters, _ in stretches), Counters()), stretches, activity)


def _units(
    clock: Clock,
    config: Config,
    queues: list[Queue],
    host: HostReads,
    paths: Paths,
    watched: Activity | None,
    pod: Topology | None,
    pushes: bool,
) -> list[Process]:
    claims = Claims(clock)
    weights = WeightUnit(clock, config, paths.weight_reads, claims)
    # The DMAs' rivals for the buffer's second port. One alone is quicker to ask.
    rivals: Rivals = JointClaims(claims, weights.claims) if pushes else claims
    matrix = MatrixUnit(clock, config, queues[Unit.MATRIX], weights)
    activation = ActivationUnit(clock, config, matrix, claims)
    load = LoadDma(clock, config, queues[Unit.LOAD])
    before_store, optional = (rivals, load.claims), []
    if config.has_spare_port:
        spare = SpareClaims(clock, rivals)
        # The store DMA then has either port, and is taken never to find both in use.
        rivals, before_store = JointClaims(rivals, spare), (Claims(clock), Claims(clock))
        if config.sparse:
            sparse = SparseCore(clock, config, weights.port, paths.weight_writes, spare)
            optional.append(sparse.run(queues[Unit.SPARSE]))
        if pod and config.links:
            optional.append(LinkUnit(clock, config, pod, spare).run(queues[Unit.LINK]))
    return [
        weights.run(queues[Unit.WEIGHTS]),
        matrix.walk(),
        matrix.multiply(watched.array if watched else None),
        activation.run(queues[Unit.ACTIVATE], watched.lanes if watched else None),
        load.ask(host),
        load.write(rivals),
        StoreDma(clock, config, queues[Unit.STORE], paths.host_writes, *before_store).run(),
        *optional,
    ]


@dataclass(frozen=True)
class _Piece:
    """The instructions of one run that lie in one stretch."""

    stretch: int
    instructions: int
    times: int
    cost: Cost


def _pieces(run: Run, starts: list[int]) -> list[_Piece]:
    stop = run.first + len(run.instructions)
    first, last = (bisect.bisect(starts, number) - 1 for number in (run.first, stop - 1))
    edges = itertools.pairwise([run.first, *starts[first + 1 : last + 1], stop])
    return [
        _Piece(n, end - start, run.times, Cost()) for n, (start, end) in enumerate(edges, first)
    ]


def _costs(pieces: list[_Piece], progress: tqdm) -> Iterator[Cost]:
    for piece in pieces:
        yield from itertools.repeat(piece.cost, piece.instructions)
        progress.update()


def _stretches(cycles: int, pieces: list[_Piece], count: int) -> list[tuple[Counters, Cost]]:
    """Shares the cycles out among the pieces, and adds up those of each stretch."""
    costs = [piece.cost for piece in pieces]
    done = (max(cost.array_done, cost.vector_done, cost.jumped) for cost in costs[:-1])
    ends = [0, *itertools.accumulate(done, max), cycles]
    for n in reversed(range(1, len(costs))):  # the array may start under the bundles before it
        busy = costs[n].array_active + costs[n].weight_stall + costs[n].weight_shift
        ends[n] = min(ends[n], ends[n + 1] - busy)
    totals, spans = [Cost() for _ in range(count)], [0] * count
    for piece, (start, end) in zip(pieces, itertools.pairwise(ends), strict=True):
        totals[piece.stretch].add(piece.cost, piece.times)
        spans[piece.stretch] += (end - start) * piece.times
    return [(total.counters(span), total) for total, span in zip(totals, spans, strict=True)]
