"""What a testbench loads, and what the golden model says that the core must then write."""

from dataclasses import dataclass

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Graph, Operator, Quantization, Tensor
from tpugen.compiler.image.binary import Binary
from tpugen.compiler.image.entries import spread
from tpugen.compiler.image.stage import DeviceStage
from tpugen.program import Program
from tpugen.runtime.chip import Chip, Value
from tpugen.runtime.device import Memory
from tpugen.runtime.golden_device import GoldenDevice
from tpugen.runtime.random_inputs import random_inputs
from tpugen.spec.errors import InputError
from tpugen.spec.registers import PAGE_BYTES
from tpugen.timing import simulate

MOST_BYTES = 1 << 24


@dataclass(frozen=True)
class KnownAnswer:
    """`memory` has the DMA window, and the weights from the next page on.

    `expected` is the bytes at `outputs` in the window, one range after another.
    """

    binary: Binary
    memory: bytes
    weights_at: int
    outputs: list[range]
    expected: bytes
    cycles: int

    @classmethod
    def of(cls, program: Program) -> "KnownAnswer":
        """Its first stage on the device, from seeded random inputs."""
        stage = next((each for each in program.stages if isinstance(each, DeviceStage)), None)
        if stage is None:
            raise InputError("the model leaves nothing to the device, so it would test nothing")
        binary, config = stage.binary, program.config
        weights_at = binary.window_bytes + -binary.window_bytes % PAGE_BYTES
        if weights_at + len(binary.weights) // config.cols * config.weight_pitch > MOST_BYTES:
            raise InputError(f"a testbench holds up to {MOST_BYTES:,} bytes; give a smaller model")
        chip = Chip(device := GoldenDevice(config))
        inputs = random_inputs(program.graph, stage.inputs)
        chip.prepare(stage, {name: Value(x) for name, x in inputs.items()}, ())
        window = device.read_memory(Memory.HOST, 0, binary.window_bytes).ljust(weights_at, b"\0")
        rows = device.read_memory(Memory.WEIGHTS, 0, len(binary.weights))
        memory = window + spread(rows, config.cols, config.weight_pitch)
        chip.execute(binary)
        places = (
            (binary.offsets[x.name], x.nbytes) for x in stage.outputs if x.name in binary.offsets
        )
        outputs = [range(start, start + size) for start, size in places]
        expected = b"".join(device.read_memory(Memory.HOST, x.start, len(x)) for x in outputs)
        if not expected:
            raise InputError("the model gives the host no result, so it would test nothing")
        memory += bytes(-len(memory) % PAGE_BYTES)
        return cls(
            binary,
            memory,
            weights_at,
            outputs,
            expected,
            simulate(binary.code, config).counters.cycles,
        )


def small_network() -> Graph:
    """A convolution, a depthwise one, a residual sum, a pool and a dense layer, in int8."""
    dice, image = np.random.default_rng(0), Tensor("image", (1, 6, 6, 3), "int8", _scale(1, -3))
    graph, maps = Builder([image]), (1, 6, 6, 10)

    def weights(*shape: int) -> Tensor:
        return graph.constant(
            "weights", dice.integers(-127, 128, shape, np.int8), _scale(1 / 128, 0)
        )

    def layer(op: Operator, operands: list[Tensor], shape: tuple[int, ...], scale: float) -> Tensor:
        return graph.emit(
            op, operands, Tensor(graph.fresh(op.name), shape, "int8", _scale(scale, 5))
        )

    first = layer(ops.Convolution(padding="SAME"), [image, weights(10, 3, 3, 3)], maps, 4)
    second = layer(ops.DepthwiseConvolution(padding="SAME"), [first, weights(1, 3, 3, 10)], maps, 6)
    total = layer(ops.Add(), [first, second], maps, 8)
    pooled = layer(ops.AveragePool((2, 2), stride=(2, 2)), [total], (1, 3, 3, 10), 8)
    flat = graph.reshaped(pooled, (1, 90))
    scores = layer(ops.FullyConnected(), [flat, weights(20, 90)], (1, 20), 24)
    return graph.graph([image.name], [scores.name])


def _scale(scale: float, zero_point: int) -> Quantization:
    return Quantization((scale,), (zero_point,))
