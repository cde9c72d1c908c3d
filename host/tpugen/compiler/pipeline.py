"""The compiler's passes, in order."""

import dataclasses

from tpugen.compiler.allocation import Allocation, allocate
from tpugen.compiler.binary import Binary
from tpugen.compiler.fusion import fuse
from tpugen.compiler.graph import Graph, check_structure
from tpugen.compiler.layers import Network
from tpugen.compiler.lowering import lower
from tpugen.compiler.placement import Stage, split_graph
from tpugen.compiler.planning import Planner
from tpugen.compiler.rewrites.affine import fold_affine
from tpugen.compiler.rewrites.calibration import calibrate, errors_against
from tpugen.compiler.rewrites.padding import fold_padding
from tpugen.compiler.rewrites.quantize import quantize
from tpugen.compiler.rewrites.tables import tabulate
from tpugen.compiler.samples import Arrays, Samples
from tpugen.compiler.schedule import copy_to_host
from tpugen.compiler.tokens import Step, place_tokens
from tpugen.compiler.weights import WeightMemory
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import assemble
from tpugen.spec.errors import InputError
from tpugen.spec.progress import counted

MAX_INSTRUCTIONS = 1 << 21  # PROGRAM_WORDS can count this many of the longest


def prepare(graph: Graph, samples: Arrays | None = None) -> tuple[Graph, dict[str, float]]:
    """The graph that a program stores, and with `samples` each layer's error against float."""
    real = fold_affine(graph)
    if samples is None or not any(tensor.is_float for tensor in real.tensors.values()):
        return quantize(real, {})[0], {}
    each = Samples(samples, real, "calibration input").each
    quantized, twins = quantize(real, calibrate(real, each))
    return quantized, errors_against(real, quantized, twins, each)


def plan(graph: Graph, config: Config, *, keep_layers: bool = False) -> tuple[Stage, ...]:
    check_structure(graph)
    if keep_layers:
        graph = _with_every_output(graph)
    graph = tabulate(graph)
    graph = fold_padding(graph)
    stages = [(Stage(part), on_device) for part, on_device in split_graph(graph)]
    return tuple(
        Stage(stage.graph, build(stage.bound(stage.stand_ins()), config)) if on_device else stage
        for stage, on_device in stages
    )


def build(graph: Graph, config: Config) -> Binary:
    """For one stage of the device's."""
    network = lower(graph, config)
    network = fuse(network)
    allocation = allocate(network, config)
    weights = WeightMemory(config.cols)
    steps, labels = _schedule(network, allocation, weights, config)
    instructions = place_tokens(steps, config.buffer_bytes, allocation.host_bytes)
    return Binary(
        code=assemble([*instructions, isa.Halt()], config),
        code_offset=allocation.host_bytes,
        instructions=len(instructions) + 1,
        constants=allocation.constants,
        weights=weights.content(),
        offsets={name: s.host or 0 for name, s in (network.inputs | network.outputs).items()},
        labels=tuple(labels),
    )


def _with_every_output(graph: Graph) -> Graph:
    made = tuple(node.outputs[0] for node in graph.nodes if not graph.result(node).is_float)
    return dataclasses.replace(graph, outputs=made + graph.outputs)


def _schedule(
    network: Network, allocation: Allocation, weights: WeightMemory, config: Config
) -> tuple[list[Step], list[tuple[int, str]]]:
    steps: list[Step] = []
    labels: list[tuple[int, str]] = []
    planner = Planner(config, allocation.host_bytes)
    last_makers = {layer.target.storage: layer for layer in network.layers}
    for layer, scratch in zip(
        counted(network.layers, "Compiling"), allocation.scratch, strict=True
    ):
        storage = layer.target.storage
        if not labels or labels[-1][1] != storage.name:
            labels.append((len(steps), storage.name))
        for step in planner.steps(layer, scratch, weights):
            steps.append(step)
            if len(steps) >= MAX_INSTRUCTIONS:
                raise InputError(
                    f"on {config} the model needs more than {MAX_INSTRUCTIONS:,} instructions; "
                    "choose a larger buffer or more accumulator rows"
                )
        if last_makers[storage] is layer and None not in (storage.host, storage.address):
            steps += copy_to_host(storage)
    return steps, labels
