"""Works out the fields of a MATMUL that say where its image lies, and how a walk moves over it."""

import math

from tpugen.compiler.kernels import Box, Contraction, View
from tpugen.compiler.kernels.contractions import steps_of
from tpugen.compiler.plan.walks import Cut, Walk


def geometry(
    kernel: Contraction, walk: Walk, view: View, inside: Box, reach: Box
) -> dict[str, int]:
    """Returns the fields of a MATMUL that place and walk its image.

    `view` has the part of the walk's `reach` that lies `inside` the image.
    """
    (down, across), (height, width, channels) = steps_of(view), view.shape[-3:]
    x = reach.xs.start - inside.xs.start
    if walk.fold:  # the reads are whole vectors apart, and end with the window's last line
        x += walk.across.size - 1 - (walk.warm_up << walk.fold)
    return {
        "address": view.start,
        "row_bytes": (width - 1) * across + channels * view.itemsize,
        "last_row": (height - 1) * down,
        "x": x * across,
        "y": (reach.ys.start - inside.ys.start) * down,
        **_strides(kernel, walk, view),
        **(_skipped_padding(kernel, walk, inside, reach) if walk.filters else {}),
    }


def _strides(kernel: Contraction, walk: Walk, view: View) -> dict[str, int]:
    """Returns the strides of a MATMUL's loops.

    A loop of one step gets no stride, as that might not fit its field.
    """
    (across, along), step = walk.axes, steps_of(view)

    def move(axis: int, outputs: int, cut: Cut) -> tuple[int, int]:
        """Returns the count and stride from output to output, and in a filter from tap to tap."""
        filters = walk.filters and cut.size > 1
        return outputs + filters, step[axis] * (cut.spacing if filters else kernel.stride[axis])

    lines, outer_stride = move(across, walk.outer, walk.across)
    tap = step[along] if walk.filters else view.itemsize
    loops = {
        "line_stride": (walk.across.count, walk.across.step * step[across]),
        "pass_stride": (walk.along.count, walk.along.step * tap),
        "outer_stride": (lines, outer_stride << walk.fold),
        "inner_stride": move(along, walk.inner, walk.along),
        "image_stride": (math.prod(view.shape[:-3]), view.strides[0]),
    }
    return {name: stride for name, (count, stride) in loops.items() if count > 1}


def _skipped_padding(kernel: Contraction, walk: Walk, inside: Box, reach: Box) -> dict[str, int]:
    """Returns the fields that let a MATMUL skip reads of padding.

    The first tile needs no reads for padding in its first line, or at its lines' ends.
    """
    across, along = walk.axes
    pixels = kernel.fold if walk.vertical else 1  # that one read spans, across the lines
    is_above = reach[across].start + pixels <= inside[across].start
    last_output = reach[along].start + (walk.inner - 1) * kernel.stride[along]
    is_after = last_output + next(walk.along.tiles())[-1] >= inside[along].stop
    return {
        "pads_above": int(is_above and walk.across.size > 1 and not walk.fold),
        "pads_after": int(is_after and walk.along.size > 1),
    }
