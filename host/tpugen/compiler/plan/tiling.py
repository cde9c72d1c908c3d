"""Finds the ways to cut a contraction so that each piece fits the accumulators and the scratch."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tpugen.compiler.kernels import Box, Contraction, Shape
from tpugen.compiler.kernels.contractions import has_dense_rows, steps_of
from tpugen.compiler.plan.sampling import EVERY_LAP, Times, laps
from tpugen.compiler.plan.walks import Walk, walk_of
from tpugen.spec import isa, windows
from tpugen.spec.config import Config


@dataclass(frozen=True)
class Tiling:
    """Gives the largest box of outputs in one chunk, and of taps in one MATMUL.

    A chunk may hold several whole `images`, which then share each tile of weights. With a `lead`,
    the first group goes ahead on that many input channels, while the layer before makes the rest.
    """

    outputs: Shape
    taps: Shape
    images: int = 1
    lead: int = 0


@dataclass(frozen=True)
class Tile:
    """Holds a box of `outputs` in some images, and the boxes of `taps` that add up to it."""

    index: tuple[int | range, ...]
    outputs: Box
    taps: list[tuple[Box, Times]]
    times: Times


def tiles(
    kernel: Contraction, tiling: Tiling, cols: int, cycles: float, settling: float
) -> Iterator[Tile]:
    """Yields a contraction's tiles, each of which takes about `cycles`.

    A tile is left out if `sampling` lets another stand for it.
    """
    window, batch = kernel.window, kernel.batch
    images = [1] * len(batch[1:]) + [tiling.images] * bool(batch)
    # Each part of the weights has only the addends that its own values need.
    each_apart = kernel.terms > 1
    parts = _boxes(window, tiling.taps, cycles, EVERY_LAP if each_apart else settling)
    taps = [(Box(*box), times) for box, times in parts]
    whole, shape = (*map(range, batch), *kernel.outputs), (*images, *tiling.outputs)
    counts = _counts(whole, shape)
    edges = counts[-1:] if each_apart else []
    cycles *= math.prod(counts)
    for (*samples, ys, xs, cs), times in _boxes(whole, shape, cycles, settling, edges):
        index = tuple(own if n > 1 else own[0] for own, n in zip(samples, images, strict=True))
        if tiling.lead and not ys.start + xs.start + cs.start:
            halves = window.cs[: tiling.lead], window.cs[tiling.lead :]
            yield Tile(
                index, Box(ys, xs, cs[:cols]), [(window._replace(cs=h), 1) for h in halves], times
            )
            cs = cs[cols:]
        if cs:
            yield Tile(index, Box(ys, xs, cs), taps, times)


def _counts(whole: Sequence[range], shape: Sequence[int]) -> list[int]:
    return [-(-len(axis) // size) for axis, size in zip(whole, shape, strict=True)]


def _boxes(
    whole: Sequence[range],
    shape: Sequence[int],
    cycles: float,
    settling: float,
    edges: Sequence[int] = (),
) -> Iterator[tuple[list[range], Times]]:
    """Yields the parts of `whole`, each of `shape` at most. Together they take about `cycles`."""
    counts = _counts(whole, shape)
    for place, times in laps(counts, cycles / math.prod(counts), settling, edges):
        parts = zip(whole, shape, place, strict=True)
        yield [axis[n * size : (n + 1) * size] for axis, size, n in parts], times


def tile_walk(kernel: Contraction, tiling: Tiling, config: Config) -> Walk:
    """Returns the walk of the tiling's largest tile.

    The rows of several images can only follow each other down.
    """
    vertical = False if tiling.images > 1 else None
    return walk_of(kernel, tiling.outputs, tiling.taps, config, vertical)


def staged_shapes(kernel: Contraction, tiling: Tiling) -> dict[str, Shape]:
    """Returns the rows, columns and bytes of a tile's share of all that passes through scratch."""
    (height, width, channels), source, shapes = tiling.outputs, kernel.source, {}
    if source.on_host:
        (rows, cols, depth), (*_, most_rows, most_cols, _) = _reach(kernel, tiling), source.shape
        shapes["source"] = (min(rows, most_rows), min(cols, most_cols), depth * source.itemsize)
    if kernel.epilogue or kernel.target.on_host:
        shapes["target"] = (height, width, channels * kernel.target.itemsize)
    if kernel.residual and kernel.residual.image.on_host:
        shapes["residual"] = tiling.outputs
    if kernel.is_pushed and kernel.weights.on_host:
        shapes["weights"] = (1, math.prod(tiling.taps), channels * kernel.weights.itemsize)
    if kernel.epilogue:
        views = (*kernel.epilogue.reads, *kernel.epilogue.writes)
        staged = (v for v in views if v.on_host and v.buffer is not kernel.target.buffer)
        shapes["epilogue"] = (height, width, channels * sum(view.itemsize for view in staged))
    if tiling.images > 1:
        each = (role for role in list(shapes) if role != "weights")
        shapes |= {role: (tiling.images * shapes[role][0], *shapes[role][1:]) for role in each}
    return shapes


def tilings(kernel: Contraction, scratch_bytes: int, config: Config) -> list[Tiling]:
    """Returns the tilings that fit in the scratch space.

    A tile of computed weights is cut only if no whole tile fits.
    """
    parts = ((1, 1, rows) for rows in even_sizes(config.rows, config.rows)[1:])
    whole = _fitting(kernel, _tap_shapes(kernel, config), scratch_bytes, config)
    return list(dict.fromkeys(whole)) or list(_fitting(kernel, parts, scratch_bytes, config))


def _fitting(
    kernel: Contraction, tap_shapes: Iterator[Shape], scratch_bytes: int, config: Config
) -> Iterator[Tiling]:
    height, width, channels = kernel.outputs.shape
    groups = -(-channels // config.cols)
    # Each group of integers starts with its parameters, which no PUSH_WEIGHTS can bring.
    interleaves = kernel.is_pushed and not (kernel.is_float and len(kernel.window.ys) == 1)
    for taps in tap_shapes:
        # A chunk that stays open between MATMULs holds one group.
        at_once = taps == kernel.window.shape and kernel.terms == 1 and not interleaves
        at_once &= not kernel.leaves_gaps
        roomy = False
        counts = even_sizes(groups, min(groups, isa.MAX_GROUPS) if at_once else 1)
        for count in [groups] if kernel.fold > 1 else counts:  # its groups read the same pixels
            depth = min(count * config.cols, channels)
            widest = min(width, config.chunk_rows)
            for cols in even_sizes(width, widest) + _line_sizes(kernel, width, widest, config):
                most_rows = min(height, config.chunk_rows // cols)
                largest = Tiling((most_rows, cols, depth), taps)
                rows = _tallest(kernel, largest, scratch_bytes, config)
                roomy |= rows == most_rows and cols * rows >= min(height * width, 2 * config.rows)
                sizes = even_sizes(height, rows)[:6] if rows else []
                for size in sizes + _line_sizes(kernel, height, rows, config):
                    tiling = Tiling((size, cols, depth), taps)
                    if tile_walk(kernel, tiling, config).encodable:
                        yield tiling
                        yield from _batched(kernel, tiling, scratch_bytes, config)
                    else:
                        roomy = False
        if kernel.wants_company(config.rows):
            roomy = False  # small images gain from sharing a chunk, which takes smaller taps
        if roomy:  # cutting the window further could only add instructions
            return


def _line_sizes(kernel: Contraction, whole: int, most: int, config: Config) -> list[int]:
    """Returns the longest lines of outputs that each kind of depthwise window may have."""
    longest = {limit.outputs for limit in windows.limits(config) if kernel.depthwise}
    sizes = (size for n in sorted(longest) for size in (n, -(-whole // -(-whole // n))))
    return [size for size in sizes if size <= most]


def _batched(
    kernel: Contraction, tiling: Tiling, scratch_bytes: int, config: Config
) -> Iterator[Tiling]:
    """Yields variants of a tiling in which several whole images share a chunk.

    ACTIVATE must be able to treat the images as one tall image.
    """
    height, width, _ = kernel.outputs.shape
    if not (kernel.batch and kernel.shares_weights and tiling.outputs[:2] == (height, width)):
        return
    stacked = (view for view in kernel.images[1:] if not view.on_host and height > 1)
    if kernel.epilogue or any(view.strides[-4] != height * view.strides[-3] for view in stacked):
        return
    most = min(kernel.batch[-1], isa.MAX_IMAGES, config.chunk_rows // (height * width))
    for images in even_sizes(kernel.batch[-1], most)[:-1]:
        batched = dataclasses.replace(tiling, images=images)
        fits = _staged_bytes(staged_shapes(kernel, batched)) <= scratch_bytes
        if fits and tile_walk(kernel, batched, config).encodable:
            yield batched


def _staged_bytes(shapes: dict[str, Shape]) -> int:
    """Returns the bytes of scratch that these shapes take, with two slots for each."""
    return 2 * sum(map(math.prod, shapes.values()))


def _reach(kernel: Contraction, tiling: Tiling) -> Shape:
    (height, width, channels), (rows, cols, depth) = tiling.outputs, tiling.taps
    return (
        (height - 1) * kernel.stride[0] + rows,
        (width - 1) * kernel.stride[1] + cols + kernel.fold - 1,
        channels // kernel.fold if kernel.depthwise else depth,
    )


def even_sizes(whole: int, most: int) -> list[int]:
    """Returns sizes up to `most` that cut `whole` evenly, largest first and thinning out."""
    sizes, count = [], -(-whole // most)
    while count < whole:
        sizes.append(-(-whole // count))
        count += 1 + count // 4
    return list(dict.fromkeys([*sizes, 1]))


def _tap_shapes(kernel: Contraction, config: Config) -> Iterator[Shape]:
    """Yields ever smaller boxes of taps for one MATMUL.

    Lines are cut first, then columns, then channels, so that a line always stays one run. Channels
    are cut between tiles, which keeps the order of a sum of floats.
    """
    height, width, depth = kernel.window.shape
    if not (kernel.depthwise or has_dense_rows(kernel.source) or kernel.source.on_host):
        width = 1
    lines = ((rows, width, depth) for rows in even_sizes(height, height))
    columns = ((1, cols, depth) for cols in even_sizes(width, width)[1:])
    tiles = -(-depth // config.rows)
    channels = ((1, 1, count * config.rows) for count in even_sizes(tiles, tiles)[1:])
    for shape in itertools.chain(lines, columns, channels):
        if not kernel.is_pushed or shape[1] * shape[2] <= isa.MAX_TRANSFER_COUNT:
            yield shape


def _tallest(kernel: Contraction, tiling: Tiling, scratch_bytes: int, config: Config) -> int:
    """Returns the most rows of `tiling` that fit, or 0 if none does."""

    def too_large(rows: int) -> bool:
        trial = Tiling((rows, *tiling.outputs[1:]), tiling.taps)
        shapes = staged_shapes(kernel, trial)
        down, across = steps_of(kernel.source)
        if "source" in shapes:
            _, width, across = shapes["source"]
            down = width * across
        reach_rows, reach_cols, _ = _reach(kernel, trial)
        # Coordinates, those in the padding too, must stay within what MATMUL can count.
        wraps = max(reach_rows * down, reach_cols * across) > config.buffer_bytes
        return wraps or _staged_bytes(shapes) > scratch_bytes

    return bisect.bisect_left(range(1, tiling.outputs[0] + 1), True, key=too_large)
