"""What a workload costs on a configuration, and why, by the cycle model."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tpugen.analysis.energy import Energy, energy_of, read_table
from tpugen.analysis.timeline import chrome_trace
from tpugen.analysis.workloads import Source, Workload, read_workload
from tpugen.compiler.graph.ir import Shapes
from tpugen.compiler.image.binary import Binary
from tpugen.program import Calibration, Program, compile_graph, input_files
from tpugen.spec import depths
from tpugen.spec.activity import Activity
from tpugen.spec.config import Config
from tpugen.spec.files import PathLike, replacing, require_outputs
from tpugen.spec.registers import Counters
from tpugen.timing import Cost, Timing, simulate


@dataclass(frozen=True)
class Work:
    """A layer, or a whole run. `macs` are the network's own; the counter's include any waste."""

    name: str
    config: Config = dataclasses.field(repr=False)
    macs: int
    counters: Counters
    limiter: str

    @property
    def cycles(self) -> int:
        return self.counters.cycles

    @property
    def utilization(self) -> float:
        return self.macs / (max(self.cycles, 1) * self.config.rows * self.config.cols)

    @property
    def latency_us(self) -> float:
        return self.cycles / self.config.clock_mhz

    @property
    def tops(self) -> float:
        return self.utilization * self.config.peak_tops

    @property
    def intensity(self) -> float:
        """MACs for each byte from weight memory."""
        return self.macs / max(self.counters.weight_bytes, 1)

    @property
    def link_utilization(self) -> float:
        """The share of its time that one link would need for all that a chip sends."""
        return self.counters.sent_bytes / max(self.cycles * self.config.link_bytes, 1)

    def as_json(self) -> dict[str, Any]:
        figures = ("name", "cycles", "macs", "utilization", "latency_us", "tops", "intensity")
        named = {name: getattr(self, name) for name in (*figures, "link_utilization", "limiter")}
        return named | {"counters": dataclasses.asdict(self.counters)}


@dataclass(frozen=True)
class Estimate(Work):
    """Of one run of the whole batch; on a pod, of one chip's share. Every figure is modelled."""

    batch: int
    host_ops: list[str]
    layers: list[Work]
    energy: Energy
    pod: str | None = None

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {
            "batch": self.batch,
            "pod": self.pod,
            "host_ops": self.host_ops,
            "config": dataclasses.asdict(self.config),
            "peak_tops": self.config.peak_tops,
            "ridge": self.config.ridge,
            "energy_uj": dataclasses.asdict(self.energy),
            "layers": [layer.as_json() for layer in self.layers],
        }


def estimate(
    workload: Source,
    config: Config | None = None,
    *,
    batch: int = 1,
    pod: str | None = None,
    calibration: Calibration = None,
    shapes: Shapes | None = None,
    energy: PathLike | None = None,
    timeline: PathLike | None = None,
) -> Estimate:
    """`workload` is a model, a program or a topology file, or (M, K, N) for `tpu.matmul`.

    A fourth item of that, such as "bf16", gives its format. On a `pod` the chips share the batch,
    and the workload can also be a collective and its bytes, such as ("all_reduce", 65536).
    `energy` names a table of energy for each operation, and `timeline` a Chrome trace to write.
    """
    if timeline is not None:
        require_outputs([timeline], input_files(workload, calibration, energy))
    table, read = read_table(energy), read_workload(workload, batch, calibration, shapes, pod)
    config = config or read.config or Config()
    if timeline is None:
        return model(read, config, table)[0]
    with replacing(timeline) as partial:
        result, runs = model(read, config, table, watch=True)
        partial.write_text(chrome_trace(runs, config, "modelled"))
    return result


def model(
    workload: Workload, config: Config, table: dict[str, float], *, watch: bool = False
) -> tuple[Estimate, list[tuple[Binary, Activity]]]:
    program = compile_graph(workload.graph, config)
    macs = _macs_by_layer(program)
    layers, runs, total = [], [], Counters()
    for binary in program.binaries:
        timing = simulate(binary.code, config, dict(binary.labels), watch=watch, pod=workload.pod)
        for name, (counters, cost) in _by_layer(binary, timing).items():
            limiter = _limiter(counters, cost, config)
            layers.append(Work(name, config, macs.pop(name, 0), counters, limiter))
        runs.append((binary, timing.activity))
        total += timing.counters
    result = Estimate(
        name=workload.name,
        config=config,
        macs=program.macs,
        counters=total,
        limiter=_longest_limiter(layers),
        batch=workload.batch,
        host_ops=program.host_ops,
        layers=layers,
        energy=energy_of(total, config, table),
        pod=str(workload.pod) if workload.pod else None,
    )
    return result, runs


def _by_layer(binary: Binary, timing: Timing) -> dict[str, tuple[Counters, Cost]]:
    """Layers that run in stripes take turns, so each has many stretches."""
    totals: dict[str, tuple[Counters, Cost]] = {}
    for (_, name), (counters, cost) in zip(binary.labels, timing.stretches, strict=False):
        before, total = totals.get(name, (Counters(), Cost()))
        total.add(cost, 1)
        totals[name] = before + counters, total
    return totals


def _macs_by_layer(program: Program) -> Counter[str]:
    """An operator that was fused goes by the name of the one that reads it."""
    graph = program.graph
    layers = {name for binary in program.binaries for _, name in binary.labels}
    readers = {name: node.outputs[0] for node in graph.nodes for name in node.inputs}
    macs = Counter[str]()
    for node in graph.nodes:
        name = node.outputs[0]
        while name not in layers and name in readers:
            name = readers[name]
        macs[name] += graph.macs_of(node)
    return macs


def _limiter(counters: Counters, cost: Cost, config: Config) -> str:
    """The busiest resource, unless even that is idle half of the time."""
    weights = counters.weight_bytes / config.cols * depths.row_cycles(config)
    moving = (cost.loading, cost.storing, weights)
    busy = {
        "array": counters.array_active,
        "weight memory": weights,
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
