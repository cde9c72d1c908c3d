"""The compiler's passes, in order."""

import dataclasses
from collections.abc import Callable

from tpugen.compiler.emit.emitter import Emitter
from tpugen.compiler.graph.ir import MAX_SKETCHED_ELEMENTS, MAX_TENSOR_BYTES, Graph, check_structure
from tpugen.compiler.graph.rewrites.affine import fold_affine
from tpugen.compiler.graph.rewrites.calibration import as_steps, calibrate, errors_against
from tpugen.compiler.graph.rewrites.padding import fold_padding
from tpugen.compiler.graph.rewrites.quantize import is_real, quantize
from tpugen.compiler.graph.rewrites.tables import tabulate
from tpugen.compiler.graph.samples import Arrays, Samples
from tpugen.compiler.image.binary import MAX_WINDOW_BYTES, Binary
from tpugen.compiler.image.stage import DeviceStage, HostStage, Stage
from tpugen.compiler.lower.context import has_float_lanes
from tpugen.compiler.lower.edges import lower
from tpugen.compiler.lower.stages import split_graph, with_every_output
from tpugen.compiler.plan.allocation import PORTABLE, Deployment, allocate
from tpugen.compiler.plan.chains import in_stripes
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError

# It is given a level's name and its structure, whose `str` is its text form, for each stage.
Dump = Callable[[str, object], None]


def no_dump(level: str, structure: object) -> None:
    """A text form is made only when it is asked for."""


def prepare(graph: Graph, samples: Arrays | None = None) -> tuple[Graph, dict[str, float]]:
    """The graph that a program stores, and with `samples` each layer's error against float."""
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
    """A `sketch` has the same plans, but is only for the cycle model, and so may be far larger."""
    check_structure(graph, MAX_SKETCHED_ELEMENTS if sketch else MAX_TENSOR_BYTES)
    graph = with_every_output(graph, config) if keep_layers else graph
    graph = tabulate(graph, unscaled_too=not has_float_lanes(config))
    graph = fold_padding(graph)
    dump("graph", graph)

    def built(part: Graph) -> DeviceStage:
        return DeviceStage.of(part, build(part, config, dump, sketch, deployment))

    parts = list(split_graph(graph, config))
    return tuple(built(part) if placed else HostStage(part) for part, placed in parts)


def build(
    graph: Graph,
    config: Config,
    dump: Dump = no_dump,
    sketch: bool = False,
    deployment: Deployment = PORTABLE,
) -> Binary:
    """For one stage of the device's."""
    kernels = in_stripes(lower(graph, config), config, sketch)
    allocation = allocate(kernels, config, deployment)
    size = allocation.host_bytes + len(allocation.far)
    if size > MAX_WINDOW_BYTES and (config.cmem_bytes or not sketch):  # its addresses come next
        raise InputError(
            f"the model needs {size:,} bytes of host memory; the limit is {MAX_WINDOW_BYTES:,}"
        )
    emitter = Emitter(kernels, allocation, config, sketch)
    steps = emitter.steps()
    binary = emitter.link(steps)
    dump("kernels", kernels)
    dump("steps", steps)
    return binary
