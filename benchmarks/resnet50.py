"""ResNet-50 v1.5 as an int8 TFLite file, with seeded random weights: cycles need no real ones."""

import math

import numpy as np

from examples.tflite_writer import Graph, Node, write_tflite
from tpugen.compiler.graph.ir import Quantization, Tensor

_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # each one's narrow channels, and its blocks
_WEIGHT_SPREAD = 32  # a trained layer's standard deviation is about a quarter of its range
_STEP = Quantization((1 / 16,), (0,))


class Builder:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._random, self._nodes = np.random.default_rng(0), list[Node]()
        self._tensors: dict[str, Tensor] = {}
        self.input = self._tensor(shape)

    def file(self, output: Tensor) -> bytes:
        graph = Graph(self._tensors, tuple(self._nodes), (self.input.name,), (output.name,))
        return write_tflite(graph)

    def conv(
        self, x: Tensor, channels: int, side: int, stride: int = 1, relu: bool = True
    ) -> Tensor:
        options = {"dilation": (1, 1), "activation": "RELU" if relu else "NONE"}
        operands = self._weights((channels, side, side, x.shape[3]))
        return self._slide("CONV_2D", [x, *operands], channels, stride, options)

    def max_pool(self, x: Tensor) -> Tensor:
        return self._slide("MAX_POOL_2D", [x], x.shape[3], 2, {"window": (3, 3)})

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return self._node("ADD", [x, y], x.shape, {"activation": "RELU"})

    def classify(self, x: Tensor, classes: int) -> Tensor:
        batch, *window, channels = x.shape
        options = {"window": window, "stride": (1, 1), "padding": "VALID"}
        mean = self._node("AVERAGE_POOL_2D", [x], (batch, 1, 1, channels), options)
        operands = [mean, *self._weights((classes, channels))]
        return self._node("FULLY_CONNECTED", operands, (batch, classes), {"activation": "NONE"})

    def _slide(
        self, op: str, operands: list[Tensor], channels: int, stride: int, options: dict
    ) -> Tensor:
        batch, *size, _ = operands[0].shape
        shape = (batch, *(-(-n // stride) for n in size), channels)
        return self._node(
            op, operands, shape, options | {"stride": (stride,) * 2, "padding": "SAME"}
        )

    def _weights(self, shape: tuple[int, ...]) -> list[Tensor]:
        """With a bias, and a scale that keeps the results about as large as the inputs."""
        values = self._random.normal(0, _WEIGHT_SPREAD, shape).round().clip(-127, 127)
        scale = float(np.float32(1 / _WEIGHT_SPREAD / math.sqrt(math.prod(shape[1:]))))
        bias = self._random.integers(-1000, 1000, shape[:1], np.int32)
        return [
            self._tensor(shape, Quantization((scale,), (0,)), values.astype(np.int8)),
            self._tensor(shape[:1], Quantization((scale * _STEP.scales[0],), (0,)), bias),
        ]

    def _node(
        self, op: str, operands: list[Tensor], shape: tuple[int, ...], options: dict
    ) -> Tensor:
        result = self._tensor(shape)
        self._nodes.append(Node(op, tuple(t.name for t in operands), (result.name,), options))
        return result

    def _tensor(
        self, shape: tuple[int, ...], step: Quantization = _STEP, data: np.ndarray | None = None
    ) -> Tensor:
        name, dtype = f"t{len(self._tensors)}", "int8" if data is None else data.dtype.name
        return self._tensors.setdefault(name, Tensor(name, shape, dtype, step, data))


def resnet50() -> bytes:
    net = Builder((1, 224, 224, 3))
    x = net.max_pool(net.conv(net.input, 64, 7, 2))
    for stage, (narrow, blocks) in enumerate(_STAGES):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            shortcut = x if block else net.conv(x, 4 * narrow, 1, stride, relu=False)
            y = net.conv(net.conv(x, narrow, 1), narrow, 3, stride)
            x = net.add(net.conv(y, 4 * narrow, 1, relu=False), shortcut)
    return net.file(net.classify(x, 1000))
