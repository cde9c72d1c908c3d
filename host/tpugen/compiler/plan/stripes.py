"""Runs a chain of contractions a stripe at a time, so that what lies between them stays small."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tpugen.compiler.kernels import Box, Buffer, Contraction, Copy, Kernel, Role, View
from tpugen.compiler.plan.sampling import EVERY_LAP, Times, laps
from tpugen.spec.ranges import overlap, pieces

ALL_CHANNELS = 1 << 30
_FIRST_PARTS = 3
Place = Callable[[View, Box], View]  # where that part of an image is


@dataclass(frozen=True)
class Striping:
    """Cuts a chain's last result into stripes of so many `images`, `rows` and `cols`.

    Within a stripe, a layer and the depthwise one after it take turns on so many `channels`. Where
    two stripes need the same pixels, each makes them. A chain that `keeps` its tensors whole makes
    each row once. Its gain is that its input, of one image, arrives while all its kernels work.
    """

    images: int
    rows: int
    cols: int
    channels: int = ALL_CHANNELS
    keeps: bool = False


class Chain:
    """Holds contractions of which each but the last makes an image that only later ones read."""

    def __init__(self, kernels: list[Contraction]) -> None:
        self.kernels = kernels
        self.makers = {kernel.target.buffer: n for n, kernel in enumerate(kernels[:-1])}

    @functools.cached_property
    def pairs(self) -> list[int]:
        """Returns the number of each kernel whose only reader is the next, a depthwise kernel."""
        found: list[int] = []
        for number, (kernel, after) in enumerate(itertools.pairwise(self.kernels)):
            readers = [v for k in self.kernels for v in k.reads if v.buffer is kernel.target.buffer]
            is_free = readers == [after.source] and number - 1 not in found
            found += [number] * (is_free and after.depthwise)
        return found

    def slices(self, number: int, channels: int) -> list[range]:
        """Returns the ranges of output channels that the kernel `number` makes in turn."""
        whole = self.kernels[number].outputs.cs
        return pieces(whole, channels) if {number, number - 1} & {*self.pairs} else [whole]

    def spans(self, axis: int, size: int, keeps: bool = False) -> list[list[range]]:
        """Returns, for each stripe along an axis, the range that each kernel makes."""
        each = [self._needs(axis, part) for part in pieces(self.kernels[-1].outputs[axis], size)]
        for before, own in itertools.pairwise(each) if keeps else ():
            own[:] = (range(a.stop, max(a.stop, b.stop)) for a, b in zip(before, own, strict=True))
        return each

    def rooms(self, striping: Striping, pixels: list[int]) -> dict[int, list[int]]:
        """Returns, by kernel, the bytes of each buffer that its result takes turns in.

        `pixels` has the most pixels that each kernel makes in a stripe.
        """
        rooms = {}
        for number in () if striping.keeps else self.makers.values():
            own = self.slices(number, striping.channels)[:2]
            widths = map(len, own if number in self.pairs else [self.kernels[number].outputs.cs])
            rooms[number] = [striping.images * pixels[number] * width for width in widths]
        return rooms

    def striped(
        self, striping: Striping, cycles: float, settling: float
    ) -> Iterator[tuple[Kernel, Times]]:
        """Yields kernels that together do the chain's work, or those of a sample of its stripes.

        The whole chain takes about `cycles`.
        """
        first, *others = self.kernels
        if not striping.keeps:
            yield from self._parts(striping, self.spans(0, striping.rows), cycles, settling)
            return
        local = View.fresh(first.source.buffer.name, first.source.dtype, first.source.shape)
        chain = Chain([dataclasses.replace(first, source=local), *others])
        head, *rest = self.spans(0, striping.rows, keeps=True)
        # The array has nothing else to do at first, so it starts on a part of the first stripe.
        starts = pieces(head[0], -(-len(head[0]) // _FIRST_PARTS))
        turns = filter(None, (*starts, *(own[0] for own in rest)))
        ends = [inputs(first, 0, rows).stop for rows in turns]
        for rows in filter(None, itertools.starmap(range, itertools.pairwise([0, *ends]))):
            yield Copy(first.name, first.source[rows,], local[rows,]), 1
        early = [[rows, *[range(0)] * len(others)] for rows in starts[:-1]]
        down = [*early, [starts[-1], *head[1:]], *rest]
        yield from chain._parts(striping, down, cycles, EVERY_LAP)

    def _parts(
        self, striping: Striping, down: list[list[range]], cycles: float, settling: float
    ) -> Iterator[tuple[Contraction, Times]]:
        across = self.spans(1, striping.cols)
        pixels = [a * b for a, b in zip(longest(down), longest(across), strict=True)]
        rooms = {
            n: [Buffer(self.kernels[n].name, "int8", size, Role.STRIPE) for size in sizes]
            for n, sizes in self.rooms(striping, pixels).items()
        }
        batch = self.kernels[-1].batch
        samples = [(part,) for part in pieces(range(*batch), striping.images)] if batch else [()]
        counts, edges = (len(samples), len(down), len(across)), (1, _edge(down), _edge(across))
        for (sample, y, x), times in laps(counts, cycles / math.prod(counts), settling, edges):
            index, ys, xs = samples[sample], down[y], across[x]
            held = [Box(*own, range(0)) for own in zip(ys, xs, strict=True)]
            place = functools.partial(self._place, rooms, striping.channels, index, held)
            for number, cs in self._turns(striping.channels):
                if (outputs := held[number]._replace(cs=cs)).size:
                    yield _part(self.kernels[number], outputs, place), times

    def _place(
        self,
        rooms: dict[int, list[Buffer]],
        channels: int,
        index: tuple[range, ...],
        held: list[Box],
        image: View,
        box: Box,
    ) -> View:
        """Returns where `box` of an image lies during one stripe.

        Each kernel's `rooms` then hold the rows and columns that `held` gives.
        """
        maker = self.makers.get(image.buffer, -1)
        if maker not in rooms:
            return image[*index, *box]
        is_slice = maker in self.pairs
        room = rooms[maker][box.cs.start // channels % 2 * is_slice]
        own = held[maker]._replace(cs=box.cs if is_slice else Box.of(image.shape).cs)
        whole = View.fresh(room.name, image.dtype, (*map(len, index), *own.shape))
        part = (range(a.start - b.start, a.stop - b.start) for a, b in zip(box, own, strict=True))
        return dataclasses.replace(whole, buffer=room)[*map(range, whole.shape[:-3]), *part]

    def _needs(self, axis: int, last: range) -> list[range]:
        spans = [range(0)] * (len(self.kernels) - 1) + [last]
        for number, kernel in reversed(list(enumerate(self.kernels))):
            # A stride may skip pixels between two stripes, but every layer is made in full.
            own, image = spans[number], range(kernel.source.shape[axis - 3])
            read = inputs(kernel, axis, own)
            skipped = own.stop * kernel.stride[axis] - kernel.padding[axis]
            uses = [(kernel.source, overlap(range(read.start, max(read.stop, skipped)), image))]
            uses += [(kernel.residual.image, spans[number])] if kernel.residual else []
            for view, span in uses:
                if (maker := self.makers.get(view.buffer)) is not None:
                    made = spans[maker] or span
                    spans[maker] = range(min(made.start, span.start), max(made.stop, span.stop))
        return spans

    def _turns(self, channels: int) -> Iterator[tuple[int, range]]:
        """Yields the number and the channels of each kernel's turn within a stripe.

        The first of a pair stays a slice ahead, so that the second never waits for it.
        """
        for number in range(len(self.kernels)):
            own = self.slices(number, channels)
            if number in self.pairs:
                yield number, own[0]
            elif number - 1 in self.pairs:
                for cs, following in itertools.zip_longest(own, own[1:]):
                    yield from [(number - 1, following)] if following else []
                    yield number, cs
            else:
                yield number, own[0]


def longest(spans: list[list[range]]) -> list[int]:
    """Returns the length of each kernel's longest span."""
    return [max(map(len, own)) for own in zip(*spans, strict=True)]


def _edge(spans: list[list[range]]) -> int:
    """Returns how many stripes at either end the image's edge makes smaller."""
    sizes = [list(map(len, own)) for own in spans]
    middle = sizes[len(sizes) // 2]
    return max(sizes.index(middle), sizes[::-1].index(middle))


def inputs(kernel: Contraction, axis: int, outputs: range) -> range:
    """Returns the inputs under these outputs along one axis, less the padding."""
    return overlap(
        kernel.span(axis, outputs, kernel.window[axis]), range(kernel.source.shape[axis - 3])
    )


def _part(kernel: Contraction, outputs: Box, place: Place) -> Contraction:
    assert kernel.channels is not None
    reach = kernel.reach(outputs, kernel.window)
    inside = Box(inputs(kernel, 0, outputs.ys), inputs(kernel, 1, outputs.xs), reach.cs)
    residual = kernel.residual
    return dataclasses.replace(
        kernel,
        source=place(kernel.source, inside),
        weights=kernel.weights[:, :, :, outputs.cs],
        target=place(kernel.target, outputs),
        padding=(inside.ys.start - reach.ys.start, inside.xs.start - reach.xs.start),
        channels=kernel.channels[outputs.cs.start : outputs.cs.stop],
        residual=residual and dataclasses.replace(residual, image=place(residual.image, outputs)),
    )
