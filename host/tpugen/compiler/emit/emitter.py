"""Turns a stage's kernels into steps, and those into a binary."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator

from tpugen.compiler.emit.collectives import PeerTable
from tpugen.compiler.emit.control import Scalars
from tpugen.compiler.emit.exchanges import exchange_steps
from tpugen.compiler.emit.lookups import lookup_steps
from tpugen.compiler.emit.maps import VectorProgram
from tpugen.compiler.emit.merging import GAP, in_the_gaps, interleaved
from tpugen.compiler.emit.steps import Step, Steps, repeated
from tpugen.compiler.emit.tokens import place_tokens
from tpugen.compiler.emit.transfers import Slots, within_reach
from tpugen.compiler.emit.transpositions import transposition_tiles
from tpugen.compiler.emit.trials import Trials
from tpugen.compiler.emit.weights import WeightMemory
from tpugen.compiler.image.binary import Binary
from tpugen.compiler.kernels import Contraction, Kernel, Kernels, Map, work
from tpugen.compiler.plan.allocation import Allocation, side_scratch
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import assemble
from tpugen.spec.errors import InputError
from tpugen.spec.progress import counted
from tpugen.spec.ranges import pieces

MAX_INSTRUCTIONS = 1 << 21  # PROGRAM_WORDS can count this many of the longest


class Emitter:
    """Emits the steps of one stage, and links them into a binary.

    A `sketch` has no weights, and a sample of each loop. It can be modelled, but not run.
    """

    def __init__(
        self,
        stage: Kernels,
        allocation: Allocation,
        weights: WeightMemory,
        config: Config,
        sketch: bool,
    ) -> None:
        self._stage, self._allocation, self._config = stage, allocation, config
        self._weights = weights
        self._sketch, self._vector = sketch, VectorProgram(config.vector_lanes)
        pairs = itertools.pairwise(work.flattened(stage.body))
        self._following = {
            kernel: (after, allocation.scratch[after])
            for kernel, after in pairs
            if isinstance(after, Contraction) and after in allocation.scratch
        }
        self._trials, self._scalars = Trials(config, allocation, sketch), Scalars(config)
        self._peers = PeerTable()

    def steps(self) -> Steps:
        steps: list[Step] = []
        labels: list[tuple[int, str]] = []
        for kernel in counted(self._stage.body, "Compiling"):
            if not labels or labels[-1][1] != kernel.name:
                labels.append((len(steps), kernel.name))
            own = repeated(self._all([kernel]), self._stage.times.get(kernel, 1))
            steps += self._bounded(own, MAX_INSTRUCTIONS - len(steps))
        return Steps(steps, tuple(labels))

    def link(self, steps: Steps) -> Binary:
        """Links the steps into a binary.

        The binary lacks its weights, as other stages may yet add to them.
        """
        config, allocation, exposed = self._config, self._allocation, self._stage.exposed.items()
        instructions = place_tokens(steps.steps, config.buffer_bytes, sketch=self._sketch)
        if self._sketch:
            instructions = within_reach(instructions, has_far=self._allocation.far_bytes > 0)
        tables = {n: self._weights.table(v) * config.cols for n, v in exposed if not v.on_host}
        opening = [isa.CheckConfig(word=isa.configuration_word(config)), *self._weights.fill()]
        program, times = [*opening, *instructions, isa.Halt()], (step.times for step in steps.steps)
        changes = enumerate(itertools.pairwise([1, *times, 1]), len(opening))
        return Binary(
            code=assemble(program, config),
            code_offset=allocation.host_bytes,
            instructions=len(program),
            constants=allocation.constants,
            offsets={name: view.start for name, view in exposed if view.on_host},
            tables=tables,
            peers=self._peers.entries,
            # The opening counts as part of the first layer.
            labels=tuple((n and n + len(opening), name) for n, name in steps.labels),
            times=tuple((n, now) for n, (before, now) in changes if now != before),
        )

    def _bounded(self, steps: Iterable[Step], most: int) -> list[Step]:
        if len(taken := list(itertools.islice(steps, most))) == most:
            raise InputError(
                f"on {self._config} the model needs more than {MAX_INSTRUCTIONS:,} instructions; "
                "choose a larger buffer or more accumulator rows"
            )
        return taken

    def _all(self, kernels: list[Kernel]) -> Iterator[Step]:
        for kernel in kernels:
            yield from self._kernel(kernel, self._allocation.scratch[kernel])

    def _kernel(self, kernel: Kernel, scratch: range) -> Iterator[Step]:
        match kernel:
            case Contraction():
                memories = self._weights, self._vector
                return self._trials.steps((kernel, scratch), memories, self._following.get(kernel))
            case Map() | work.Transposition():
                return itertools.chain.from_iterable(self._tiles(kernel, scratch, in_gaps=False))
            case work.Overlap():
                return self._overlapped(kernel, scratch)
            case work.Lookup():
                return lookup_steps(kernel, scratch, self._weights, self._config)
            case work.Copy():
                return self._scalars.copy(kernel, scratch)
            case work.Exchange():
                return exchange_steps(kernel, scratch, self._peers, self._config)
            case work.Pair():
                return self._paired(kernel, scratch)
            case work.Loop():
                return self._scalars.loop(kernel, scratch, lambda: self._body(kernel))

    def _tiles(self, kernel: Kernel, scratch: range, *, in_gaps: bool) -> Iterator[list[Step]]:
        sketch = self._sketch and not in_gaps
        if isinstance(kernel, Map):
            return self._vector.tiles(kernel, Slots(scratch), sketch, GAP if in_gaps else math.inf)
        assert isinstance(kernel, work.Transposition)
        return transposition_tiles(kernel, scratch, sketch)

    def _overlapped(self, kernel: work.Overlap, scratch: range) -> Iterator[Step]:
        (product, *others), share = kernel.body, side_scratch(self._config)
        assert isinstance(product, Contraction)
        steps = Trials(self._config, self._allocation).steps(
            (product, scratch[:-share]), (self._weights, self._vector)
        )
        tiles = (
            tile for other in others for tile in self._tiles(other, scratch[-share:], in_gaps=True)
        )
        return in_the_gaps(steps, tiles, self._config)

    def _paired(self, pair: work.Pair, scratch: range) -> Iterator[Step]:
        """Returns the steps of a pair's kernels, interleaved.

        Beside a look-up, a contraction is planned to leave it most of the weight port.
        """
        (first, *others), config = pair.body, self._config
        own, rest = pieces(scratch, len(scratch) // 2)[:2]
        if isinstance(first, work.Lookup):
            share = max(int(config.cols * config.clock_mhz / config.weight_pace) // 8, 1)
            config = dataclasses.replace(config, weight_bandwidth=share, shared_port=0)
        trials, memories = Trials(config, self._allocation), (self._weights, self._vector)
        beside = itertools.chain.from_iterable(
            trials.steps((kernel, rest), memories)
            if isinstance(kernel, Contraction)
            else itertools.chain.from_iterable(self._tiles(kernel, rest, in_gaps=True))
            for kernel in others
        )
        return iter(interleaved([beside, self._kernel(first, own)], self._config, self._sketch))

    def _body(self, loop: work.Loop) -> list[Step]:
        """Returns the steps of a loop's body.

        What the vector unit holds is unknown wherever a jump lands.
        """
        self._vector = VectorProgram(self._config.vector_lanes)
        steps = self._bounded(self._all(loop.body), MAX_INSTRUCTIONS)
        self._vector = VectorProgram(self._config.vector_lanes)
        return steps
