"""Runs a float graph on samples: for each tensor's range, and for what quantisation then loses."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tpugen.compiler.graph import Array, Graph, Quantization, Tensor
from tpugen.compiler.kernels import evaluate
from tpugen.compiler.quantization import to_real
from tpugen.spec.errors import InputError
from tpugen.spec.progress import counted

Sample = Mapping[str, Array]
_REPORTED_SAMPLES = 8


def covering(low: float, high: float) -> Quantization:
    """The int8 scale for a range. Zero is always in it, and exact, for the padding's sake."""
    low, high = min(low, 0), max(high, 0)
    scale = float(np.float32(max((high - low) / 255, 1e-20) if high > low else 1))
    return Quantization((scale,), (round(-low / scale) - 128,))


def calibrate(graph: Graph, samples: Sequence[Sample]) -> dict[str, Quantization]:
    """For each float tensor that stays finite, the scale that covers all its values."""
    ranges: dict[str, tuple[float, float]] = {}
    for sample in counted(samples, "Calibrating"):
        if bad := [name for name, values in sample.items() if not np.isfinite(values).all()]:
            raise InputError(f"the calibration samples of {bad[0]!r} hold NaN or infinity")
        for tensor, values in _values(graph, sample):
            if tensor.is_float:
                low, high = ranges.get(tensor.name, (0, 0))
                low, high = values.min(initial=low), values.max(initial=high)
                ranges[tensor.name] = float(low), float(high)
    return {name: covering(*ends) for name, ends in ranges.items() if np.isfinite(ends).all()}


def errors_against(
    real: Graph, quantized: Graph, twins: Mapping[str, str], samples: Sequence[Sample]
) -> dict[str, float]:
    """The RMS error of each float tensor's twin, over the RMS of the tensor."""
    sums: dict[str, Array] = {}
    chosen = samples[:: -(-len(samples) // _REPORTED_SAMPLES)]
    for sample in counted(chosen, "Measuring the error"):
        exact = {twins.get(tensor.name): (tensor.name, x) for tensor, x in _values(real, sample)}
        for tensor, values in _values(quantized, sample):
            if tensor.name in exact:
                name, x = exact[tensor.name]
                squares = [np.square(v, dtype=float).sum() for v in (_error(tensor, values, x), x)]
                sums[name] = sums.get(name, np.zeros(2)) + squares
    return {name: float(np.sqrt(noise / (signal or 1))) for name, (noise, signal) in sums.items()}


def _error(twin: Tensor, values: Array, exact: Array) -> Array:
    """A twin's range leaves out only what its reader, a maximum or a slice, would discard."""
    limits = np.iinfo(twin.dtype)
    low, high = (to_real(twin, np.full_like(values, end)) for end in (limits.min, limits.max))
    return to_real(twin, values) - np.clip(exact, low, high)


def _values(graph: Graph, sample: Sample) -> Iterator[tuple[Tensor, Array]]:
    """Each tensor in turn. None is kept beyond its last reader."""
    values, readers = dict(sample), graph.readers()
    yield from ((graph.tensors[name], sample[name]) for name in graph.inputs)
    for node in graph.nodes:
        values[node.outputs[0]] = evaluate(graph, node, values)
        yield graph.result(node), values[node.outputs[0]]
        for name in node.inputs:
            if readers[name][-1] is node:
                values.pop(name, None)
