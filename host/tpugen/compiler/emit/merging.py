"""Merges kernels' steps in about the order that they will run, as one full queue holds up all."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import cast

from tpugen.compiler.emit.steps import Step
from tpugen.compiler.emit.tokens import waits_between_units
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.isa import Unit
from tpugen.spec.vector import SUBLANES

GAP = 1024  # cycles; a longer tile would keep the sums of a short MATMUL from draining


def interleaved(streams: Iterable[Iterable[Step]], config: Config, sketch: bool) -> list[Step]:
    """Merges the steps of a look-up or an exchange with those of the kernels beside it.

    Those kernels touch none of its bytes. All share the DMAs' queues, so each transfer takes its
    place there only once it could start.
    """
    chains = [chain for steps in streams for chain in _chains(list(steps), config, sketch)]
    free, listed = defaultdict[Unit, float](float), list[_Timed]()
    while chains := [chain for chain in chains if chain]:
        heads = (chain for chain in chains if all(each.end is not None for each in chain[0].after))
        timed = min(heads, key=lambda chain: chain[0].earliest(free)).popleft()
        timed.run(free, config)
        listed.append(timed)
    return [timed.step for timed in listed]


@dataclass(eq=False)
class _Timed:
    """Holds a step and its rough times.

    `before` is the step before it in its chain, and `after` has the steps of other units that it
    must follow.
    """

    step: Step
    unit: Unit
    before: "_Timed | None" = None
    after: list["_Timed"] = field(default_factory=list)
    listed: float = 0
    start: float = 0
    end: float | None = None
    sums: float = 0  # when the latest MATMUL of its chain ends

    def earliest(self, free: dict[Unit, float]) -> tuple[float, float]:
        """Returns when the step should be in its queue, and since when it could have been."""
        ready = max((each.end or 0 for each in self.after), default=0)
        if not (before := self.before):
            return max(ready, free[self.unit]), ready
        if self.unit in (Unit.WEIGHTS, Unit.ACTIVATE):  # these queues run ahead of the array
            return before.listed, before.listed
        if self.step.start is not None and before.step.start is not None and self.unit == Unit.LINK:
            ready = max(
                ready, before.start + (self.step.start - before.step.start) * (not self.after)
            )
        return max(ready := max(ready, before.listed), free[self.unit]), ready

    def run(self, free: dict[Unit, float], config: Config) -> None:
        op, self.listed = self.step.instruction, self.earliest(free)[0]
        self.start = max(self.listed, free[self.unit], *(each.end or 0 for each in self.after))
        self.end = self.start + _cycles(self.step, config) + _beside(self.step, config)
        self.sums = (
            self.end if isinstance(op, isa.Matmul) else self.before.sums if self.before else 0
        )
        if isinstance(op, isa.Activate):
            self.end = max(self.end, self.sums + _beside(self.step, config) / op.groups)
        free[self.unit] = self.end
        self.end += 2 * config.host_latency * isinstance(op, isa.Transfer)


def _chains(steps: list[Step], config: Config, sketch: bool) -> list[deque[_Timed]]:
    """Splits steps into a chain for each unit, within which they keep their order.

    The three units through which a product flows are one chain.
    """
    timed = [_Timed(step, cast(isa.Queued, step.instruction).unit) for step in steps]
    for earlier, later in itertools.chain(
        *waits_between_units(steps, config.buffer_bytes, sketch).values()
    ):
        timed[later - 1].after.append(timed[earlier - 1])
    chains = defaultdict[Unit, deque[_Timed]](deque)
    for each in timed:
        chain = chains[Unit.MATRIX if each.unit in (Unit.WEIGHTS, Unit.ACTIVATE) else each.unit]
        each.before = chain[-1] if chain else None
        chain.append(each)
    return list(chains.values())


def in_the_gaps(
    product: Iterable[Step], tiles: Iterator[list[Step]], config: Config
) -> Iterator[Step]:
    """Yields a product's steps, with the vector unit's tiles between them.

    After each MATMUL come as many tiles as the vector unit has time for before the next.
    """
    spare, own = 0.0, list[Step]()
    for step in product:
        yield step
        own.append(step)
        if isinstance(step.instruction, isa.Matmul):
            spare += max(_cycles(step, config) - _tile_cycles(own, config), 0)
            own.clear()
            while spare > 0 and (tile := next(tiles, None)):
                yield from tile
                spare -= _tile_cycles(tile, config)
    yield from itertools.chain.from_iterable(tiles)


def _tile_cycles(tile: list[Step], config: Config) -> float:
    """Returns the rough cycles of a tile's steps.

    Transfers go on beside the work, but for the cycles in which both need the buffer.
    """
    moving = sum(_beside(s, config) for s in tile if isinstance(s.instruction, isa.Transfer))
    working = sum(_beside(step, config) for step in tile) - moving
    return working + moving / 2


def _cycles(step: Step, config: Config) -> int:
    """Returns roughly the cycles that a step takes of the array or the SparseCore."""
    match op := step.instruction:
        case isa.Matmul():
            passes = op.groups * op.lines * op.passes
            return passes * max(op.images * op.outer * op.inner, config.rows)
        case isa.Indexed():
            return op.count * (op.words + 2)
    return 0


def _beside(step: Step, config: Config) -> float:
    """Returns roughly the cycles that a step takes of the units on the buffer's second port."""
    match op := step.instruction:
        case isa.Vector():
            blocks = -(-op.rows // SUBLANES) * -(-op.width // config.vector_lanes)
            return op.steps * blocks * SUBLANES * (op.loop_last - op.loop_first + 1)
        case isa.Transpose():
            return 3 * op.planes * op.rows * op.width * op.itemsize / config.banks
        case isa.Transfer():
            return op.planes * op.rows * op.length / config.host_port_bytes
        case isa.Activate():
            return 2 * op.groups * op.outer * op.inner
    return 0
