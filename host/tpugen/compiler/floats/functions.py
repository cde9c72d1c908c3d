"""Each pointwise operator, built from the slots. docs/training.md has their measured errors."""

import functools
import math
from collections.abc import Callable, Sequence

from tpugen.compiler.floats.values import Operand, Value, constant, logic, select, special
from tpugen.compiler.kernels.call import Call
from tpugen.spec.vector import Logic, Special

minimum, maximum, equal, copy_sign = (
    functools.partial(logic, operation)
    for operation in (Logic.MINIMUM, Logic.MAXIMUM, Logic.EQUAL, Logic.COPY_SIGN)
)
exp2, log2, reciprocal, rsqrt = (
    functools.partial(special, function)
    for function in (Special.EXP2, Special.LOG2, Special.RECIPROCAL, Special.RSQRT)
)
_LN2 = math.log(2)
_PI_IN_PARTS = (3.140625, 9.67502593994140625e-4, 1.509957990978376432e-7)  # short, so exact
# Abramowitz and Stegun, Handbook of Mathematical Functions, 7.1.26.
_ERFC_SCALE = 0.3275911
_ERFC_SERIES = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = constant(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _near_zero(x: Value, within: float, series: Value, elsewhere: Value) -> Value:
    """Where a difference would cancel, a series takes over."""
    return select(abs(x) < within, x * series, elsewhere)


def divide(x: Value, y: Value) -> Value:
    return x * (1 / y.number if y.number else reciprocal(y))


def clip(x: Value, low: float, high: float) -> Value:
    x = x if low == -math.inf else maximum(x, low)
    return x if high == math.inf else minimum(x, high)


def exp(x: Value) -> Value:
    return exp2(x * (1 / _LN2))


def _expm1(x: Value) -> Value:
    series = _polynomial(x, [1 / math.factorial(n) for n in range(1, 6)])
    return _near_zero(x, 1 / 8, series, exp(x) - 1)


def _log_of(x: Value, excess: Value) -> Value:
    series = _polynomial(excess, [(-1) ** n / (n + 1) for n in range(5)])
    return _near_zero(excess, 1 / 16, series, log2(x) * _LN2)


def log(x: Value) -> Value:
    return _log_of(x, x - 1)


def _log1p(x: Value) -> Value:
    return _log_of(x + 1, x)


def _logistic(x: Value) -> Value:
    return reciprocal(exp2(x * (-1 / _LN2)) + 1)


def _tanh(x: Value) -> Value:
    far = copy_sign(1 - 2 * reciprocal(exp2(abs(x) * (2 / _LN2)) + 1), x)
    return _near_zero(x, 1 / 8, _polynomial(x * x, [1, -1 / 3, 2 / 15]), far)


def _tail(x: Value) -> Value:
    """erfc(|x|)."""
    t = reciprocal(abs(x) * _ERFC_SCALE + 1)
    return _polynomial(t, _ERFC_SERIES) * (t * exp2(x * x * (-1 / _LN2)))


def _erfc(x: Value) -> Value:
    tail = _tail(x)
    return select(x < 0, 2 - tail, tail)


def _erf(x: Value) -> Value:
    series = _polynomial(x * x, [n * 2 / math.sqrt(math.pi) for n in (1, -1 / 3, 1 / 10)])
    return _near_zero(x, 1 / 8, series, copy_sign(1 - _tail(x), x))


def _gelu(call: Call, x: Value) -> Value:
    if call["approximate"]:
        return x * _logistic(x * _polynomial(x * x, [1, 0.044715]) * math.sqrt(8 / math.pi))
    return x * 0.5 * _erfc(x * -math.sqrt(0.5))


def _round(x: Value) -> Value:
    """To even, as the adder does where its last place is 1."""
    size, whole = abs(x), 2.0**23
    return select(size < whole, copy_sign(size + whole - whole, x), x)


def _floor(x: Value) -> Value:
    nearest = _round(x)
    return nearest - (nearest > x)


def _is_even(whole: Value) -> Value:
    half = whole * 0.5
    return equal(_round(half), half)


def _sine(x: Value, offset: float) -> Value:
    """sin(x − offset × π), which is ±sin of the distance to the nearest zero."""
    turns = _round(x * (1 / math.pi) - offset)
    for part in _PI_IN_PARTS:
        x = x - (turns + offset) * part
    series = _polynomial(x * x, [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)])
    return x * series * select(_is_even(turns), 1, -1)


def _sqrt(x: Value) -> Value:
    return reciprocal(rsqrt(x))


def _whole_power(x: Value, n: int) -> Value:
    if n < 2:
        return constant(1) if n == 0 else x if n == 1 else reciprocal(_whole_power(x, -n))
    root = _whole_power(x, n // 2)
    return root * root * x if n % 2 else root * root


def _power(x: Value, y: Value) -> Value:
    if y.number is not None and y.number.is_integer() and abs(y.number) <= 64:
        return _whole_power(x, int(y.number))
    size = exp2(log2(abs(x)) * y)
    otherwise = select(equal(x, -math.inf), 1, math.nan)
    sign = select(equal(_round(y), y), select(_is_even(y), 1, -1), otherwise)
    return select(y, select(x < 0, size * sign, size), 1)


def _cast(call: Call, x: Value) -> Value:
    if call.result.dtype == "bool":
        return select(x, 1, 0)
    if call.operands[0].is_real and not call.result.is_real:
        return special(Special.TO_FLOAT, special(Special.TO_INT, x))
    return x


_PLAIN: dict[str, Callable[..., Operand]] = {
    "CLIP": lambda x: x,
    "ADD": Value.__add__,
    "SUB": Value.__sub__,
    "MUL": Value.__mul__,
    "DIV": divide,
    "POW": _power,
    "MAXIMUM": maximum,
    "MINIMUM": minimum,
    "SQUARED_DIFFERENCE": lambda x, y: _whole_power(x - y, 2),
    "PRELU": lambda x, slope: select(x < 0, x * slope, x),
    "LESS": Value.__lt__,
    "LESS_EQUAL": functools.partial(logic, Logic.LESS_EQUAL),
    "EQUAL": equal,
    "SELECT_V2": select,
    "ABS": abs,
    "NEG": Value.__neg__,
    "SIGN": lambda x: select(abs(x) > 0, copy_sign(1, x), x),
    "SQUARE": lambda x: x * x,
    "SQRT": _sqrt,
    "RSQRT": rsqrt,
    "RECIPROCAL": reciprocal,
    "EXP": exp,
    "EXP2": exp2,
    "EXPM1": _expm1,
    "LOG": log,
    "LOG1P": _log1p,
    "SIN": lambda x: _sine(x, 0),
    "COS": lambda x: _sine(x, -0.5),
    "FLOOR": _floor,
    "CEIL": lambda x: -_floor(-x),
    "ROUND": _round,
    "ERF": _erf,
    "ERFC": _erfc,
    "TANH": _tanh,
    "LOGISTIC": _logistic,
    "SOFTPLUS": lambda x: maximum(x, 0) + _log1p(exp(-abs(x))),
    "HARD_SWISH": lambda x: x * clip(x + 3, 0, 6) * (1 / 6),
}


def _without_call(function: Callable[..., Operand]) -> Callable[..., Value]:
    return lambda call, *operands: constant(function(*operands))


FUNCTIONS: dict[str, Callable[..., Value]] = {op: _without_call(f) for op, f in _PLAIN.items()} | {
    "CAST": _cast,
    "GELU": _gelu,
    "HARD_SIGMOID": lambda call, x: clip(x * call["alpha"] + call["beta"], 0, 1),
    "LEAKY_RELU": lambda call, x: select(x < 0, x * call["alpha"], x),
    "ELU": lambda call, x: select(x < 0, _expm1(x) * call.node.attributes.get("alpha", 1), x),
}
# For each reduction: how it combines two values, and what it starts from.
REDUCTIONS: dict[str, tuple[Callable[[Value, Value], Value], float]] = {
    "SUM": (Value.__add__, 0),
    "REDUCE_MAX": (maximum, -math.inf),
    "REDUCE_MIN": (minimum, math.inf),
}
