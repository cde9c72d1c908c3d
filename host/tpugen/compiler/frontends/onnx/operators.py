"""Says what each of ONNX's operators becomes in the IR, except for the quantised ones."""

import math
from collections.abc import Callable, Sequence

from tpugen.compiler.frontends.onnx import casts, layers, layout
from tpugen.compiler.frontends.onnx.node import UNIT, Operator, Rule
from tpugen.compiler.frontends.onnx.recurrent import recurrent
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Quantization, Tensor
from tpugen.compiler.graph.quantization import has_one_scale


def _plain(kind: Callable[..., ops.Pointwise], **defaults: float) -> Rule:
    return lambda o: o.emit(kind(**{name: o.get(name, n) for name, n in defaults.items()}), o.given)


def _chain(op: ops.Pointwise) -> Rule:
    """Returns a rule that combines any number of operands by a binary operator."""

    def rule(operator: Operator) -> None:
        total, *others = operator.given
        for other in others[:-1]:
            total = operator.apply(op, total, other)
        operator.emit(op if others else ops.Reshape(), [total, *others[-1:]])

    return rule


def _clip(operator: Operator) -> None:
    """Translates Clip and Relu."""
    bounds = operator.operands[1:]
    total, is_relu = operator.operand(0), operator.kind == "Relu"
    if total.is_float and all(bound.data is not None for bound in bounds if bound):
        low = operator.get("min", -math.inf, or_operand=1)
        high = operator.get("max", math.inf, or_operand=2)
        return operator.emit(ops.Clip(activation=(0 if is_relu else low, high)))
    limits: Sequence[Tensor | float | None] = [0] if is_relu else bounds
    for op, limit in zip((ops.Maximum(), ops.Minimum()), limits, strict=False):
        if limit is not None:
            total = operator.apply(op, total, limit)
    operator.emit(ops.Reshape(), [total])


def _power(operator: Operator) -> None:
    """Translates Pow, whose operands may differ in type.

    An integer's power is left to the host, in 64 bits.
    """
    base, exponent = operator.given
    if base.is_float:
        return operator.emit(ops.Pow(), [base, operator.cast(exponent, "float32")])
    exponent = exponent if exponent.is_float else operator.cast(exponent, "int64")
    operator.emit(ops.Cast(), [operator.apply(ops.Pow(), operator.cast(base, "int64"), exponent)])


def _reduce(kind: type[ops.Reduce]) -> Rule:
    def rule(operator: Operator) -> None:
        every = range(len(operator.operand(0).shape))
        axes = every[2:] if "Global" in operator.kind else operator.get("axes", or_operand=1)
        if not axes and operator.get("noop_with_empty_axes"):
            return operator.emit(ops.Reshape())
        source, axes = operator.operand(0), tuple(sorted({every[axis] for axis in axes or every}))
        if kind is not ops.Mean or source.is_float:
            return operator.emit(kind(axes))
        wide = operator.cast(source, "int64")
        total = operator.builder.apply(ops.Sum(axes), wide, shape=operator.result.shape)
        operator.emit(ops.Cast(), [operator.apply(ops.Div(), total, source.size // total.size)])

    return rule


def _search(kind: type[ops.Search]) -> Rule:
    return lambda o: o.emit(kind(o.get("axis", 0), bool(o.get("select_last_index"))))


def _comparison(op: ops.Pointwise, *, swapped: bool = False) -> Rule:
    def rule(operator: Operator) -> None:
        operator.set_result(op.shape(*operator.given), "bool")
        operator.emit(op, operator.given[:: -1 if swapped else 1])

    return rule


def _of_floats(rule: Rule) -> Rule:
    def checked(operator: Operator) -> None:
        if not (first := operator.operand(0)).is_float:
            raise operator.node.refusal(f"{first.name!r} is {first.dtype}, and must be a float")
        rule(operator)

    return checked


def _scaling(rule: Rule, way: Callable[[Tensor], Quantization | None]) -> Rule:
    """Returns a rule that gives each operand the scale that `way` chooses, and then runs `rule`.

    In ONNX an integer is just an integer, whatever scale another operator gives it in the IR.
    """

    def scaled(operator: Operator) -> None:
        operator.operands = [t and operator.scaled(t, way(t)) for t in operator.operands]
        rule(operator)

    return scaled


def _own_scale(tensor: Tensor) -> Quantization | None:
    return tensor.quantization if has_one_scale(tensor) else None


def _any_scale(tensor: Tensor) -> Quantization | None:
    return _own_scale(tensor) or (UNIT if tensor.is_bytes else None)


_ARITHMETIC: dict[str, Rule] = {name: _plain(kind) for name, kind in ops.IN_ONNX.items()} | {
    "Pow": _power,
    "Sum": _chain(ops.Add()),
    "Max": _chain(ops.Maximum()),
    "Min": _chain(ops.Minimum()),
    **dict.fromkeys(("Clip", "Relu"), _clip),
    "HardSigmoid": _plain(ops.HardSigmoid, alpha=0.2, beta=0.5),
    "LeakyRelu": _plain(ops.LeakyRelu, alpha=0.01),
    "Elu": _plain(ops.Elu, alpha=1.0),
    "Gelu": lambda o: o.emit(ops.Gelu(o.get("approximate") == "tanh")),
    "Conv": layers.convolution,
    "ConvTranspose": layers.transposed_convolution,
    "MatMul": _of_floats(layers.matmul),
    **dict.fromkeys(("LSTM", "GRU"), recurrent),
    "Gemm": _of_floats(layers.gemm),
    "AveragePool": layers.pool,
    "BatchNormalization": layers.batch_normalization,
    "LayerNormalization": layers.layer_normalization,
    **dict.fromkeys(("Softmax", "LogSoftmax"), layers.softmax),
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), _reduce(ops.Mean)),
    "ReduceSum": _reduce(ops.Sum),
    "ReduceMin": _reduce(ops.ReduceMin),
    "ArgMax": _search(ops.ArgMax),
    "ArgMin": _search(ops.ArgMin),
    "Equal": _comparison(ops.Equal()),
    "Less": _comparison(ops.Less()),
    "LessOrEqual": _comparison(ops.LessEqual()),
    "Greater": _comparison(ops.Less(), swapped=True),
    "GreaterOrEqual": _comparison(ops.LessEqual(), swapped=True),
    **dict.fromkeys(("Cast", "CastLike"), casts.cast),
}
_MAXIMA: dict[str, Rule] = {  # the MXU finds these of bytes that have a scale
    "MaxPool": layers.pool,
    **dict.fromkeys(("ReduceMax", "GlobalMaxPool"), _reduce(ops.ReduceMax)),
}
RULES: dict[str, Rule] = {
    **{name: _scaling(rule, lambda tensor: None) for name, rule in _ARITHMETIC.items()},
    **{name: _scaling(rule, _any_scale) for name, rule in _MAXIMA.items()},
    **{name: _scaling(rule, _own_scale) for name, rule in layout.RULES.items()},
}
