"""Models the core's cycles, with units as processes that exchange bursts, passes and chunks.

The model's numbers are the depths and latencies of the RTL's pipelines, and none comes from a
neural network. Cycles count from START. Tests hold the model to the RTL, instruction by
instruction.
"""

import itertools
from collections.abc import Iterable, Sequence
from fractions import Fraction

from tpugen.spec import isa
from tpugen.spec.activity import Activity
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.far import is_far
from tpugen.spec.isa import Unit
from tpugen.spec.parties import Peer
from tpugen.spec.progress import bar
from tpugen.spec.registers import Counters
from tpugen.timing.activation import ActivationUnit
from tpugen.timing.costs import Cost, Timing
from tpugen.timing.dma import LoadDma, StoreDma
from tpugen.timing.events import Clock, Process
from tpugen.timing.links import LinkUnit
from tpugen.timing.matrix import MatrixUnit
from tpugen.timing.pieces import Listing, costs_of, stretches_of
from tpugen.timing.ports import (
    Claims,
    EitherPort,
    HostReads,
    JointClaims,
    Paths,
    Rivals,
    SpareClaims,
)
from tpugen.timing.runs import follow
from tpugen.timing.sequencer import Sequencer
from tpugen.timing.sparse import SparseCore
from tpugen.timing.weights import WeightUnit

__all__ = ["Cost", "Timing", "simulate"]


def simulate(
    code: bytes,
    config: Config,
    starts: Iterable[int] = (),
    *,
    watch: bool = False,
    peers: Sequence[Peer] = (),
    times: Sequence[tuple[int, int | Fraction]] = (),
) -> Timing:
    """Models a WARM run of `code`, and returns its cycles and costs, stretch by stretch.

    A stretch begins at each instruction of `starts`. Each pair in `times` is an instruction and a
    count: from that instruction on, every one stands for that many. `watch` adds the array and the
    lanes to the result's `activity`. Without `watch`, a few laps of each long loop stand for the
    rest too, and `activity` has only those laps.
    """
    listing, runs = Listing(starts, times), follow(code, config, shorten=not watch)
    pieces = list(map(listing.pieces, runs))
    clock, activity = Clock(), Activity()
    # The driver puts a program that uses far addresses in weight memory too.
    far = (
        any(is_far(op, config) for run in runs for op in run.instructions)
        if config.sparse
        else False
    )
    sequencer, paths = Sequencer(clock, config, activity, far), Paths(clock, config)
    weights = WeightUnit(clock, config, paths.weight_reads, Claims(clock))
    host = HostReads(clock, config, paths.host_reads, weights.port)
    pushes = any(isinstance(op, isa.PushWeights) for run in runs for op in run.instructions)
    units = _units(
        clock, config, sequencer, (host, weights), paths, activity if watch else None, peers, pushes
    )
    with bar("Modelling layers", total=sum(map(len, pieces))) as progress:
        decode = sequencer.decode(
            zip(runs, (costs_of(own, progress) for own in pieces), strict=True)
        )
        cycles = clock.run(decode, sequencer.fetch(host, runs), *units)
    if cycles is None:
        raise InputError("the program never reaches a HALT; compile it again")
    stretches = stretches_of(cycles, list(itertools.chain(*pieces)), len(listing.starts))
    return Timing(sum((counters for counters, _ in stretches), Counters()), stretches, activity)


def _units(
    clock: Clock,
    config: Config,
    sequencer: Sequencer,
    readers: tuple[HostReads, WeightUnit],
    paths: Paths,
    watched: Activity | None,
    peers: Sequence[Peer],
    pushes: bool,
) -> list[Process]:
    (host, weights), queues = readers, sequencer.queues
    claims = weights.rival
    # The DMAs' rivals for the buffer's second port. One alone is quicker to ask.
    rivals: Rivals = JointClaims(claims, weights.claims) if pushes else claims
    spans = watched.array if watched else None
    matrix = MatrixUnit(clock, config, queues[Unit.MATRIX], weights, sequencer.idle_from, spans)
    activation = ActivationUnit(clock, config, matrix, claims)
    load = LoadDma(clock, config, queues[Unit.LOAD])
    before_store: tuple[Rivals | EitherPort, Rivals] = rivals, load.claims
    optional = []
    if config.has_spare_port:
        spare = SpareClaims(clock, rivals)
        rivals = JointClaims(rivals, spare)
        before_store = EitherPort(matrix.claims, JointClaims(rivals, load.claims)), Claims(clock)
        if config.sparse:
            sparse = SparseCore(clock, config, weights.port, paths.weight_writes, spare)
            optional.append(sparse.run(queues[Unit.SPARSE]))
        if peers:
            optional.append(LinkUnit(clock, config, peers, spare).run(queues[Unit.LINK]))
    return [
        weights.run(queues[Unit.WEIGHTS]),
        matrix.walk(),
        matrix.multiply(),
        activation.run(queues[Unit.ACTIVATE], watched.lanes if watched else None),
        load.ask(host),
        load.gather(spare) if config.links else load.write(rivals),
        StoreDma(clock, config, queues[Unit.STORE], paths, *before_store).run(),
        *optional,
    ]
