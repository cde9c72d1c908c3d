"""An open TPU: runs programs and matrix products."""

import dataclasses
import types
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tpugen.compiler.graph import Array, Tensor, matmul_graph
from tpugen.compiler.kernels import evaluate
from tpugen.compiler.pipeline import build
from tpugen.compiler.placement import Stage
from tpugen.compiler.program import Program, compile_graph
from tpugen.compiler.quantization import flipped
from tpugen.compiler.samples import Arrays, Samples
from tpugen.runtime.device import Device, Memory, connect
from tpugen.runtime.driver import Driver
from tpugen.runtime.resident import read_tensor
from tpugen.spec.activity import Activity
from tpugen.spec.config import Config, require_match
from tpugen.spec.errors import InputError
from tpugen.spec.progress import counted
from tpugen.spec.registers import Counters


@dataclass(frozen=True, eq=False)
class Result:
    """`outputs` is stacked as the input was. `counters` and `utilization` are of one inference.

    `layers` holds each tensor that the device handed back, by name, in the order they were made.
    """

    outputs: Any  # an array, or a dictionary of them
    counters: Counters
    utilization: float | None  # the model's MACs over the array's peak; none without cycles
    layers: dict[str, Array]


class Tpu:
    """Get one from `tpugen.open`. `counters` are those of its last inference or product."""

    def __init__(self, device: Device, config: Config | None = None) -> None:
        """The core's parameters are read from the device. `config` gives the other settings."""
        self._driver = Driver(device)
        self.device = device
        self.config = dataclasses.replace(config or Config(), **self._driver.config.core)
        self.counters = Counters()
        self.activities: list[Activity] = []  # of each stage, if the device was watching

    def run(self, program: Program, x: Arrays) -> Result:
        """`x` is one sample in the model's input shape, or several along axis 0.

        A model with several inputs takes them by name, and one with several outputs gives them so.
        """
        require_match(program.config, self.config)
        graph, samples = program.graph, Samples(x, program.graph)
        runs = [dict(sample) for sample in samples.each]
        self.counters, self.activities = Counters(), []
        layers: dict[str, Array] = {}
        # A stage takes all the samples in turn, so that its weights are uploaded once.
        for stage in program.stages:
            costs = [self._advance(stage, tensors) for tensors in counted(runs, "Samples")]
            if stage.binary:
                self.counters += costs[-1]
                self.activities.append(getattr(self.device, "activity", Activity)())
                for name in stage.graph.outputs:
                    layers[name] = samples.stacked([run[name] for run in runs])
        outputs = {name: samples.stacked([run[name] for run in runs]) for name in graph.outputs}
        peak = self.counters.cycles * self.config.rows * self.config.cols
        utilization = program.macs / peak if peak else None
        given = outputs if len(outputs) > 1 else outputs[graph.outputs[0]]
        return Result(given, self.counters, utilization, layers)

    def matmul(self, a: Array, b: Array) -> Array:
        """M×K times K×N: int8 as int32, or bf16 or FP8 as float32. `b` streams in as weights."""
        a, b, types = np.asarray(a), np.asarray(b), [f.dtype.name for f in self.config.formats]
        if a.dtype != b.dtype or a.dtype.name not in types:
            raise InputError(
                f"matmul takes {' or '.join(types)} matrices of one type on this core, "
                f"not {a.dtype} and {b.dtype}"
            )
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            raise InputError(f"matmul takes M×K and K×N, not {list(a.shape)} and {list(b.shape)}")
        graph = matmul_graph(len(a), Tensor("b", b.shape, b.dtype.name, data=b))
        return self.run(compile_graph(graph, self.config), a).outputs

    def reset(self) -> None:
        """Stop whatever runs, and leave the device as it is after power-up."""
        self._driver.reset()

    def close(self) -> None:
        self.device.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: types.TracebackType | None,
    ) -> None:
        self.close()

    def _advance(self, stage: Stage, tensors: dict[str, Array]) -> Counters:
        """Adds the stage's outputs to one sample's `tensors`."""
        graph, binary = stage.bound(tensors), stage.binary
        if binary is None:
            known = dict(tensors)
            for node in graph.nodes:
                known[node.outputs[0]] = evaluate(graph, node, known)
            tensors |= {name: known[name] for name in graph.outputs}
            return Counters()
        if stage.late_operands:
            binary = build(graph, self.config)
        self._driver.load(binary)
        for name in graph.inputs:
            data = flipped(tensors[name]).tobytes()
            self.device.write_memory(Memory.HOST, binary.offsets[name], data)
        counters = self._driver.execute(binary)
        for name in graph.outputs:
            tensors[name] = read_tensor(self.device, binary.offsets[name], graph.tensors[name])
        return counters


def open(device: str = "rtl", config: Config | None = None, **options: Any) -> Tpu:
    """Open a device by name. `options` go to it: `trace` for `rtl`, and `board` for `board-sim`."""
    return Tpu(connect(device, config, **options), config)
