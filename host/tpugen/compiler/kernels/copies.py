"""Walks views of any shape as images, so that the array can copy them, or add them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tpugen.compiler.graph.quantization import fixed_point, packed_channels
from tpugen.compiler.kernels.contractions import Contraction
from tpugen.compiler.kernels.views import Axis, View, merged, shared_axes


def copying(
    name: str, source: View, target: View, gain: int = 1, offset: int = 0, **rest: Any
) -> Contraction:
    """Returns a contraction that copies one image to another, times `gain` and plus `offset`."""
    channels = target.shape[-1]
    return Contraction(
        name=name,
        source=source,
        weights=View.of("gain", np.array(gain, np.int8)).broadcast((1, 1, 1, channels)),
        target=target,
        channels=packed_channels(np.full(channels, offset), *fixed_point(1)),
        depthwise=True,
        **rest,
    )


def loops_over(views: Sequence[View], axes: Sequence[int]) -> list[Axis]:
    """Returns the fewest loops that cover these axes of all the views.

    They are in the last view's order, from the innermost out.
    """
    every = shared_axes(views)
    return merged(every[axis] for axis in axes)[::-1]


def take_run(loops: list[Axis]) -> int:
    """Removes the loop, if any, that is a run of bytes in every view, and returns its size."""
    return loops.pop(0).size if loops and set(loops[0].strides) == {1} else 1


def images_over(views: Sequence[View], loops: list[Axis], channels: int) -> Iterator[list[View]]:
    """Yields lists of images, one from each view, that together cover `loops`.

    The first two loops go across and down. Each step of any further loop gives more images.
    """
    across, down, *others = loops + [Axis(1, (0,) * len(views))] * (2 - len(loops))
    for steps in itertools.product(*(range(axis.size) for axis in others)):
        yield [
            view.restrided(
                (down.size, across.size, channels),
                (down.strides[n], across.strides[n], 1),
                sum(step * axis.strides[n] for step, axis in zip(steps, others, strict=True)),
            )
            for n, view in enumerate(views)
        ]


def side_by_side(views: Sequence[View], cols: int | None) -> Iterator[list[View]]:
    """Yields images that walk views of one shape together.

    A long run of bytes is cut to suit `cols`, if that is given.
    """
    loops = loops_over(views, range(len(views[0].shape)))
    run = channels = take_run(loops)
    if cols and len(loops) < 2:
        divisors = (n for n in range(1, min(run, 4 * cols) + 1) if run % n == 0)
        channels = max(divisors, key=lambda n: n / -(-n // cols))
        loops.insert(0, Axis(run // channels, (channels,) * len(views)))
    # The longest go into the images. With single bytes, the DMA gains most if it runs across.
    if run == 1 or len(loops) > 2:
        loops.sort(key=lambda loop: -loop.size)
    return images_over(views, loops, channels)


def interleaving(name: str, source: View, target: View, rows: int) -> Contraction | None:
    """Returns a contraction that makes a few planes the channels of pixels, or else None.

    An image in NCHW needs that on its way in. A plain copy would move single bytes. This
    contraction reads a run of pixels from each plane in turn, and multiplies them by a matrix of
    ones that puts each in its place.
    """
    loops = loops_over([source, target], range(len(target.shape)))
    (planes, (plane_bytes, step)), (pixels, steps), *batch = loops + [Axis(1, (0, 0))] * (
        2 - len(loops)
    )
    run = max(n for n in range(1, rows + 1) if pixels % n == 0)
    if (step, *steps) != (1, 1, planes) or planes >= run:
        return None
    ones = np.eye(run * planes, dtype=np.int8).reshape(run, planes, -1).swapaxes(0, 1)
    counts = [axis.size for axis in batch]
    old, new = ([axis.strides[n] for axis in batch] for n in (0, 1))
    return Contraction(
        name=name,
        source=source.restrided((*counts, planes, pixels // run, run), (*old, plane_bytes, run, 1)),
        weights=View.of("places", ones[:, None]),
        target=target.restrided(
            (*counts, 1, pixels // run, run * planes), (*new, 0, run * planes, 1)
        ),
        channels=packed_channels(np.zeros(run * planes, int), *fixed_point(1)),
    )
