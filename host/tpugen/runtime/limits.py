"""Refuses inputs that quantisation would turn into ordinary, wrong answers."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from tpugen.compiler.graph.batching import require_independent
from tpugen.compiler.graph.entrances import Entrance, entrances
from tpugen.compiler.graph.ir import Array, Graph, Node
from tpugen.compiler.graph.meanings import evaluate
from tpugen.compiler.graph.quantization import to_real
from tpugen.compiler.graph.rewrites.quantize import PRESERVING
from tpugen.compiler.graph.samples import Samples
from tpugen.program import Program
from tpugen.spec.errors import InputError

NEAR = 0.5  # a value is clipped if it is at most this share of the range's width beyond it
Values = Mapping[str, Array]


def require_admissible(program: Program, samples: Samples) -> None:
    """Refuses unfit samples, as far as that can be known before the device runs."""
    if samples.are_one_batch:
        require_independent(program.graph, samples.each)
    limits = InputLimits(program)
    for sample in samples.each:
        limits.admit(sample)


class InputLimits:
    """Checks values at each of the graph's entrances, where a user's inputs are quantised."""

    def __init__(self, program: Program) -> None:
        self._graph = graph = program.graph
        self._calibrated, self._readers = program.quantization_error.keys(), graph.readers()
        self._entrances = {entrance.node.outputs: entrance for entrance in entrances(graph)}

    def admit(self, sample: Values) -> None:
        faulty = self._not_finite(sample, self._graph.given)
        if faulty and self._calibrated:
            raise self._refusal_of_faulty(sample, faulty[0])
        early = (each for each in self._entrances.values() if not each.is_late)
        chosen = [each for each in early if faulty or each.node.inputs[0] in self._calibrated]
        known = dict(sample)
        needed = dataclasses.replace(self._graph, outputs=tuple(e.node.inputs[0] for e in chosen))
        for node in needed.pruned().nodes if chosen else ():
            known[node.outputs[0]] = evaluate(self._graph, node, known)
        for entrance in chosen:
            self._inspect(entrance, known)

    def admit_late(self, node: Node, known: Values) -> None:
        """Checks the operand of `node`, if it is a late entrance, before the host works it out.

        Such an operand may mix an input with the device's results, so it cannot be checked sooner.
        """
        if (entrance := self._entrances.get(node.outputs)) and entrance.is_late:
            self._inspect(entrance, known)

    def _inspect(self, entrance: Entrance, known: Values) -> None:
        name, twin = entrance.node.inputs[0], self._graph.result(entrance.node)
        origins = entrance.origins
        if (faulty := self._not_finite(known, origins)) and self._not_finite(known, [name]):
            raise self._refusal_of_faulty(known, faulty[0])
        if name not in self._calibrated:
            return
        ends = np.iinfo(twin.dtype)
        low, high = to_real(twin, np.array([ends.min, ends.max]))
        values, margin = self._selected(twin.name, known[name]), NEAR * (high - low)
        if not (low - margin <= values.min() and values.max() <= high + margin):
            given = " and ".join(f"the input {n!r} {_extent(known[n])}" for n in origins)
            made = "" if name in origins else f", so that {name!r} {_extent(values)}"
            raise InputError(
                f"{given}{made}, far beyond its calibrated range of {low:.3g} to {high:.3g}; "
                "prepare it as the calibration samples were, or calibrate on inputs like it"
            )

    def _selected(self, name: str, values: Array) -> Array:
        """Returns a tensor's real values after the slices and maxima that are its only readers."""
        while len(readers := self._readers[name]) == 1 and readers[0]:
            if not isinstance((node := readers[0]).op, PRESERVING):
                break
            real = {
                t.name: dataclasses.replace(t, dtype="float32", quantization=None, data=None)
                for t in (*self._graph.operands(node), self._graph.result(node))
            }
            zeros = {other: np.zeros(real[other].shape, np.float32) for other in node.inputs}
            values = evaluate(Graph(real, (), (), ()), node, zeros | {name: values})
            name = node.outputs[0]
        return values

    def _not_finite(self, known: Values, names: Iterable[str]) -> list[str]:
        reals = (name for name in names if self._graph.tensors[name].is_real)
        return [name for name in reals if not np.isfinite(known[name]).all()]

    def _refusal_of_faulty(self, known: Values, name: str) -> InputError:
        place = np.argwhere(~np.isfinite(known[name]))[0].tolist()
        value = "NaN" if np.isnan(known[name][tuple(place)]) else "infinity"
        return InputError(
            f"the input {name!r} holds {value} at {place}, and a quantised model has no such "
            "value; give it finite numbers"
        )


def _extent(values: Array) -> str:
    if np.isnan(values).any():
        return "holds NaN"
    return f"has values from {float(values.min()):.4g} to {float(values.max()):.4g}"
