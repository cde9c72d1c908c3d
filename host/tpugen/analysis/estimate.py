"""Uses the cycle model to work out what a workload costs on a configuration, and why."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tpugen.analysis.serving import TokenFigures
from tpugen.analysis.timeline import chrome_trace
from tpugen.analysis.workloads import Source, Workload, read_workload, require_language
from tpugen.compiler.graph.ir import Graph, Node, Shapes
from tpugen.compiler.image.binary import Binary
from tpugen.compiler.image.stage import HostStage
from tpugen.compiler.plan.allocation import SHARED, Deployment
from tpugen.language.schedule import require_core
from tpugen.physical.area import Area, area_of
from tpugen.physical.energy import Energy, energy_of, read_table
from tpugen.program import Calibration, Program, compile_graph, input_files
from tpugen.spec import cmem, depths
from tpugen.spec.activity import Activity
from tpugen.spec.config import Config, optimized
from tpugen.spec.files import PathLike, replacing, require_outputs
from tpugen.spec.registers import Counters
from tpugen.timing import Cost, Timing, simulate

LayerOf = Callable[[str], tuple[str, int]]  # a tensor's layer, and how many that stands for


@dataclass(frozen=True)
class Work:
    """Holds the cost of a layer, or of a whole run.

    `macs` counts the network's own MACs, whereas `counters.macs` includes any that are wasted.
    """

    name: str
    config: Config = dataclasses.field(repr=False)
    macs: int
    counters: Counters
    limiter: str

    @property
    def cycles(self) -> int:
        """Returns the number of cycles that the work takes."""
        return self.counters.cycles

    @property
    def utilization(self) -> float:
        """Returns the network's MACs, as a share of those that the array could do in the time."""
        return self.macs / (max(self.cycles, 1) * self.config.rows * self.config.cols)

    @property
    def latency_us(self) -> float:
        """Returns the time that the work takes in microseconds, at the configuration's clock."""
        return self.cycles / self.config.clock_mhz

    @property
    def tops(self) -> float:
        """Returns the useful operations a second, in units of 10¹². A MAC is two operations."""
        return self.utilization * self.config.peak_tops

    @property
    def intensity(self) -> float:
        """Returns the number of MACs for each byte that is read from weight memory."""
        return self.macs / max(self.counters.weight_bytes, 1)

    @property
    def link_utilization(self) -> float:
        """Returns the bytes that a chip sends, over those that one link could carry in the time."""
        return self.counters.sent_bytes / max(self.cycles * self.config.link_bytes, 1)

    def as_json(self) -> dict[str, Any]:
        """Returns the figures and the counters as a dictionary that can be written as JSON."""
        figures = ("name", "cycles", "macs", "utilization", "latency_us", "tops", "intensity")
        named = {name: getattr(self, name) for name in (*figures, "link_utilization", "limiter")}
        return named | {"counters": dataclasses.asdict(self.counters)}


@dataclass(frozen=True)
class Layer(Work):
    """Holds the cost of one layer.

    `kind` names the layer's operators, and `tiles` counts the parts in which it makes its result.
    """

    kind: str
    shape: tuple[int, ...]  # of its result
    weights: tuple[int, ...]  # the shape of any that it multiplies by
    tiles: int

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {
            n: getattr(self, n) for n in ("kind", "shape", "weights", "tiles")
        }


@dataclass(frozen=True)
class Estimate(Work):
    """Holds the modelled cost of one run of the whole batch. Get one from `tpugen.estimate`.

    On a pod, the figures are those of one chip's share. They include `cycles`, `counters`,
    `utilization`, `latency_us` and `energy`, and `limiter` names the resource that sets the pace
    for longest. `layers` has the cost of each layer. Every figure is modelled, and none is
    measured.
    """

    batch: int
    host_ops: list[str]
    layers: list[Layer]
    energy: Energy
    cost: Cost = dataclasses.field(repr=False)
    pod: str | None = None
    notes: tuple[str, ...] = ()  # on what the workload has, and its figures leave out
    language: TokenFigures | None = None  # of a language model, whose run makes one token of each

    @property
    def area(self) -> Area:
        """Returns the modelled area of the core, both in silicon and in an FPGA's cells."""
        return area_of(self.config)

    def as_json(self) -> dict[str, Any]:
        """Returns the estimate as the dictionary that `tpugen estimate --json` prints."""
        return super().as_json() | {
            "batch": self.batch,
            "pod": self.pod,
            "host_ops": self.host_ops,
            "config": dataclasses.asdict(self.config),
            "peak_tops": self.config.peak_tops,
            "ridge": self.config.ridge,
            "energy_uj": dataclasses.asdict(self.energy),
            "area": dataclasses.asdict(self.area) | {"mm2": self.area.mm2},
            "notes": self.notes,
            **(dataclasses.asdict(self.language) if self.language else {}),
            "layers": [layer.as_json() for layer in self.layers],
        }


def estimate(
    workload: Source,
    config: Config | None = None,
    *,
    batch: int = 1,
    pod: str | None = None,
    context: int | None = None,
    weights: str | None = None,
    calibration: Calibration = None,
    shapes: Shapes | None = None,
    optimize: str | None = None,
    energy: PathLike | None = None,
    timeline: PathLike | None = None,
) -> Estimate:
    """Models the cycles, traffic and energy of a workload, layer by layer, without running it.

    `workload` is the file of a model, a program or a topology, or (M, K, N) for the product that
    `tpu.matmul` would do. A fourth item, such as "bf16", gives that product's format. On a `pod`,
    the chips share the batch, and the workload can also be a collective and its bytes, such as
    ("all_reduce", 65536).

    The workload may also be a language model. Its prompts then have `context` tokens, `weights` is
    the format of its weights, and a pod splits the model itself among the chips.

    `optimize` says whether the compiler minimises "cycles" or "energy". `energy` names a file with
    the energy of each operation, and `timeline` names a Chrome trace to write.
    """
    if timeline is not None:
        require_outputs([timeline], input_files(workload, calibration, energy))
    require_language([workload], context, weights)
    table = read_table(energy)
    read = read_workload(workload, batch, calibration, shapes, pod, context, weights)
    config = optimized(config or read.config or Config(), optimize)
    if timeline is None:
        return model(read, config, table)[0]
    with replacing(timeline) as partial:
        result, runs = model(read, config, table, watch=True)
        partial.write_text(chrome_trace(runs, config, "modelled"))
    return result


class _Modelled(NamedTuple):
    macs: int
    counters: Counters
    cost: Cost
    layers: list[Layer]
    host_ops: list[str]
    runs: list[tuple[Binary, Activity]]


def model(
    workload: Workload, config: Config, table: dict[str, float], *, watch: bool = False
) -> tuple[Estimate, list[tuple[Binary, Activity]]]:
    serving, figures = workload.serving, None
    if serving:
        require_core(config, serving.format)
    if serving and not watch:
        whole = _model(serving.graph(sampled=True), config, SHARED, serving.layer_of)
    else:
        whole = _model(workload.graph, config, workload.deployment, watch=watch)
    if serving:
        figures = serving.figures(
            config,
            whole.counters.cycles,
            lambda graph: _model(graph, config, SHARED, serving.layer_of).counters.cycles,
        )
    result = Estimate(
        name=workload.name,
        config=config,
        macs=whole.macs,
        counters=whole.counters,
        limiter=_longest_limiter(whole.layers),
        batch=workload.batch,
        host_ops=whole.host_ops,
        layers=whole.layers,
        energy=energy_of(whole.counters.cycles, whole.cost, config, table),
        cost=whole.cost,
        pod=str(workload.pod) if workload.pod else None,
        notes=workload.notes,
        language=figures,
    )
    return result, whole.runs


def _model(
    graph: Graph,
    config: Config,
    deployment: Deployment,
    layer_of: LayerOf = lambda name: (name, 1),
    *,
    watch: bool = False,
) -> _Modelled:
    program = compile_graph(graph, config, sketch=not watch, deployment=deployment)
    nodes, layers, runs, spent = defaultdict[str, list[Node]](list), [], [], Cost()
    for name, own in _nodes_by_layer(program).items():
        nodes[layer_of(name)[0]] += own

    def macs(some: Iterable[Node]) -> int:
        return sum(graph.macs_of(node) * layer_of(node.outputs[0])[1] for node in some)

    for binary in program.binaries:
        starts, peers = dict(binary.labels), binary.peers
        timing = simulate(binary.code, config, starts, watch=watch, peers=peers, times=binary.times)
        for name, (counters, cost) in _by_layer(binary, timing, layer_of).items():
            own, limiter = nodes.pop(name, []), _limiter(counters, cost, config)
            work = name, config, macs(own), counters, limiter
            layers.append(Layer(*work, *_described(graph, own), cost.tiles))
            spent += cost
        runs.append((binary, timing.activity))
    total = sum((layer.counters for layer in layers), Counters())
    return _Modelled(macs(graph.nodes), total, spent, layers, program.host_ops, runs)


def _by_layer(
    binary: Binary, timing: Timing, layer_of: LayerOf
) -> dict[str, tuple[Counters, Cost]]:
    """Adds up the counters and the cost of each layer in a binary.

    Layers that run in stripes take turns, so each of them has many stretches of instructions.
    """
    totals: dict[str, tuple[Counters, Cost]] = {}
    for (_, label), (counters, cost) in zip(
        binary.labels or [(0, "")], timing.stretches, strict=True
    ):
        name, times = layer_of(label)
        before, total = totals.get(name, (Counters(), Cost()))
        totals[name] = sum([counters] * times, before), sum([cost] * times, total)
    return totals


def _nodes_by_layer(program: Program) -> dict[str, list[Node]]:
    """Returns the device's operators, grouped by the name of the layer that does their work.

    An operator that was fused goes by the name of the operator that reads its result.
    """
    graph, nodes = program.graph, defaultdict(list)
    layers = {name for binary in program.binaries for _, name in binary.labels}
    hosts = (stage.graph for stage in program.stages if isinstance(stage, HostStage))
    on_host = {node.outputs[0] for part in hosts for node in part.nodes}
    readers = {name: node.outputs[0] for node in graph.nodes for name in node.inputs}
    for node in (node for node in graph.nodes if node.outputs[0] not in on_host):
        name = node.outputs[0]
        while name not in layers and name in readers:
            name = readers[name]
        nodes[name].append(node)
    return nodes


def _described(graph: Graph, nodes: list[Node]) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    weights = (graph.operands(node)[1].shape for node in nodes if graph.macs_of(node))
    kind = " + ".join(dict.fromkeys(str(node.op) for node in nodes))
    return kind, graph.result(nodes[-1]).shape if nodes else (), next(weights, ())


def _limiter(counters: Counters, cost: Cost, config: Config) -> str:
    """Names the busiest resource, or "latency" if even that is idle for over half of the time."""
    weights = counters.weight_bytes / config.cols * depths.row_cycles(config)
    moving = (cost.loading, cost.storing, weights)
    busy = {
        "array": counters.array_active,
        "weight memory": weights,
        "CMEM": counters.cmem_read_bytes / cmem.word_bytes(config),
        "activation": cost.draining,
        "vector unit": counters.vector_active,
        "SparseCore": cost.indexing,
        "links": cost.linking,
        "host reads": cost.loading,
        "host writes": cost.storing,
        "shared port": sum(moving) * config.shared_port,
        "sequencer": cost.decoding,
        "latency": counters.cycles / 2,
    }
    return max(busy, key=busy.__getitem__)


def _longest_limiter(layers: Iterable[Work]) -> str:
    cycles = Counter({"latency": 0})
    for layer in layers:
        cycles[layer.limiter] += layer.cycles
    return cycles.most_common(1)[0][0]
