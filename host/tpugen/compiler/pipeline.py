"""Runs the compiler's passes in order."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

from tpugen.compiler.emit.emitter import Emitter
from tpugen.compiler.emit.weights import BlankWeights, WeightMemory
from tpugen.compiler.graph.ir import MAX_SKETCHED_ELEMENTS, MAX_TENSOR_BYTES, Graph, check_structure
from tpugen.compiler.graph.rewrites.affine import fold_affine
from tpugen.compiler.graph.rewrites.calibration import as_steps, calibrate, errors_against
from tpugen.compiler.graph.rewrites.padding import fold_padding
from tpugen.compiler.graph.rewrites.quantize import is_real, quantize
from tpugen.compiler.graph.rewrites.tables import tabulate
from tpugen.compiler.graph.samples import Arrays, Samples
from tpugen.compiler.image.binary import MAX_WINDOW_BYTES
from tpugen.compiler.image.stage import DeviceStage, HostStage, Stage
from tpugen.compiler.kernels import View
from tpugen.compiler.lower.context import has_float_lanes
from tpugen.compiler.lower.edges import lower
from tpugen.compiler.lower.stages import split_graph, with_every_output
from tpugen.compiler.plan.allocation import PORTABLE, SHARED, Deployment, allocate
from tpugen.compiler.plan.chains import in_stripes
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError

# It is given a level's name and its structure, whose `str` is its text form, for each stage.
Dump = Callable[[str, object], None]


def no_dump(level: str, structure: object) -> None:
    """Does nothing, so that a text form is made only when it is asked for."""


def prepare(graph: Graph, samples: Arrays | None = None) -> tuple[Graph, dict[str, float]]:
    """Returns the graph that a program stores, and each layer's error against float.

    The errors are measured only if there are `samples`.
    """
    real, errors = fold_affine(graph), {}
    if samples is None or not any(tensor.is_float for tensor in real.tensors.values()):
        prepared = real if is_real(real) else quantize(real, {})[0]
    else:
        each = as_steps(real, Samples(samples, real, "calibration input").each)
        prepared, twins = quantize(real, calibrate(real, each))
        errors = errors_against(real, prepared, twins, each)
    return dataclasses.replace(prepared, batching=graph.batching), errors


def plan(
    graph: Graph,
    config: Config,
    *,
    keep_layers: bool = False,
    sketch: bool = False,
    deployment: Deployment = PORTABLE,
    dump: Dump = no_dump,
) -> tuple[Stage, ...]:
    """Compiles a graph into the stages that the device and the host take in turn.

    A `sketch` has the same plans, but is only for the cycle model, and so may be far larger.
    """
    stages: list[Stage] = []
    for part, placed in _parts(graph, config, keep_layers, sketch, dump):
        stages += build([part], config, dump, sketch, deployment) if placed else [HostStage(part)]
    return tuple(stages)


def plan_together(graphs: Sequence[Graph], config: Config) -> list[DeviceStage]:
    """Compiles graphs that the device can run whole, and that share their weights and state."""
    parts = [_parts(graph, config) for graph in graphs]
    for part, placed in itertools.chain(*parts):
        if not placed:
            raise part.nodes[0].refusal(f"a core of {config} lacks it")
    return build([part for ((part, _),) in parts], config, deployment=SHARED)


def _parts(
    graph: Graph,
    config: Config,
    keep_layers: bool = False,
    sketch: bool = False,
    dump: Dump = no_dump,
) -> list[tuple[Graph, bool]]:
    check_structure(graph, MAX_SKETCHED_ELEMENTS if sketch else MAX_TENSOR_BYTES)
    graph = with_every_output(graph, config) if keep_layers else graph
    graph = tabulate(graph, unscaled_too=not has_float_lanes(config))
    graph = fold_padding(graph)
    dump("graph", graph)
    return list(split_graph(graph, config))


def build(
    graphs: Sequence[Graph],
    config: Config,
    dump: Dump = no_dump,
    sketch: bool = False,
    deployment: Deployment = PORTABLE,
) -> list[DeviceStage]:
    """Compiles one stage of the device's, or several that lie in its memories at once."""
    state: dict[str, View] = {}
    listings = [in_stripes(lower(graph, config, state), config, sketch) for graph in graphs]
    allocation = allocate(listings, config, deployment)
    size = allocation.host_bytes + allocation.far_bytes
    if size > MAX_WINDOW_BYTES and (config.cmem_bytes or not sketch):  # its addresses come next
        raise InputError(
            f"the model needs {size:,} bytes of host memory; the limit is {MAX_WINDOW_BYTES:,}"
        )
    weights, binaries = (BlankWeights if sketch else WeightMemory)(config, allocation), []
    for kernels in listings:
        emitter = Emitter(kernels, allocation, weights, config, sketch)
        steps = emitter.steps()
        binaries.append(emitter.link(steps))
        dump("kernels", kernels)
        dump("steps", steps)
    return list(map(DeviceStage.of, graphs, weights.given_to(binaries)))
