"""An open TPU: runs programs and matrix products."""

import dataclasses
import types
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tpugen.compiler.graph import Graph, Tensor, matmul_graph
from tpugen.compiler.placement import split_graph
from tpugen.compiler.program import Program, compile_graph
from tpugen.compiler.quantization import scale_and_zero
from tpugen.runtime.device import Device, Memory, connect
from tpugen.runtime.driver import Driver
from tpugen.runtime.samples import Samples
from tpugen.runtime.softmax import softmax
from tpugen.spec.config import Config, require_match
from tpugen.spec.errors import InputError
from tpugen.spec.progress import counted
from tpugen.spec.registers import Counters


@dataclass(frozen=True, eq=False)
class Result:
    """`outputs` is stacked as the input was. `counters` and `utilization` are of one inference.

    `layers` holds each tensor that the device handed back, by name, in the order they were made.
    """

    outputs: NDArray[Any]
    counters: Counters
    utilization: float | None  # the model's MACs over the array's peak; none without cycles
    layers: dict[str, NDArray[Any]]


class Tpu:
    """Get one from `tpugen.open`. `counters` are those of its last inference or product."""

    def __init__(self, device: Device, config: Config | None = None) -> None:
        """The core's parameters are read from the device. `config` gives the other settings."""
        self._driver = Driver(device)
        self.device = device
        self.config = dataclasses.replace(config or Config(), **self._driver.config.core)
        self.counters = Counters()

    def run(self, program: Program, x: NDArray[Any]) -> Result:
        """`x` is one sample in the model's input shape, or several along axis 0."""
        require_match(program.config, self.config)
        graph = program.graph
        samples = Samples(x, graph.tensors[graph.inputs[0]])
        runs = [self._infer(program, sample) for sample in counted(samples.each, "Samples")]
        outputs = samples.stacked([_finish_on_host(graph, tensors) for tensors in runs])
        made = [node.outputs[0] for node in graph.nodes if node.outputs[0] in runs[0]]
        layers = {name: samples.stacked([tensors[name] for tensors in runs]) for name in made}
        peak = self.counters.cycles * self.config.rows * self.config.cols
        return Result(outputs, self.counters, program.macs / peak if peak else None, layers)

    def matmul(self, a: NDArray[np.int8], b: NDArray[np.int8]) -> NDArray[np.int32]:
        """int8 M×K times int8 K×N, as int32. `b` streams in as the weights."""
        a, b = np.asarray(a), np.asarray(b)
        if a.dtype != np.int8 or b.dtype != np.int8:
            raise InputError(f"matmul takes int8 matrices, not {a.dtype} and {b.dtype}")
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            raise InputError(f"matmul takes M×K and K×N, not {list(a.shape)} and {list(b.shape)}")
        graph = matmul_graph(len(a), Tensor("b", b.shape, "int8", data=b))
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

    def _infer(self, program: Program, sample: NDArray[Any]) -> dict[str, NDArray[Any]]:
        binary, (source,) = program.binary, program.graph.inputs
        self._driver.load(binary)
        self.device.write_memory(Memory.HOST, binary.offsets[source], sample.tobytes())
        self.counters = self._driver.execute(binary)
        tensors = {source: sample}
        for name in binary.offsets.keys() - {source}:
            tensor = program.graph.tensors[name]
            data = self.device.read_memory(Memory.HOST, binary.offsets[name], tensor.nbytes)
            tensors[name] = np.frombuffer(data, tensor.dtype).reshape(tensor.shape).copy()
        return tensors


def _finish_on_host(graph: Graph, tensors: dict[str, NDArray[Any]]) -> NDArray[Any]:
    known = dict(tensors)
    for node in split_graph(graph)[1]:
        scale, _ = scale_and_zero(node, graph.operands(node)[0])
        known[node.outputs[0]] = softmax(known[node.inputs[0]], scale * node.attributes["beta"])
    return known[graph.outputs[0]]


def open(device: str = "rtl", config: Config | None = None, **options: Any) -> Tpu:
    """Open a device by name. `options` go to it: `trace` for `rtl`, and `board` for `board-sim`."""
    return Tpu(connect(device, config, **options), config)
