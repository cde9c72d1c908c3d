"""Works out which shares of an array on a pod make up each share that another function wants."""

from collections.abc import Sequence

from tpugen.jax.layouts import Layout
from tpugen.runtime.chip import Value
from tpugen.runtime.pods.shares import Assembled, Box, Part, Share
from tpugen.spec.ranges import overlap


def resharded(
    given: tuple[Sequence[Share], Layout],
    wanted: tuple[Sequence[int], Layout, tuple[int, ...]],
) -> list[Value]:
    """Returns each rank's share of an array in a new layout, made from the `given` shares.

    `wanted` has the ranks, their layout and the shape of each one's share.
    """
    (shares, layout), (ranks, new_layout, shape) = given, wanted
    boxes = [_box(layout, number, share.tensor.shape) for number, share in enumerate(shares)]
    values = list[Value]()
    for number, rank in enumerate(ranks):
        own, parts = _box(new_layout, number, shape), []
        # Of the chips that have the same elements, this one itself is the nearest.
        nearest = sorted(zip(boxes, shares, strict=True), key=lambda pair: pair[1].rank == rank)
        for box, share in dict(nearest).items():
            if all(common := tuple(map(overlap, box, own))):
                parts.append(Part(share, _shape(box), _within(common, box), _within(common, own)))
        if (
            parts[0].shape == _shape(own) == _shape(parts[0].put)
            and parts[0].share.tensor.shape == shape
        ):
            values.append(parts[0].share)
        else:
            values.append(Assembled(_shape(own), parts))
    return values


def _box(layout: Layout, number: int, shape: tuple[int, ...]) -> Box:
    return layout.box(number, shape) if layout else tuple(map(range, shape))


def _shape(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def _within(part: Box, whole: Box) -> Box:
    return tuple(
        range(a.start - b.start, a.stop - b.start) for a, b in zip(part, whole, strict=True)
    )
