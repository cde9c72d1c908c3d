"""Works out operators on constants that the IR cannot express, with the `onnx` evaluator."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tpugen.compiler.frontends.onnx.casts import castable
from tpugen.compiler.frontends.onnx.node import Operator, type_of
from tpugen.compiler.graph.ir import Array, Foreign, check_size

_UNFOLDED = (
    *("Loop", "Scan", "If", "SequenceMap"),  # they could run for ever
    *("Bernoulli", "Multinomial", "Dropout"),  # random, like those that have it in their names
    *("MaxPool", "AveragePool", "LpPool", "BatchNormalization"),  # not as in ONNX Runtime
)
# Their shapes are not inferred, but their operands bound them.
_BOUNDED = ("Constant", "NonZero", "Unique", "Compress", "MeanVarianceNormalization")


def folds(op: str) -> bool:
    return onnx.defs.has(op) and op not in _UNFOLDED and "Random" not in op


def evaluated(operator: Operator) -> dict[str, Array]:
    """Returns the results of an operator on constants, by name."""
    node = operator.node
    expected = [] if operator.kind in _BOUNDED else operator.results
    for result in expected:
        check_size(result.name, (math.prod(result.shape) or 1,))
    operator = _RESTATED.get(operator.kind, lambda same: same)(operator)
    given, names = {t.name: t for t in operator.given}, list(filter(None, node.outputs))
    # On a node by itself, the evaluator would take the latest opset.
    inputs = [helper.make_value_info(name, type_of(tensor)) for name, tensor in given.items()]
    outputs = list(map(helper.make_empty_tensor_value_info, names))
    graph = helper.make_graph([operator.proto()], "constant", inputs, outputs)
    try:
        with np.errstate(all="ignore"):
            evaluator = ReferenceEvaluator(graph, opsets={"": operator.opset})
            found = evaluator.run(None, {name: tensor.data for name, tensor in given.items()})
    except Exception:  # the evaluator's errors share no base class
        raise node.refusal("its value cannot be worked out from these constants") from None
    results = dict(zip(names, map(np.asarray, found), strict=True))
    return results | {t.name: results[t.name].astype(t.dtype).reshape(t.shape) for t in expected}


def _hardmax(operator: Operator) -> Operator:
    """Restates an old Hardmax as one on the rows of a matrix.

    Before opset 13, Hardmax works on all the axes from `axis` on, as one.
    """
    if operator.opset >= 13:
        return operator
    source, axis = operator.operand(0), operator.get("axis", 1)
    halves = source.shape[:axis], source.shape[axis:]
    rows = operator.builder.reshaped(source, map(math.prod, halves))
    return dataclasses.replace(operator, operands=[rows], attributes={"axis": 1})


def _one_hot(operator: Operator) -> Operator:
    indices = operator.cast(operator.operand(0), "int64")
    return dataclasses.replace(operator, operands=[indices, *operator.operands[1:]])


def _scatter(operator: Operator) -> Operator:
    node = dataclasses.replace(operator.node, op=Foreign("ScatterElements"))
    return dataclasses.replace(operator, node=node, opset=11)


# The evaluator gets these wrong, or lacks them, unless they are checked or put another way.
_RESTATED: dict[str, Callable[[Operator], Operator]] = {
    **dict.fromkeys(("Cast", "CastLike"), castable),
    "Hardmax": _hardmax,
    "OneHot": _one_hot,
    "Scatter": _scatter,
}
