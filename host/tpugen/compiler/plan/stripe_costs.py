"""Counts a chain's cycles and its traffic's price roughly, to find its best stripes."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass

from tpugen.compiler.kernels import Buffer, Contraction, Role, Space, View
from tpugen.compiler.plan.allocation import useful_scratch
from tpugen.compiler.plan.packing import folds
from tpugen.compiler.plan.ranking import DECODE, array_cost, transfer_cycles
from tpugen.compiler.plan.stripes import ALL_CHANNELS, Chain, Striping, longest
from tpugen.compiler.plan.tiling import even_sizes
from tpugen.physical.energy import prices
from tpugen.spec import latencies
from tpugen.spec.config import Config

_MOST_KERNELS = 4096  # that one chain becomes
_MOST_LOADS = 8  # that a chain starts with; they must all fit in their queue
_CONTENTION = 1.2  # each user of the buffer's second port holds it a cycle too long


@dataclass(frozen=True)
class Choice:
    cycles: float
    chain: Chain
    striping: Striping


@dataclass(frozen=True)
class _Extent:
    """Describes a chain's stripes along one axis.

    For each kernel, it has the mean length that a stripe makes, and the greatest.
    """

    size: int
    count: int
    mean: list[float]
    most: list[int]


class Costs:
    """Counts the costs of one chain.

    Each buffer's `space` says where that buffer would be without any stripes.
    """

    def __init__(self, chain: Chain, config: Config) -> None:
        self._chain, self._config, self._last = chain, config, chain.kernels[-1]
        self._samples = math.prod(self._last.batch)
        views = (view for kernel in chain.kernels for view in kernel.images)
        self._outside = {view.buffer for view in views} - chain.makers.keys()
        self._work = functools.cache(self._work_of)
        self._extent = functools.cache(self._extent_of)
        self._folds = functools.cache(lambda kernel: [kernel, *folds(kernel, config)])

    def whole(self) -> float:
        height, width, _ = self._last.outputs.shape
        striping = Striping(self._samples, height, width, keeps=True)
        return self._cycles(striping, self._extent(0, height), self._extent(1, width))

    def best(self) -> Choice | None:
        spills = any(kernel.target.on_host for kernel in self._chain.kernels[:-1])
        choices = self._in_rooms() if spills else self._kept()
        return min(choices, key=lambda choice: choice.cycles, default=None)

    def _in_rooms(self) -> Iterator[Choice]:
        """Yields, for each width, the tallest stripes that fit in the unified buffer."""
        config, chain, (height, width, _) = self._config, self._chain, self._last.outputs.shape
        needs = (useful_scratch(kernel, self._leaves, config) for kernel in chain.kernels)
        room = config.buffer_bytes - max(config.buffer_bytes // 4, *needs)
        room -= sum(buffer.nbytes for buffer in self._outside if self._stays(buffer))
        heights = even_sizes(height, height)
        widths = [self._extent(1, cols) for cols in even_sizes(width, width)[:8]]
        slices = [n * config.cols for n in (1, 2, 4, 8) if chain.pairs] + [ALL_CHANNELS]
        for across, channels in itertools.product(widths, slices):
            batches = even_sizes(self._samples, self._samples) if across.count == 1 else [1]
            sizes = [(n, heights[0]) for n in batches] + [(1, rows) for rows in heights[1:]]
            for images, rows in sizes:
                if height // rows * across.count * len(chain.kernels) > _MOST_KERNELS:
                    break
                down = self._extent(0, rows)
                striping = Striping(images, down.size, across.size, channels)
                pixels = [a * b for a, b in zip(down.most, across.most, strict=True)]
                if sum(map(sum, chain.rooms(striping, pixels).values())) <= room:
                    yield Choice(self._cycles(striping, down, across), chain, striping)
                    break

    def _kept(self) -> Iterator[Choice]:
        """Yields the choices that keep the chain's tensors whole.

        Only a chain that waits for the host has anything to gain.
        """
        chain, (height, width, _) = self._chain, self._last.outputs.shape
        source = chain.kernels[0].source
        residents = (buffer for buffer in self._outside if buffer.space is Space.UNIFIED)
        held = sum(buffer.nbytes for buffer in (source.buffer, *chain.makers, *residents))
        fits = held <= self._config.buffer_bytes * 3 // 4
        if fits and source.on_host and source.is_run and not self._last.batch:
            across = self._extent(1, width)
            for rows in even_sizes(height, height)[1:_MOST_LOADS]:
                striping = Striping(1, rows, width, keeps=True)
                down = self._extent(0, rows, keeps=True)
                yield Choice(self._cycles(striping, down, across), chain, striping)

    def _stays(self, buffer: Buffer) -> bool:
        """Returns whether a buffer is worth its room in the unified buffer, beside the stripes."""
        return buffer.role is Role.SCRATCH and buffer.nbytes <= self._config.buffer_bytes // 5

    def _leaves(self, view: View) -> bool:
        """Returns whether a view is on the host, once the chain runs in stripes."""
        return view.buffer in self._outside and not self._stays(view.buffer)

    def _extent_of(self, axis: int, size: int, keeps: bool = False) -> _Extent:
        spans = self._chain.spans(axis, size, keeps)
        totals = (sum(map(len, own)) for own in zip(*spans, strict=True))
        return _Extent(size, len(spans), [total / len(spans) for total in totals], longest(spans))

    def _cycles(self, striping: Striping, down: _Extent, across: _Extent) -> float:
        """Returns the chain's rough cycles in these stripes, plus the price of its traffic.

        The array and the buffer's second port overlap within a kernel, or a pair of them.
        """
        config, chain = self._config, self._chain
        stripes = -(-self._samples // striping.images) * down.count * across.count
        phases, turns, traffic = list[tuple[float, float]](), 0, 0.0
        for number, kernel in enumerate(chain.kernels):
            rows, cols = down.mean[number], across.mean[number]
            size, vectors = (max(round(rows), 1), max(round(cols), 1)), rows * cols
            slices = chain.slices(number, striping.channels)
            each = self._work(number, striping.images, *size)
            array, results, weights = (striping.images * vectors * share for share in each)
            array += len(slices) * DECODE / 4
            moves, host_bytes = self._transfers(kernel, striping, *size, slices)
            traffic += stripes * (weights + prices(config).of(0, host_bytes))
            port = (moves + results) * (_CONTENTION if moves else 1)
            if number - 1 in chain.pairs and len(slices) > 1:
                phases[-1] = phases[-1][0] + array, phases[-1][1] + port
            else:
                phases.append((array + latencies.chunk_filled(config) + DECODE, port))
            turns += len(slices)
        if stripes * turns > _MOST_KERNELS:
            return math.inf
        if not (striping.keeps and stripes > 1):
            return stripes * sum(map(max, phases)) + traffic
        # The array waits for the first stripe's input, or else works on after the last has come.
        array, port = map(sum, zip(*phases, strict=True))
        return max(phases[0][1] * 2 / 3 + stripes * array, stripes * port + array / 2) + traffic

    def _work_of(self, number: int, images: int, rows: int, cols: int) -> tuple[float, ...]:
        """Returns a kernel's cycles, its results' accesses and its weights' price, for each pixel.

        They are those of the kernel's best form.
        """
        kernel, config, costs = self._chain.kernels[number], self._config, []
        for form in self._folds(kernel):
            pixels = len(kernel.outputs.xs) // len(form.outputs.xs)
            if cols % pixels == 0:
                array, weights = array_cost(form, images, (rows, cols // pixels), config)
                accesses = -(-len(form.outputs.cs) // config.cols) * len(form.images[1:])
                count = images * rows * cols
                costs.append((array / count, accesses / pixels, weights / count))
        return min(costs, key=lambda cost: (cost[0] + cost[2], cost[1]))

    def _transfers(
        self, kernel: Contraction, striping: Striping, rows: int, cols: int, slices: list[range]
    ) -> tuple[float, int]:
        """Returns the cycles and the bytes of a kernel's transfers in one stripe."""
        on_host = operator.attrgetter("on_host") if striping.keeps else self._leaves
        cycles, nbytes, channels = 0.0, 0, len(slices[0])
        for image in filter(on_host, kernel.images):
            shape = rows, cols, channels * image.itemsize
            if image is kernel.source:
                reach = (len(kernel.span(n, range(shape[n]), kernel.window[n])) for n in (0, 1))
                height, width = map(min, reach, image.shape[-3:])
                shape = height, width, channels if kernel.depthwise else image.shape[-1]
            cycles += transfer_cycles(image, shape, image is kernel.target, self._config)
            nbytes += math.prod(shape)
        return cycles * striping.images * len(slices), nbytes * striping.images * len(slices)
