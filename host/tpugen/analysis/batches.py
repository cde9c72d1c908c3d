"""Compiles a model of one sample for several at once, if each sample then takes fewer cycles."""

import dataclasses
import math

from tpugen.compiler.graph.batching import stacked_graph
from tpugen.compiler.graph.ir import Graph
from tpugen.program import Program, recompiled
from tpugen.spec import isa
from tpugen.spec.errors import InputError
from tpugen.spec.registers import Counters
from tpugen.timing import simulate

_LEAST_GAIN = 0.1  # of the cycles; less would not repay a second compilation
_MOST_MACS = 1 << 30  # in a batch, for the same reason
_FEW = 8  # if the largest batch no longer fits the buffer, this one is tried too


def batched(program: Program, samples: int, batch: int | None = None) -> Program:
    """Returns the program, set to take runs of that many `samples` in batches if that is faster.

    The results stay the same. The last sample still runs by itself, to measure one inference. The
    others go in batches of the size that the cycle model finds fastest, which is at most `batch` if
    that is given.

    Batches are for quantised models whose samples are independent of each other. Any other program
    is returned as it is.
    """
    for name, count in {"samples": samples, "batch": 1 if batch is None else batch}.items():
        if count < 1:
            raise InputError(f"{name} must be 1 or more, not {count}")
    # A `Tpu` knows a program's state by its identity, so one without batches is not copied.
    best = program = dataclasses.replace(program, together=None) if program.together else program
    samples -= 1
    most = min(samples, batch or samples, isa.MAX_IMAGES, _MOST_MACS // max(program.macs, 1))
    if most < 2 or stacked_graph(program.graph, 2) is None:
        return program
    alone = _modelled(program)
    floor, to_beat = samples * alone.array_active, samples * alone.cycles * (1 - _LEAST_GAIN)
    sizes = {math.ceil(samples / math.ceil(samples / n)) for n in (most, min(most, _FEW))}
    for size in sorted(sizes, reverse=True):
        graph = stacked_graph(program.graph, size) if floor < to_beat else None
        if graph and (together := _compiled(program, graph)):
            cycles = math.ceil(samples / size) * _modelled(together).cycles
            if cycles < to_beat:
                best = dataclasses.replace(program, together=together)
                to_beat = cycles * (1 - _LEAST_GAIN)
    return best


def _modelled(program: Program) -> Counters:
    return sum((simulate(b.code, program.config).counters for b in program.binaries), Counters())


def _compiled(program: Program, graph: Graph) -> Program | None:
    """Compiles the graph of a batch, or returns None if the batch cannot be used.

    That is when it exceeds one of the compiler's limits, or moves an operator to the host.
    """
    try:
        stacked = dataclasses.replace(program, graph=graph)
        together = recompiled(stacked, program.config, keep_layers=program.keep_layers)
    except InputError:
        return None
    return together if together.host_ops == program.host_ops else None
