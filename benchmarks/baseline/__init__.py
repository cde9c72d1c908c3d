"""An int8 model as plain C loops, run on the RISC-V system's CPU alone."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Graph, Node, Tensor
from tpugen.compiler.graph.quantization import clamp_range, fixed_point, scale_and_zero
from tpugen.firmware.support import RUNTIME
from tpugen_cosim.soc.machine import Machine, firmware, system_folder

_INPUT, _OUTPUT, _RUN = range(3)


def run_on_cpu(graph: Graph, x: Array) -> tuple[Array, int]:
    """Its output, and the cycles that it took. All of it lies in on-chip RAM."""
    shared = [path for path in RUNTIME if path.stem in ("tpu_arithmetic", "tpu_softmax")]
    sources = {
        path.name: path.read_bytes() for path in (*shared, Path(__file__).with_name("layers.h"))
    }
    sources["model.c"] = "\n".join(_program(graph)).encode()
    system, result = system_folder(None, "sram"), graph.tensors[graph.outputs[0]]
    with contextlib.closing(Machine(system, firmware(system, sources))) as machine:
        machine.write(machine.call(_INPUT), x.tobytes())
        cycles = machine.call(_RUN)
        output = machine.read(machine.call(_OUTPUT), result.nbytes)
    return np.frombuffer(output, np.int8).reshape(result.shape), cycles


def _program(graph: Graph) -> Iterator[str]:
    yield '#include "board.h"\n#include "layers.h"'
    names, calls = {}, []
    for name in (*graph.inputs, *(node.outputs[0] for node in graph.nodes)):
        names[name] = f"t{len(names)}"
        words = graph.tensors[name].nbytes // 4 + 1  # the harness writes whole ones
        yield f"static int8_t {names[name]}[{4 * words}] __attribute__((aligned(4), unused));"
    for node in graph.nodes:
        if isinstance(node.op, ops.Reshape):
            names[node.outputs[0]] = names[node.inputs[0]]
        else:
            *constants, call = _layer(graph, node, names)
            calls.append(call)
            yield from constants
    yield "uint32_t serve(uint32_t command, uint32_t first, uint32_t second) {"
    yield "(void)first, (void)second;"
    yield f"if (command == {_INPUT}) return (uint32_t){names[graph.inputs[0]]};"
    yield f"if (command == {_OUTPUT}) return (uint32_t){names[graph.outputs[0]]};"
    yield from ["const uint32_t called = now();", *calls, "return now() - called;", "}"]


def _layer(graph: Graph, node: Node, names: dict[str, str]) -> Iterator[str]:
    """The constants that it needs, and then its call."""
    op, (x, *others), y = node.op, graph.operands(node), graph.result(node)
    source, target = names[x.name], names[y.name]
    (scale, zero), (out_scale, _) = scale_and_zero(node, x), scale_and_zero(node, y)
    if isinstance(op, ops.Softmax):
        rows = (f"(uint8_t *){name}" for name in (source, target))
        yield _call("tpu_softmax_bytes", *rows, x.nbytes, 1, scale * op.beta, 0)
        return
    limits = f"(bounds){_braced(clamp_range(node, y, op.activation))}"
    if isinstance(op, ops.Add):
        other_scale, other_zero = scale_and_zero(node, others[0])
        common = 2 * max(scale, other_scale)
        yield _rescales(
            target, (scale / common, other_scale / common, common / (1 << 20) / out_scale)
        )
        terms = (source, zero, names[others[0].name], other_zero)
        yield _call("add", *terms, target, _shape(node, y), f"{target}_by", limits)
        return
    tensors = f"{source}, {_shape(node, x)}, {target}, {_shape(node, y)}"
    if isinstance(op, ops.AveragePool):
        yield _call("average", tensors, _window(op, x, y, op.window), limits)
        return
    weights, biases = others
    scales = np.broadcast_to(weights.quantization.scales, biases.shape)
    yield f"static const int8_t {target}_weights[] = {_braced(weights.data.ravel())};"
    yield f"static const int32_t {target}_biases[] = {_braced(biases.data)};"
    yield _rescales(target, scale * scales / out_scale)
    is_dense = isinstance(op, ops.FullyConnected)
    window = "(window){1, 1, 1, 1, 0, 0}" if is_dense else _window(op, x, y, weights.shape[1:3])
    function = "depthwise" if isinstance(op, ops.DepthwiseConvolution) else "convolve"
    filters = _braced(f"{target}_{part}" for part in ("weights", "biases", "by"))
    yield _call(function, tensors, window, f"(filters){filters}", limits)


def _call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(str, arguments))});"


def _braced(values: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def _rescales(target: str, ratios: Iterable[float]) -> str:
    pairs = (_braced(fixed_point(ratio)) for ratio in ratios)
    return f"static const tpu_fixed {target}_by[] = {_braced(pairs)};"


def _shape(node: Node, tensor: Tensor) -> str:
    return f"(shape){_braced([*(1, 1, *tensor.shape)[-3:], scale_and_zero(node, tensor)[1]])}"


def _window(op: ops.Pool | ops.Convolution, x: Tensor, y: Tensor, taps: tuple[int, ...]) -> str:
    """Padding is SAME or VALID, so half of what the windows lack lies before the image."""
    axes = zip(x.shape[1:3], y.shape[1:3], taps, op.stride, strict=True)
    before = (
        max((outputs - 1) * step + size - inputs, 0) // 2 for inputs, outputs, size, step in axes
    )
    return f"(window){_braced([*taps, *op.stride, *before])}"
