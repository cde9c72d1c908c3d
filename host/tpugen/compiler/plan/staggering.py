"""Offers variants of a plan that let a layer start before the layer before it has drained.

A result takes over a hundred cycles to pass a large array and the activation unit, and a token
stands for a whole instruction. So the last groups of a short layer get instructions of their own,
and the next layer starts on the channels that are there.
"""

import dataclasses
from collections.abc import Iterator

from tpugen.compiler.kernels import Contraction
from tpugen.compiler.plan.ranking import Plan
from tpugen.spec.config import Config


def with_leads(plan: Plan, config: Config) -> Iterator[Plan]:
    """Yields variants of a plan whose first instructions need only some of the input's channels."""
    kernel, tiling = plan.parts[0]
    if kernel.depthwise:
        yield from with_trails(plan, config)
    elif _is_whole(plan) and kernel.window.shape[:2] == (1, 1):
        for lead in _cuts(len(kernel.window.cs), config.cols):
            if lead % config.rows == 0:
                leading = dataclasses.replace(tiling, lead=lead)
                yield dataclasses.replace(plan, parts=((kernel, leading),))


def with_trails(plan: Plan, config: Config) -> Iterator[Plan]:
    """Yields variants of a plan whose last instructions make only some of the output's channels."""
    kernel, tiling = plan.parts[0]
    for depth in _cuts(tiling.outputs[2], config.cols) if _is_whole(plan) else ():
        trailing = dataclasses.replace(tiling, outputs=(*tiling.outputs[:2], depth))
        yield dataclasses.replace(plan, parts=((kernel, trailing),))


def _is_whole(plan: Plan) -> bool:
    """Returns whether the plan is a single MATMUL of bytes, on operands that are in the buffer."""
    (kernel, tiling), *others = plan.parts
    is_single = (tiling.outputs, tiling.taps) == (kernel.outputs.shape, kernel.window.shape)
    return is_single and not others and _is_plain(kernel)


def _is_plain(kernel: Contraction) -> bool:
    is_plain = not (kernel.is_float or kernel.is_pushed or kernel.epilogue)
    return is_plain and not (kernel.source.on_host or kernel.fold > 1)


def _cuts(channels: int, cols: int) -> list[int]:
    """Returns where to cut the channels: before the last group, and before the later half."""
    groups = -(-channels // cols)
    return [count * cols for count in sorted({groups - 1, -(-groups // 2)}) if 0 < count < groups]
