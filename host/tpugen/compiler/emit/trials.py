"""Chooses each contraction's plan, by trying those of its short list on the cycle model."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator
from fractions import Fraction

from tpugen.compiler.emit.contractions import TiledContraction
from tpugen.compiler.emit.maps import VectorProgram
from tpugen.compiler.emit.steps import Step
from tpugen.compiler.emit.tokens import place_tokens
from tpugen.compiler.emit.transfers import within_reach
from tpugen.compiler.emit.weights import BlankWeights, WeightMemory
from tpugen.compiler.kernels import Contraction
from tpugen.compiler.plan.allocation import Allocation
from tpugen.compiler.plan.packing import passed_on
from tpugen.compiler.plan.ranking import Plan, short_list
from tpugen.compiler.plan.staggering import with_leads, with_trails
from tpugen.physical.energy import energy_of
from tpugen.spec import cmem, isa, latencies
from tpugen.spec.config import Config
from tpugen.spec.encoding import assemble
from tpugen.timing import simulate

# The rough count errs by some hundred cycles at a kernel's ends, which a long one hardly feels.
_SHORT_CYCLES = 20_000
_BRIEF_LATENCIES = 64  # a kernel that is no longer than this many is tried with the next
_LONG_LATENCY = 32  # of the array; with less, that gains too little to repay the trials
_TRIED_IN_PAIRS = 3  # of each one's best plans
Placed = tuple[Contraction, range]  # with its scratch
Memories = tuple[WeightMemory, VectorProgram]


class Trials:
    """Plans and emits contractions in order, as each is tried behind the end of the one before."""

    def __init__(self, config: Config, allocation: Allocation, sketch: bool = False) -> None:
        self._config, self._shares, self._sketch = config, allocation.cached.shares, sketch
        self._has_far = allocation.far_bytes > 0
        self._used_to = Counter[str]()
        self._last_outline: Hashable = None
        self._last_tiles: list[Step] = []
        self._choices: dict[Hashable, Plan] = {}  # so that repeated blocks are tried once
        self._lists: dict[Hashable, list[Plan]] = {}

    def steps(
        self, own: Placed, memories: Memories, following: Placed | None = None
    ) -> Iterator[Step]:
        """Yields the steps of a contraction in its best plan.

        `following` is the next kernel, if that is a contraction too.
        """
        (kernel, scratch), outline = own, self._outline(own)
        key = (self._last_outline, outline, following and self._outline(following))
        if key not in self._choices:
            self._choices[key] = self._best(own, following)
        plan, steps = self._choices[key].like(kernel, self._config), []
        for step in self._steps(plan, scratch, memories, self._used_to, self._sketch):
            steps.append(step)
            yield step
        is_short = plan.rough_cycles <= _SHORT_CYCLES
        self._last_outline, self._last_tiles = outline, _last_two_tiles(steps) if is_short else []

    def _best(self, own: Placed, following: Placed | None) -> Plan:
        (kernel, scratch), plans = own, self._short_list(own)
        if plans[0].rough_cycles > _SHORT_CYCLES:
            return plans[0]
        if is_brief := self._is_brief(plans):
            plans += with_leads(_whole(plans), self._config)
        if len(plans) > 1:
            plans.sort(key=lambda plan: self._cost((plan, scratch)))
        is_slow = latencies.chunk_filled(self._config) >= _LONG_LATENCY
        if (
            is_brief
            and is_slow
            and following
            and following[0].source.buffer is kernel.target.buffer
        ):
            return self._best_before(plans, scratch, following)
        return plans[0]

    def _best_before(self, plans: list[Plan], scratch: range, following: Placed) -> Plan:
        """Returns the plan whose end suits the next kernel's start. `plans` has the best first."""
        config, nexts = self._config, self._short_list(following)
        if not self._is_brief(nexts):
            return plans[0]
        trails = (end for plan in (plans[0], _whole(plans)) for end in with_trails(plan, config))
        ends = dict.fromkeys([*plans[:_TRIED_IN_PAIRS], *trails])
        starts = dict.fromkeys([*nexts[:_TRIED_IN_PAIRS], *with_leads(_whole(nexts), config)])
        pairs = itertools.product(ends, starts)
        return min(pairs, key=lambda two: self._cost((two[0], scratch), (two[1], following[1])))[0]

    def _is_brief(self, plans: list[Plan]) -> bool:
        return plans[0].rough_cycles <= _BRIEF_LATENCIES * latencies.chunk_filled(self._config)

    def _share(self, kernel: Contraction) -> Fraction:
        return self._shares.get(kernel.weights.buffer, Fraction(0))

    def _outline(self, own: Placed) -> Hashable:
        return _outline(*own), self._share(own[0])

    def _short_list(self, own: Placed) -> list[Plan]:
        if (outline := self._outline(own)) not in self._lists:
            share = self._share(own[0])
            config = cmem.as_weight_memory(self._config) if share == 1 else self._config
            plans = short_list(own[0], len(own[1]), config)
            self._lists[outline] = [dataclasses.replace(plan, cached=share) for plan in plans]
        return [plan.like(own[0], self._config) for plan in self._lists[outline]]

    def _steps(
        self, plan: Plan, scratch: range, memories: Memories, used_to: Counter[str], sketch: bool
    ) -> Iterator[Step]:
        if between := passed_on(tuple(kernel for kernel, _ in plan.parts)):
            scratch = scratch[: len(scratch) - between.nbytes]
            between.buffer.address = scratch.stop
        for kernel, tiling in plan.parts:
            tiled = TiledContraction(
                kernel, tiling, scratch, memories, used_to, self._config, sketch, plan.cached
            )
            yield from tiled.steps()

    def _cost(self, *plans: tuple[Plan, range]) -> tuple[float, int]:
        config = self._config
        blank = BlankWeights(config), VectorProgram(config.vector_lanes)
        steps, used_to = list(self._last_tiles), self._used_to.copy()
        for plan, scratch in plans:
            steps += self._steps(plan, scratch, blank, used_to, False)
        instructions = place_tokens(steps, config.buffer_bytes, sketch=self._sketch)
        if self._sketch:
            instructions = within_reach(instructions, has_far=self._has_far)
        timing = simulate(assemble([*instructions, isa.Halt()], config), config)
        counters = timing.counters
        if config.save_energy:
            return energy_of(counters.cycles, timing.cost, config).total, counters.cycles
        return counters.cycles, counters.weight_bytes


def _outline(kernel: Contraction, scratch: range) -> Hashable:
    """Returns a key such that two contractions with equal keys have the same short list."""
    views = tuple(
        (v.dtype, v.shape, v.strides, v.buffer.space) for v in (*kernel.reads, *kernel.writes)
    )
    window = (kernel.window, kernel.stride, kernel.padding, kernel.depthwise, kernel.maximum)
    after = kernel.epilogue and tuple(each.source.operations for each in kernel.epilogue.results)
    weights = (
        kernel.weights.dtype,
        kernel.weights.shape,
        kernel.is_uniform,
        kernel.terms,
        kernel.is_packed,
    )
    return views, window, weights, kernel.mode, after, kernel.leaves_gaps, len(scratch)


def _whole(plans: list[Plan]) -> Plan:
    """Returns the first of the plans with the largest tiles."""
    return max(plans, key=lambda plan: math.prod(plan.parts[0][1].outputs))


def _last_two_tiles(steps: list[Step]) -> list[Step]:
    ends = [n for n, step in enumerate(steps, 1) if isinstance(step.instruction, isa.Activate)]
    return steps[ends[-3] :] if len(ends) > 2 else steps
