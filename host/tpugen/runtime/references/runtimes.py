"""Compares a program's layers with the model's own runtime, which reads the file for itself."""

import importlib.util
import itertools
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tflite

from tpugen.compiler.frontends import is_tflite
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Foreign, Graph, Node
from tpugen.compiler.graph.meanings import evaluate
from tpugen.compiler.graph.quantization import to_real
from tpugen.compiler.graph.rewrites.affine import fold_affine
from tpugen.compiler.graph.rewrites.wide import is_wide
from tpugen.program import Model, Program
from tpugen.runtime.references import interpreters
from tpugen.runtime.references.interpreters import LITERT, ONNX_RUNTIME, TFLITE_MICRO, Tensors
from tpugen.runtime.references.tolerance import (
    FLOAT_SHARE,
    Values,
    bf16_bound,
    difference,
    float_tolerance,
    undefined_in_tflite,
)
from tpugen.runtime.tpu import Reference
from tpugen.spec.errors import CheckError
from tpugen.spec.signals import stoppable

_HYBRID_SHARE = 0.1  # LiteRT quantises the floats that it multiplies by int8 weights


class _Unusable(Exception):
    """Carries the reason why a runtime cannot be the reference."""


def against_runtimes(
    program: Program, runs: Sequence[Values], state: Values
) -> Iterator[Reference]:
    """Compares `runs` with the first runtime that can run the model, and yields each one tried.

    `runs` has the device's layers for each sample, starting from that `state`.
    """
    if program.model is None:
        reason = "against the model's runtime, as a program file does not hold its model"
        yield Reference("model's runtime", False, reason)
        return
    if not all(np.array_equal(state[name], x) for name, x in program.graph.first_state.items()):
        reason = "against the model's runtime, which starts from the first state; reset the state"
        yield Reference("model's runtime", False, reason)
        return
    for runtime in _runtimes(program.model):
        try:
            _require_usable(runtime, program.model)
            yield Reference(runtime, True, _compare(runtime, program, program.model, runs))
            return
        except _Unusable as unusable:
            yield Reference(runtime, False, f"against {runtime}, as {unusable.args[0]}")


def _runtimes(model: Model) -> tuple[str, ...]:
    if not is_tflite(model.content):
        return (ONNX_RUNTIME,)
    return (TFLITE_MICRO, LITERT) if _has_int8(model) or _has_int16(model) else (LITERT,)


def _has_int8(model: Model) -> bool:
    return any(t.dtype == "int8" and t.data is None for t in model.graph.tensors.values())


def _has_int16(model: Model) -> bool:
    return is_wide(*model.graph.tensors.values())


def _require_usable(runtime: str, model: Model) -> None:
    if importlib.util.find_spec(interpreters.PACKAGES[runtime]) is None:
        raise _Unusable('it is not installed; in a clone, run `pip install ".[check]"`')
    operators = () if runtime == ONNX_RUNTIME else interpreters.tflite_operators(model.content)
    if runtime == LITERT and tflite.BuiltinOperator.RELU6 in operators and _has_int8(model):
        raise _Unusable("its int8 RELU6 rescales, and TFLite Micro's does not")
    if runtime != TFLITE_MICRO:
        return
    if tflite.BuiltinOperator.SPACE_TO_BATCH_ND in operators:
        raise _Unusable("its SPACE_TO_BATCH_ND pads with 0, and not with the zero point")
    if {tflite.BuiltinOperator.WHILE, tflite.BuiltinOperator.SLICE} <= set(operators):
        raise _Unusable("its SLICE cannot change size from one turn of a loop to the next")
    for node in model.graph.nodes:
        if isinstance(node.op, ops.Detect) and (
            node.op.classes_per_box > 1 or not model.graph.operands(node)[0].is_float
        ):
            raise _Unusable("its detector takes only floats, and gives only one class a box")


def _compare(runtime: str, program: Program, model: Model, runs: Sequence[Values]) -> str:
    """Compares the runs with a runtime, and says in words what it found, or raises `CheckError`."""
    graph = program.graph
    layers = _completed(graph, runs)
    in_bf16 = any(
        isinstance(node.op, ops.Product) and graph.result(node).is_real for node in graph.nodes
    )
    if not (program.quantization_error or in_bf16):
        comparison = _Comparison(runtime, model, graph, layers)
        if comparison.require_agreement():
            return f"{comparison.extent} equal {runtime}'s"
        return f"{comparison.extent} are within rounding of {runtime}'s"
    # Rounding to int8 or bf16 would hide a small misreading, so the two are checked apart.
    reading = fold_affine(model.graph) if program.quantization_error else graph
    inputs = ({name: run[name] for name in graph.given} for run in runs)
    comparison = _Comparison(runtime, model, reading, _completed(reading, inputs))
    comparison.require_agreement()
    for values in layers:
        _require_rounding_alone(graph, values)
    return (
        f"{comparison.extent} agree with {runtime}'s in float, and the outputs' RMS error in "
        f"{'bf16' if in_bf16 else 'int8'} is {_loss(graph, layers, comparison.theirs):.2%}"
    )


def _completed(graph: Graph, runs: Iterable[Values]) -> list[Tensors]:
    """Returns the runs with each missing tensor worked out on the host.

    Any state is carried from one run to the next.
    """
    constants = {n: t.data for n in graph.outputs if (t := graph.tensors[n]).data is not None}
    completed, state = [], dict(graph.first_state)
    for values in runs:
        known = constants | state | dict(values)
        for node in graph.nodes:
            if node.outputs[0] not in known:
                known[node.outputs[0]] = evaluate(graph, node, known)
        completed.append(known)
        state = {old: known[new] for old, new in graph.state.items()}
    return completed


def _require_rounding_alone(graph: Graph, values: Values) -> None:
    for node in graph.nodes:
        result, expected = graph.result(node), evaluate(graph, node, values)
        tolerance: Array | float = result.is_bytes
        if result.is_real:
            tolerance = float_tolerance(node, values, expected, FLOAT_SHARE)
            if isinstance(node.op, ops.Product):
                tolerance = tolerance + bf16_bound(graph, node, values)
        if found := difference(values[result.name], expected, tolerance):
            raise CheckError(f"{node} is the first layer that is beyond its rounding: {found}")


def _loss(graph: Graph, ours: Sequence[Values], theirs: Sequence[Values]) -> float:
    """Returns the relative RMS error of the worst output."""
    errors = [0.0]
    for name in filter(theirs[0].__contains__, graph.outputs):
        found, exact = (
            np.array([to_real(graph.tensors[name], values[name]) for values in side], float)
            for side in (ours, theirs)
        )
        finite = np.isfinite(found) & np.isfinite(exact)
        noise, signal = np.linalg.norm(found[finite] - exact[finite]), np.linalg.norm(exact[finite])
        errors.append(float(noise / (signal or 1)))
    return max(errors)


class _Comparison:
    """Compares our tensors with a runtime's. It pairs layers by name, and outputs by order."""

    def __init__(self, runtime: str, model: Model, graph: Graph, ours: Sequence[Values]) -> None:
        self._runtime, self._graph, self._ours = runtime, graph, ours
        self._content, self._share = model.content, FLOAT_SHARE
        if runtime == ONNX_RUNTIME:
            from tpugen.compiler.frontends.onnx.external import whole_model  # slow to load

            self._content = whole_model(model.content, str(model.path)).SerializeToString()
        elif any(_is_hybrid(model.graph, node) for node in model.graph.nodes):
            self._share = _HYBRID_SHARE
        made = [graph.result(node) for node in graph.nodes]
        # A runtime cannot hand over a type that numpy itself lacks.
        self._wanted = [tensor.name for tensor in made if np.dtype(tensor.dtype).isbuiltin == 1]
        outputs, answers = self._ask([{}] * len(ours))
        results = [name for name in graph.outputs if name not in graph.state.values()]
        if len(outputs) != len(results):
            raise CheckError(f"{runtime} finds {len(outputs)} outputs, not {len(results)}")
        pairs = {name: name for name in self._wanted}
        pairs |= dict(zip(results, outputs, strict=True))
        self._pairs = {own: other for own, other in pairs.items() if other in answers[0]}
        if not self._pairs:
            raise _Unusable("the model has no operator for it to run")
        self.theirs = self._renamed(answers)

    @property
    def extent(self) -> str:
        return f"{len(self._pairs):,} layers" if len(self._pairs) > 1 else "the outputs"

    def require_agreement(self) -> bool:
        """Raises `CheckError` if any layer is beyond its tolerance.

        It returns whether every value is exactly equal.
        """
        for name in self._pairs:
            own, other = (side[0][name].shape for side in (self._ours, self.theirs))
            if own != other and self._runtime == TFLITE_MICRO:
                raise _Unusable(f"it trusts the shape stored for {name!r}, which is a placeholder")
            if own != other:
                raise CheckError(
                    f"{name!r} has shape {list(own)}, and in {self._runtime} {list(other)}"
                )
        each = zip(self._ours, self.theirs, strict=True)
        if all(np.array_equal(own[name], other[name]) for own, other in each for name in other):
            return True
        if (found := self._first_difference(self.theirs)) and self._can_drift:
            # Give each layer the operands that ours had.
            made = {node.outputs[0] for node in self._graph.nodes}
            cuts = {own: other for own, other in self._pairs.items() if own in made}
            given = [
                {
                    other: values[own].astype(self.theirs[0][own].dtype)
                    for own, other in cuts.items()
                }
                for values in self._ours
            ]
            found = self._first_difference(self._renamed(self._ask(given)[1]))
        if found:
            raise CheckError(found)
        return False

    @property
    def _can_drift(self) -> bool:
        """Returns whether a difference that is allowed in one layer may have grown in the next."""
        graph = self._graph
        return self._runtime != TFLITE_MICRO or any(
            isinstance(node.op, ops.Div)
            or (not isinstance(node.op, ops.Dequantize) and graph.result(node).is_real)
            for node in graph.nodes
        )

    def _first_difference(self, theirs: Sequence[Values]) -> str | None:
        makers = {node.outputs[0]: node for node in self._graph.nodes}
        for name in self._pairs:
            node = makers.get(name) or Node(Foreign("output"), (), (name,))
            for number, (own, other) in enumerate(zip(self._ours, theirs, strict=True)):
                expected = other[name]
                if self._runtime != ONNX_RUNTIME:
                    undefined = undefined_in_tflite(self._graph, node, own)
                    expected = np.where(undefined, own[name], expected)
                if found := difference(own[name], expected, self._tolerance(node, own, expected)):
                    return (
                        f"{node} is the first layer that differs from {self._runtime}: "
                        f"in sample {number}, {found}"
                    )
        return None

    def _tolerance(self, node: Node, operands: Values, expected: Array) -> Array | float:
        if "float" in expected.dtype.name:
            return float_tolerance(node, operands, expected, self._share)
        result, sources = self._graph.result(node), self._graph.operands(node)
        if not result.is_bytes:
            return 0
        if self._runtime == ONNX_RUNTIME or (self._runtime, result.dtype) == (LITERT, "int8"):
            return 1  # they rescale in float
        return any(t.is_real and t.name not in self._graph.inputs for t in sources)

    def _renamed(self, answers: Sequence[Tensors]) -> list[Tensors]:
        renamed = [{own: each[other] for own, other in self._pairs.items()} for each in answers]
        for each, name in itertools.product(renamed, self._pairs):
            if each[name].size == self._graph.tensors[name].size == 1:  # LiteRT may drop its axes
                each[name] = each[name].reshape(self._graph.tensors[name].shape)
        return renamed

    @stoppable()
    def _ask(self, given: Sequence[Tensors]) -> tuple[list[str], list[Tensors]]:
        inputs = [[values[name] for name in self._graph.given] for values in self._ours]
        question = self._runtime, self._content, self._wanted, inputs, given
        command = [sys.executable, "-P", interpreters.__file__]
        done = subprocess.run(command, input=pickle.dumps(question), capture_output=True)
        if done.returncode:
            raise _Unusable(f"it cannot run this model{' layer by layer' * bool(given[0])}")
        return pickle.loads(done.stdout)


def _is_hybrid(graph: Graph, node: Node) -> bool:
    operands = graph.operands(node)
    return isinstance(node.op, ops.Product) and operands[0].is_float and operands[1].is_bytes
