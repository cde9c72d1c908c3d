"""Tries a device step by step, with no model, so that a failure points at one part."""

from collections.abc import Callable, Iterator

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Array, Graph, Operator, Quantization, Tensor
from tpugen.program import compile_graph
from tpugen.runtime.board_device import BoardDevice
from tpugen.runtime.tpu import Tpu
from tpugen.runtime.tpu import open as open_tpu
from tpugen.spec import link
from tpugen.spec.errors import CheckError, DeviceError

_BLOCK_BYTES = 4096  # which spans a row of every bank of the SDRAM
_SAMPLES = 3


def self_test(tpu: Tpu) -> Iterator[tuple[str, bool, str]]:
    """Yields each step's name, whether it passed and what it found, until a step fails."""
    steps: dict[str, Callable[[Tpu], str]] = {"array": _multiply, "network": _infer}
    if isinstance(tpu.device, BoardDevice):
        steps = {"link": _describe, "RAM": _write_and_read} | steps
    for name, step in steps.items():
        try:
            yield name, True, step(tpu)
        except (CheckError, DeviceError) as error:
            yield name, False, str(error)
            return


def _describe(tpu: Tpu) -> str:
    assert isinstance(tpu.device, BoardDevice)
    return f"found {tpu.config}, built for {tpu.device.shell['clock_hz'] / 1e6:g} MHz"


def _write_and_read(tpu: Tpu) -> str:
    """Tests the board's RAM by writing to it and reading it back.

    A block of bytes tries the data lines. One word for each address line shows any that is stuck.
    """
    assert isinstance(tpu.device, BoardDevice)
    tpu.reset()
    line, size = tpu.device.link, tpu.device.shell["ram_bytes"]
    dice, word = np.random.default_rng(0), link.RAM_WORD_BYTES
    singles = {*(1 << bit for bit in range((size - 1).bit_length())), size - word}
    written = {0: dice.bytes(_BLOCK_BYTES)}
    written |= {address: dice.bytes(word) for address in sorted(singles) if address >= _BLOCK_BYTES}
    for address, data in written.items():
        line.write(address, data)
    for address, data in written.items():
        for place, (got, wanted) in enumerate(
            zip(line.read(address, len(data)), data, strict=True)
        ):
            if got != wanted:
                raise CheckError(f"byte {address + place:#x} reads {got:#04x}, not {wanted:#04x}")
    return f"each data and address line of its {size:,} bytes works"


def _multiply(tpu: Tpu) -> str:
    dice, config = np.random.default_rng(0), tpu.config
    inner, cols = 2 * config.rows + 1, 2 * config.cols + 1
    a, b = (dice.integers(-128, 128, shape, np.int8) for shape in ((16, inner), (inner, cols)))
    _require_equal(tpu.matmul(a, b), a.astype(np.int32) @ b, "numpy's")
    return f"a product of 16×{inner} and {inner}×{cols} equals numpy's"


def _infer(tpu: Tpu) -> str:
    program = compile_graph(graph := small_network(), tpu.config)
    shape = (_SAMPLES, *graph.tensors[graph.inputs[0]].shape[1:])
    x = np.random.default_rng(0).integers(-128, 128, shape, np.int8)
    with open_tpu("golden", tpu.config) as golden:
        expected = golden.run(program, x).outputs
    _require_equal(tpu.run(program, x).outputs, expected, "the golden model's")
    return f"{_SAMPLES} inferences in a row equal the golden model's"


def _require_equal(got: Array, wanted: Array, whose: str) -> None:
    if len(wrong := np.argwhere(got != wanted)):
        raise CheckError(
            f"{len(wrong)} of {got.size} results differ from {whose}, first at {wrong[0].tolist()}"
        )


def small_network() -> Graph:
    """Builds an int8 network for tests.

    It has a convolution, a depthwise convolution, a residual sum, a pool and a dense layer.
    """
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
