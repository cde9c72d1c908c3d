"""Offers other forms of a narrow contraction, which may fill more of the array.

Every form gives the same bytes.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

from tpugen.compiler.kernels import Buffer, Contraction, Role, Space, View
from tpugen.compiler.kernels.contractions import has_dense_rows, steps_of
from tpugen.compiler.kernels.copies import copying
from tpugen.compiler.plan.tiling import even_sizes
from tpugen.spec.config import Config
from tpugen.spec.ranges import overlap, pieces

Form = tuple[Contraction, ...]
_MOST_FOLDED_WEIGHTS = 1 << 20
_MOST_PARTS = 32


def forms(kernel: Contraction, config: Config) -> Iterator[Form]:
    """Yields the forms of a contraction, of which the first is the contraction as it is.

    The others rearrange constant weights, and add zeros to sums.
    """
    if kernel.is_float or kernel.is_pushed or kernel.epilogue or not kernel.shares_weights:
        yield (kernel,)
        return
    for each in (kernel, *folds(kernel, config), *_groups_as_images(kernel, config)):
        yield (each,)
        if _suits_strips(each, config):
            yield tuple(_strips(each))
        if _has_short_lines(each, config) and has_dense_rows(each.source):
            form = tuple(itertools.islice(_gathered(each, config), _MOST_PARTS + 1))
            yield from [form] if len(form) <= _MOST_PARTS else []


def folds(kernel: Contraction, config: Config) -> Iterator[Contraction]:
    """Yields forms for few output channels, whose spare columns make the next pixels of the row."""
    width, channels = kernel.target.shape[-2:]
    if kernel.stride[1] > (1 if kernel.depthwise else len(kernel.window.xs)):
        return
    if not all(map(has_dense_rows, kernel.images)):
        return
    counts = [
        count
        for count in range(config.cols // channels, 1, -1)
        if width % count == 0 and kernel.window.size * count * config.cols <= _MOST_FOLDED_WEIGHTS
    ]
    # The fullest is not always the best for a dense one, whose window widens.
    yield from (_folded(kernel, count) for count in counts[: 1 if kernel.depthwise else 3])


def _folded(kernel: Contraction, count: int) -> Contraction:
    def wide(image: View) -> View:
        return image.reshaped(*image.shape[:-2], -1, image.shape[-1] * count)

    step, residual = 0 if kernel.depthwise else kernel.stride[1], kernel.residual
    shifted = [
        np.pad(kernel.weights.array, ((0, 0), (n * step, (count - 1 - n) * step), (0, 0), (0, 0)))
        for n in range(count)
    ]
    return dataclasses.replace(
        kernel,
        target=wide(kernel.target),
        weights=View.of(kernel.weights.buffer.name, np.concatenate(shifted, axis=3)),
        channels=np.tile(np.asarray(kernel.channels), count),
        stride=(kernel.stride[0], kernel.stride[1] * count),
        residual=residual and dataclasses.replace(residual, image=wide(residual.image)),
    )


def _groups_as_images(kernel: Contraction, config: Config) -> Iterator[Contraction]:
    """Yields a form in which each group of channels is an image of its own, if that suits.

    A global pooling has one output for each group, and all of them can share a chunk.
    """
    (height, _, channels), cols = kernel.outputs.shape, config.cols
    if (
        not kernel.is_uniform
        or kernel.residual
        or height > 1
        or channels % cols
        or channels == cols
    ):
        return

    def split(image: View) -> View:
        groups = image.reshaped(*image.shape[:-1], -1, cols)
        return groups.through(lambda x: np.moveaxis(x, -2, -4))

    yield dataclasses.replace(
        kernel,
        source=split(kernel.source),
        target=split(kernel.target),
        weights=kernel.weights[:, :, :, :cols],
        channels=np.asarray(kernel.channels)[:cols],
    )


def _suits_strips(kernel: Contraction, config: Config) -> bool:
    source, width = kernel.source, len(kernel.window.xs)
    if not (source.on_host and has_dense_rows(source) and _has_short_lines(kernel, config)):
        return False
    reach = kernel.reach(kernel.outputs, kernel.window).xs
    return reach.start + width > 0 and reach.stop - width < source.shape[-2]  # no strip is empty


def _has_short_lines(kernel: Contraction, config: Config) -> bool:
    """Returns whether the contraction's window would take fewer passes as one run of bytes."""
    lines, width, depth = kernel.window.shape
    if kernel.depthwise or kernel.table or kernel.residual:
        return False
    return -(-kernel.window.size // config.rows) < lines * -(-width * depth // config.rows)


def _strips(kernel: Contraction) -> Iterator[Contraction]:
    """Yields the parts of a form in which the DMA gathers the strip under each column of outputs.

    The whole window is then one run of bytes. The image is transposed: a strip is a row, and a line
    of the window a pixel. Columns at the edges take only the taps that are not padding.
    """
    source, whole = kernel.source, kernel.weights.array
    (height, width, depth), (row_bytes, pixel_bytes) = source.shape[-3:], steps_of(source)
    (down, across), batch = kernel.stride, [slice(None)] * len(kernel.batch)

    def left(column: int) -> int:
        return column * across - kernel.padding[1]

    def taps_inside(column: int) -> range:
        return overlap(kernel.window.xs, range(-left(column), width - left(column)))

    for taps, run in itertools.groupby(kernel.outputs.xs, taps_inside):
        first, *rest = run
        weights = whole[:, taps.start : taps.stop]
        strips = source.restrided(
            (*kernel.batch, 1 + len(rest), height, len(taps) * depth),
            (*source.strides[:-3], across * pixel_bytes, row_bytes, 1),
            (left(first) + taps.start) * pixel_bytes,
        )
        columns = _transposed(kernel.target)[*batch, first : first + 1 + len(rest)]
        weights = weights.reshape(1, len(weights), len(taps) * depth, -1)
        yield dataclasses.replace(
            kernel,
            source=strips,
            target=columns,
            weights=View.of(kernel.weights.buffer.name, weights),
            stride=(1, down),
            padding=(0, kernel.padding[0]),
        )


def _gathered(kernel: Contraction, config: Config) -> Iterator[Contraction]:
    """Yields the parts of a form like that of `_strips`, in which the array gathers the strips.

    It copies them into scratch a few at a time.
    """
    source, (lines, width, depth) = kernel.source, kernel.window.shape
    (down, across), (above, before), pad = kernel.stride, kernel.padding, kernel.pad
    height, columns, batch = source.shape[-3], kernel.outputs.xs, [*map(range, kernel.batch)]
    strip_bytes = math.prod(kernel.batch) * height * width * depth
    most = even_sizes(len(columns), max(config.buffer_bytes // 4 // strip_bytes, 1))[0]
    name = f"strips of {source.buffer.name}"
    room = Buffer(name, source.dtype, most * strip_bytes, Role.STRIPE, Space.UNIFIED)
    runs = kernel.weights.array.reshape(1, lines, width * depth, -1)
    weights = View.of(kernel.weights.buffer.name, runs)
    for own in pieces(columns, most):
        strips = View.fresh(room.name, room.dtype, (*kernel.batch, len(own), height, width * depth))
        strips = dataclasses.replace(strips, buffer=room)
        slide = {"stride": (1, across), "padding": (0, before - own.start * across), "pad": pad}
        yield copying(kernel.name, source, _transposed(strips), 1, pad, **slide)
        yield dataclasses.replace(
            kernel,
            source=strips,
            target=_transposed(kernel.target)[*batch, own],
            weights=weights,
            stride=(1, down),
            padding=(0, above),
        )


def passed_on(form: Form) -> View | None:
    """Returns what a form's first part leaves in scratch for the second, if anything.

    Each later pair of parts uses the same place.
    """
    made = form[0].target.buffer
    is_passed = len(form) > 1 and made.role is Role.STRIPE and form[1].source.buffer is made
    return form[1].source if is_passed else None


def _transposed(image: View) -> View:
    return image.through(lambda x: x.swapaxes(-3, -2))
