"""Runs a float graph on samples, to find each tensor's range and what quantisation then loses."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Graph, Quantization, Tensor
from tpugen.compiler.graph.meanings import results_of, run
from tpugen.compiler.graph.quantization import from_real, to_real
from tpugen.spec.errors import InputError
from tpugen.spec.progress import counted

Sample = Mapping[str, Array]
_REPORTED_SAMPLES = 8
_FINEST_SCALE = 1e-20
_ADVICE = "calibrate on typical inputs, prepared as they are for the model"
# BLAS's threads gain little on a window's products, and on a busy machine spin for each other.
_on_one_core = threadpool_limits.wrap(limits=1, user_api="blas")


def covering(low: float, high: float) -> Quantization:
    """Returns the int8 scale and zero point that cover a range.

    Zero is always covered, and is exact, because padding needs it.
    """
    low, high = min(low, 0), max(high, 0)
    scale = float(np.float32(max((high - low) / 255, _FINEST_SCALE) if high > low else 1))
    return Quantization((scale,), (round(-low / scale) - 128,))


def as_steps(graph: Graph, samples: Sequence[Sample]) -> Sequence[Sample]:
    """Returns the samples, each with any state that the samples before it leave."""
    if not graph.state:
        return samples
    steps, state = [], dict(graph.first_state)
    for sample in samples:
        steps.append(step := {**sample, **state})
        made = dict(zip(graph.outputs, run(graph, [step[n] for n in graph.inputs]), strict=True))
        state = {old: made[new] for old, new in graph.state.items()}
    return steps


@_on_one_core
def calibrate(graph: Graph, samples: Sequence[Sample]) -> dict[str, Quantization]:
    """Returns, for each float tensor that stays finite, the scale that covers all its values."""
    _require_variety(graph, samples)
    ranges: dict[str, tuple[float, float]] = {}
    for sample in counted(samples, "Calibrating"):
        for tensor, values in _values(graph, sample):
            if tensor.is_float:
                low, high = ranges.get(tensor.name, (0, 0))
                low, high = values.min(initial=low), values.max(initial=high)
                ranges[tensor.name] = float(low), float(high)
    sources = [node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Product)]
    if sources and ranges.get(sources[0]) == (0, 0):
        raise InputError(
            f"the calibration samples leave {sources[0]!r} all zeros, which gives it no range; "
            f"{_ADVICE}"
        )
    return {name: covering(*ends) for name, ends in ranges.items() if np.isfinite(ends).all()}


def _require_variety(graph: Graph, samples: Sequence[Sample]) -> None:
    """Refuses samples that give no range to calibrate by.

    One input among several may be constant, as a mask often is.
    """
    constant = {}
    for name in graph.given:
        these = f"the calibration samples of {name!r}"
        if not all(np.isfinite(sample[name]).all() for sample in samples):
            raise InputError(f"{these} hold NaN or infinity")
        low = min(float(sample[name].min()) for sample in samples)
        high = max(float(sample[name].max()) for sample in samples)
        if graph.tensors[name].is_float and (peak := max(-low, high)) < _FINEST_SCALE:
            found = f"all within {peak:g} of zero" if peak else "all zeros"
            raise InputError(f"{these} are {found}, which gives no range; {_ADVICE}")
        if low == high:
            constant[these] = f"all {low:g}" if low else "all zeros"
    if len(constant) == len(graph.given):
        these, found = constant.popitem()
        raise InputError(f"{these} are {found}, which gives no range; {_ADVICE}")


def _require_resolved(name: str, twin: Tensor, samples: Sequence[Sample]) -> None:
    """Refuses an input's samples if most of them round to zero once they are quantised.

    An outlier, such as a mark for missing data, can make one step larger than all the other values.
    """
    given = [sample[name] for sample in samples if sample[name].any()]
    lost = sum(not to_real(twin, from_real(twin, x)).any() for x in given)
    if lost and 4 * lost >= 3 * len(given):
        raise InputError(
            f"the calibration samples of {name!r} reach {max(np.abs(x).max() for x in given):g}, "
            f"beside which {lost:,} of the {len(samples):,} round to zero; leave out the outliers"
        )


@_on_one_core
def errors_against(
    real: Graph, quantized: Graph, twins: Mapping[str, str], samples: Sequence[Sample]
) -> dict[str, float]:
    """Returns the RMS error of each float tensor's quantised twin, over the tensor's own RMS."""
    for name in real.given:
        if twins.get(name) in quantized.tensors:
            _require_resolved(name, quantized.tensors[twins[name]], samples)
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
    """Returns the error of a quantised twin, against the exact values clipped to its range.

    A twin's range leaves out only what its reader, a maximum or a slice, would discard.
    """
    limits = np.iinfo(twin.dtype)
    low, high = (to_real(twin, np.full_like(values, end)) for end in (limits.min, limits.max))
    return to_real(twin, values) - np.clip(exact, low, high)


def _values(graph: Graph, sample: Sample) -> Iterator[tuple[Tensor, Array]]:
    """Yields each tensor in turn with its values, and keeps none beyond its last reader."""
    values, readers = dict(sample), graph.readers()
    yield from ((graph.tensors[name], sample[name]) for name in graph.inputs)
    for node in graph.nodes:
        values |= results_of(graph, node, values)
        yield from ((tensor, values[tensor.name]) for tensor in graph.results(node))
        for name in node.inputs:
            if readers[name][-1] is node:
                values.pop(name, None)
