"""Chooses which contractions to run together, as chains, a stripe at a time."""

import dataclasses
from collections import defaultdict
from typing import NamedTuple, TypeGuard

from tpugen.compiler.kernels import Buffer, Contraction, Kernel, Kernels, Role
from tpugen.compiler.kernels.work import buffers
from tpugen.compiler.plan.allocation import place_scratch
from tpugen.compiler.plan.sampling import EVERY_LAP, SLOWLY_SETTLED, Times
from tpugen.compiler.plan.stripe_costs import Choice, Costs
from tpugen.compiler.plan.stripes import Chain, inputs
from tpugen.spec.config import Config

_LONGEST_CHAIN = 5
_LEAST_GAIN = 0.01  # the rough count cannot tell less


class _Way(NamedTuple):
    """Holds the best way to run some of the first kernels. Its last chain begins at `start`."""

    cycles: float
    start: int
    choice: Choice | None = None  # or else that is one kernel, as it was


def in_stripes(stage: Kernels, config: Config, sketch: bool = False) -> Kernels:
    """Finds the cheapest way to cut the stage into chains, by dynamic programming."""
    place_scratch(stage.body, config)  # to see what would spill
    kernels, users = stage.body, defaultdict[Buffer, set[int]](set)
    for number, kernel in enumerate(kernels):
        for buffer in buffers([*kernel.reads, *kernel.writes]):
            users[buffer].add(number)
    alone = [Costs(Chain([k]), config).whole() if _is_plain(k) else 0 for k in kernels]
    best = [_Way(0, 0)]
    for stop in range(1, len(kernels) + 1):
        ways = [_Way(best[-1].cycles + alone[stop - 1], stop - 1)]
        for start in range(max(stop - _LONGEST_CHAIN, 0), stop):
            chain = _chain(kernels, range(start, stop), users)
            choice = chain and Costs(chain, config).best()
            if choice and choice.cycles < (1 - _LEAST_GAIN) * sum(alone[start:stop]):
                ways.append(_Way(best[start].cycles + choice.cycles, start, choice))
        best.append(min(ways, key=lambda way: way.cycles))
    backwards, stop = list[tuple[Kernel, Times]](), len(kernels)
    settling = SLOWLY_SETTLED if sketch else EVERY_LAP
    while stop:
        _, stop, choice = best[stop]
        parts = choice and choice.chain.striped(choice.striping, choice.cycles, settling)
        backwards += reversed([*parts] if parts else [(kernels[stop], 1)])
    times = dict(backwards[::-1])
    return dataclasses.replace(stage, body=list(times), times=times)


def _is_plain(kernel: Kernel) -> TypeGuard[Contraction]:
    """Returns whether a kernel is a contraction of bytes and constant weights that can be striped.

    Each of its outputs must see some input.
    """
    if (
        not isinstance(kernel, Contraction)
        or kernel.is_float
        or kernel.is_pushed
        or kernel.epilogue
    ):
        return False
    ends = ((axis, end) for axis in (0, 1) for end in (slice(1), slice(-1, None)))
    sees_inputs = all(inputs(kernel, axis, kernel.outputs[axis][end]) for axis, end in ends)
    return sees_inputs and kernel.shares_weights and len(kernel.batch) < 2 and kernel.fold == 1


def _chain(kernels: list[Kernel], numbers: range, users: dict[Buffer, set[int]]) -> Chain | None:
    """Returns the kernels at `numbers` as a chain, or None if they do not form one.

    What each kernel but the last makes must be read only by the others, and just as it lies.
    """
    own = [k for n in numbers if _is_plain(k := kernels[n])]
    if len(own) < len(numbers) or len({kernel.batch for kernel in own}) > 1:
        return None
    if len({kernel.target.buffer for kernel in own}) < len(own):
        return None
    for number, (place, kernel) in enumerate(zip(numbers, own, strict=True)):
        made = kernel.target
        if made.buffer in buffers(view for earlier in own[: number + 1] for view in earlier.reads):
            return None
        if kernel is not own[-1]:
            reads = {view for later in own for view in later.reads if view.buffer is made.buffer}
            is_private = users[made.buffer] <= {*range(place, numbers.stop)} and reads == {made}
            if not (is_private and made.buffer.role is Role.SCRATCH and made.itemsize == 1):
                return None
    return Chain(own)
