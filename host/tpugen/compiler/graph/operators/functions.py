"""Holds the table of pointwise functions. docs/training.md has their measured errors.

If a model format has a function, but the entry here gives no name for that format, then the
format's front end has a rule of its own for it.
"""

import math
import operator

import numpy as np

from tpugen.compiler.expressions import clip, exponentials, gaussians, powers, series, sines, values
from tpugen.compiler.expressions import integers as ints
from tpugen.compiler.expressions.values import select
from tpugen.compiler.graph.ir import Array
from tpugen.compiler.graph.operators.conversions import Unscaled
from tpugen.compiler.graph.operators.pointwise import Binary, Comparison, Forms, Pointwise, Unary

unary, binary, comparison = Unary.entry, Binary.entry, Comparison.entry
_erf, _erfc = (np.vectorize(function, otypes=[np.float32]) for function in (math.erf, math.erfc))


def _are_whole(*arrays: Array) -> bool:
    return all(x.dtype.kind in "iu" for x in arrays)


def _divide(x: Array, y: Array) -> Array:
    """Divides x by y. Integer quotients are truncated, and are all ones if y is zero."""
    if not _are_whole(x, y):
        return x / y
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _power(x: Array, y: Array) -> Array:
    """Raises x to the power y.

    Whole powers of integers are exact, and wrap. A negative power takes every integer but 1 and −1
    to zero.
    """
    if not _are_whole(x, y):
        return x**y
    return np.where(y < 0, (np.abs(x) == 1) * x ** (y % 2), x ** np.abs(y))


def _shift_right(x: Array, y: Array) -> Array:
    """Shifts x right in 32 bits, to which a narrower integer extends as its own type does."""
    return x.astype(np.uint32) >> y.astype(np.uint32)


Add = binary("Add", np.add, operator.add, ints.add, tflite="ADD", onnx="Add", jax="add")
Sub = binary("Sub", np.subtract, operator.sub, ints.subtract, tflite="SUB", onnx="Sub", jax="sub")
Mul = binary("Mul", np.multiply, operator.mul, ints.multiply, tflite="MUL", onnx="Mul", jax="mul")
Div = binary(
    "Div",
    _divide,
    operator.truediv,
    lambda x, y: ints.signed_divmod(x, y)[0],
    unsigned=lambda x, y: ints.unsigned_divmod(x, y)[0],
    tflite="DIV",
    onnx="Div",
    jax="div",
)
Remainder = binary(
    "Remainder",
    lambda x, y: np.where(y == 0, x, np.fmod(x, y)),
    None,
    lambda x, y: ints.signed_divmod(x, y)[1],
    unsigned=lambda x, y: ints.unsigned_divmod(x, y)[1],
    closed=True,
)
Pow = binary("Pow", _power, powers.power, tflite="POW", onnx="Pow", jax="pow")
Maximum = binary(
    "Maximum",
    np.maximum,
    values.maximum,
    ints.maximum,
    closed=True,
    unsigned=ints.unsigned(ints.maximum, chooses=True),
    jax="max",
)
Minimum = binary(
    "Minimum",
    np.minimum,
    values.minimum,
    ints.minimum,
    closed=True,
    unsigned=ints.unsigned(ints.minimum, chooses=True),
    jax="min",
)
SquaredDifference = binary(
    "SquaredDifference",
    lambda x, y: (x - y) ** 2,
    lambda x, y: (difference := x - y) * difference,
    lambda x, y: ints.square(ints.subtract(x, y)),
    tflite="SQUARED_DIFFERENCE",
)
Prelu = binary(
    "Prelu",
    lambda x, slope: np.where(x < 0, x * slope, x),
    lambda x, slope: select(x < 0, x * slope, x),
    tflite="PRELU",
    onnx="PRelu",
)

Equal = comparison("Equal", np.equal, values.equal, ints.same, tflite="EQUAL", jax="eq")
Less = comparison(
    "Less",
    np.less,
    operator.lt,
    ints.less,
    unsigned=ints.unsigned(ints.less),
    tflite="LESS",
    jax="lt",
)
LessEqual = comparison(
    "LessEqual",
    np.less_equal,
    operator.le,
    ints.less_equal,
    unsigned=ints.unsigned(ints.less_equal),
    tflite="LESS_EQUAL",
    jax="le",
)

BitwiseAnd = binary("BitwiseAnd", np.bitwise_and, None, operator.and_, closed=True, jax="and")
BitwiseOr = binary("BitwiseOr", np.bitwise_or, None, operator.or_, closed=True, jax="or")
BitwiseXor = binary("BitwiseXor", np.bitwise_xor, None, operator.xor, closed=True, jax="xor")
ShiftLeft = binary("ShiftLeft", np.left_shift, None, operator.lshift, jax="shift_left")
ShiftRight = binary("ShiftRight", _shift_right, None, operator.rshift)
ShiftRightSigned = binary("ShiftRightSigned", np.right_shift, None, ints.shift_signed)

Clip = unary("Clip", np.asarray, lambda x: x, lambda x: x, closed=True)  # just its activation
Abs = unary(
    "Abs", np.abs, abs, ints.magnitude, unsigned=lambda x: x, tflite="ABS", onnx="Abs", jax="abs"
)
Neg = unary("Neg", np.negative, operator.neg, ints.negative, tflite="NEG", onnx="Neg", jax="neg")
Sign = unary(
    "Sign",
    np.sign,
    lambda x: select(abs(x) > 0, values.copy_sign(1, x), x),
    lambda x: ints.clip(x, -1, 1),
    closed=True,
    unsigned=lambda x: ints.cast(x, "uint32", "bool"),
    tflite="SIGN",
    onnx="Sign",
    jax="sign",
)
Square = unary("Square", np.square, lambda x: x * x, ints.square, tflite="SQUARE", jax="square")
Sqrt = unary("Sqrt", np.sqrt, values.sqrt, tflite="SQRT", onnx="Sqrt", jax="sqrt")
Rsqrt = unary("Rsqrt", lambda x: 1 / np.sqrt(x), values.rsqrt, tflite="RSQRT", jax="rsqrt")
Reciprocal = unary("Reciprocal", lambda x: 1 / x, lambda x: 1 / x, onnx="Reciprocal")
Exp = unary("Exp", np.exp, values.exp, tflite="EXP", onnx="Exp", jax="exp")
Exp2 = unary("Exp2", np.exp2, values.exp2, jax="exp2")
Expm1 = unary("Expm1", np.expm1, exponentials.expm1, jax="expm1")
Log = unary("Log", np.log, exponentials.log, tflite="LOG", onnx="Log", jax="log")
Log1p = unary("Log1p", np.log1p, exponentials.log1p, jax="log1p")
Sin = unary("Sin", np.sin, sines.sin, tflite="SIN", onnx="Sin", jax="sin")
Cos = unary("Cos", np.cos, sines.cos, tflite="COS", onnx="Cos", jax="cos")
Floor = unary("Floor", np.floor, series.floor, tflite="FLOOR", onnx="Floor", jax="floor")
Ceil = unary("Ceil", np.ceil, lambda x: -series.floor(-x), tflite="CEIL", onnx="Ceil", jax="ceil")
Round = unary("Round", np.rint, series.nearest_whole, tflite="ROUND", onnx="Round", jax="round")
Erf = unary("Erf", _erf, gaussians.erf, onnx="Erf", jax="erf")
Erfc = unary("Erfc", _erfc, gaussians.erfc, jax="erfc")
Tanh = unary("Tanh", np.tanh, exponentials.tanh, tflite="TANH", onnx="Tanh", jax="tanh")
Softplus = unary("Softplus", lambda x: np.logaddexp(x, 0), exponentials.softplus, onnx="Softplus")
Logistic = unary(
    "Logistic",
    lambda x: 1 / (1 + np.exp(-x)),
    exponentials.logistic,
    onnx="Sigmoid",
    jax="logistic",
)
HardSwish = unary(
    "HardSwish",
    lambda x: x * np.clip(x + 3, 0, 6) / 6,
    lambda x: x * (clip(x + 3, 0, 6) / 6),
    tflite="HARD_SWISH",
    onnx="HardSwish",
)


class Select(Pointwise, name="SELECT_V2", onnx="Where"):
    arity, conditions = 3, 1
    forms = Forms(np.where, select, select, closed=True)


class FloorDiv(Unscaled, Binary, name="FLOOR_DIV", tflite="FLOOR_DIV"):
    """Divides and rounds down. Like TFLite, it works in doubles for the types that they hold."""

    forms = Forms(lambda x, y: x // y if x.itemsize == 8 else np.floor(x.astype(float) / y))


class FloorMod(Unscaled, Binary, name="FLOOR_MOD", tflite="FLOOR_MOD"):
    forms = Forms(np.mod)


class HardSigmoid(Unary, name="HARD_SIGMOID", onnx="HardSigmoid"):
    alpha: float
    beta: float

    @property
    def forms(self) -> Forms:
        return Forms(
            lambda x: np.clip(self.alpha * x + self.beta, 0, 1),
            lambda x: clip(x * self.alpha + self.beta, 0, 1),
        )


class LeakyRelu(Unary, name="LEAKY_RELU", tflite="LEAKY_RELU", onnx="LeakyRelu"):
    alpha: float

    @property
    def forms(self) -> Forms:
        return Forms(
            lambda x: np.where(x < 0, x * self.alpha, x), lambda x: select(x < 0, x * self.alpha, x)
        )


class Elu(Unary, name="ELU", tflite="ELU", onnx="Elu"):
    alpha: float = 1

    @property
    def forms(self) -> Forms:
        return Forms(
            lambda x: np.where(x < 0, np.expm1(x) * self.alpha, x),
            lambda x: select(x < 0, exponentials.expm1(x) * self.alpha, x),
        )


class Gelu(Unary, name="GELU", tflite="GELU", onnx="Gelu"):
    approximate: bool

    @property
    def forms(self) -> Forms:
        if not self.approximate:
            return Forms(lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))), gaussians.gelu)
        return Forms(
            lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
            gaussians.gelu_by_tanh,
        )
