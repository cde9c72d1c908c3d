"""Defines the operators that work across the chips of a pod.

They have no meaning in numpy, because one chip's operands do not settle the result.
"""

from tpugen.compiler.graph.ir import Operator


class Collective(Operator):
    pod: str  # its shape, such as "2x2"
    axes: tuple[int, ...] | None = None  # along which the chips take part, if not all
    groups: tuple[tuple[int, ...], ...] = ()  # of those chips, if each is by itself


class AllReduce(Collective, name="ALL_REDUCE"):
    """Gives each chip the sum of all the chips' operands."""


class ReduceScatter(Collective, name="REDUCE_SCATTER"):
    """Gives each chip the sum of the parts that are meant for it.

    The operand has a part for each chip along its first axis.
    """


class AllGather(Collective, name="ALL_GATHER"):
    """Gives each chip all the chips' operands, along a new first axis."""


class AllToAll(Collective, name="ALL_TO_ALL"):
    """Sends a part of each chip's operand to every chip.

    The first axis counts chips: the receivers in the operand, and the senders in the result.
    """
