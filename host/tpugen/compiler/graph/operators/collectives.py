"""Operators across the chips of a pod. One chip's operands give them no meaning in numpy."""

from tpugen.compiler.graph.ir import Operator


class Collective(Operator):
    pod: str  # its shape, such as "2x2"
    axes: tuple[int, ...] | None = None  # along which the chips take part, if not all
    groups: tuple[tuple[int, ...], ...] = ()  # of those chips, if each is by itself


class AllReduce(Collective, name="ALL_REDUCE"):
    """The sum of all the chips' operands."""


class ReduceScatter(Collective, name="REDUCE_SCATTER"):
    """The operand has a first axis of chips. Each gets the sum of the parts meant for it."""


class AllGather(Collective, name="ALL_GATHER"):
    """All the chips' operands, along a new first axis."""


class AllToAll(Collective, name="ALL_TO_ALL"):
    """The first axis is of chips: in the operand, those to send to; in the result, the senders."""
