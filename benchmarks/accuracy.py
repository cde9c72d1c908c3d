"""Measures each function's worst error on the RTL, against numpy and SciPy in float64."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import lax
from scipy import special

import tpugen.jax
from tpugen import Config
from tpugen.compiler.frontends.jax.equation import applied
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array
from tpugen_cosim.programs.float_cases import awkward_floats
from tpugen_cosim.shapes import SHAPES

POINTS = 1_000_000
_LEAST = 2.0**-126  # of the numbers that are not flushed to zero
_EDGES = np.float32([0, 0.5, 1, 2, 3, 2**24 - 1, 1e30, 3.4028235e38, _LEAST, np.inf, np.nan])
_EDGES = np.concatenate([_EDGES, -_EDGES])


def ulps(got: Array, exact: Array) -> Array:
    """Infinite where a NaN or a sign is wrong. What is too small for a normal float may be zero."""
    size, wanted = np.abs(got.astype(float)), np.abs(exact)
    size = np.where(size == 0, np.minimum(wanted, _LEAST), size)
    size, wanted = np.minimum(size, 2.0**128), np.minimum(wanted, 2.0**128)
    unit = np.ldexp(1.0, np.frexp(np.clip(wanted, _LEAST, 2.0**127))[1] - 24)
    error = np.where(np.signbit(got) == np.signbit(exact), np.abs(size - wanted) / unit, np.inf)
    return np.where(np.isnan(got) & np.isnan(exact), 0, np.nan_to_num(error, nan=np.inf))


@dataclass(frozen=True)
class Function:
    """It changes most from `low` to `high`. `partner` draws a second operand for each first."""

    on_device: Callable[..., Any]
    exact: Callable[..., Any]
    low: float
    high: float
    bound: float = 4
    partner: Callable[[np.random.Generator, Array], Array] | None = None

    def operands(self, points: int) -> list[Array]:
        """The edges; and a third each of any floats, from `low` to `high`, and small."""
        random, third = np.random.default_rng(0), points // 3
        spans = (random.uniform(*ends, third) for ends in ((self.low, self.high), (-2, 2)))
        x = np.concatenate([awkward_floats(random, third), *spans], dtype=np.float32)
        drawn = [x, self.partner(random, x)] if self.partner else [x]
        edges = np.meshgrid(*[_EDGES] * len(drawn))
        whole = (np.append(*pair).astype(np.float32) for pair in zip(edges, drawn, strict=True))
        return [np.where(np.abs(own) < _LEAST, own * 0, own) for own in whole]

    def worst_error(self, points: int, device: str, config: Config | None = None) -> float:
        with np.errstate(all="ignore"), tpugen.jax.jit(self.on_device, device, config) as function:
            operands = self.operands(points)
            exact = self.exact(*(x.astype(float) for x in operands))
            return float(ulps(np.asarray(function(*operands)), exact).max())


def _operator(op: ops.Pointwise) -> Callable[..., Any]:
    """As ONNX and TFLite have it. JAX would compose it of other functions."""
    return lambda x: applied(op, x.shape, x)


def _gated(gate: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """x × gate(x), which tends to −0."""
    return lambda x: np.maximum(x, -1e3) * gate(x)


def _tanh_gate(x: Array) -> Array:
    return special.expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def _exponents(random: np.random.Generator, x: Array) -> Array:
    """That spread x^y over all the floats. Half are whole, as a negative x needs."""
    y = random.uniform(-130, 130, len(x)) / np.log2(np.abs(x))
    return np.where(random.random(len(x)) < 0.5, y, np.rint(y))


FUNCTIONS = {
    "a / b": Function(lax.div, np.divide, 1, 100, 0.5, lambda random, x: random.permutation(x)),
    "sqrt": Function(lax.sqrt, np.sqrt, 0, 100, 0.5),
    "rsqrt": Function(lax.rsqrt, lambda x: 1 / np.sqrt(x), 0, 100, 2),
    "exp": Function(lax.exp, np.exp, -90, 90, 2),
    "exp2": Function(lax.exp2, np.exp2, -130, 130, 2),
    "expm1": Function(lax.expm1, np.expm1, -20, 90),
    "log": Function(lax.log, np.log, 0, 10),
    "log1p": Function(lax.log1p, np.log1p, -1, 10),
    "pow": Function(lax.pow, np.power, 0.5, 1.5, partner=_exponents),
    "tanh": Function(lax.tanh, np.tanh, -10, 10),
    "logistic": Function(lax.logistic, special.expit, -90, 20),
    "erf": Function(lax.erf, special.erf, -5, 5),
    "erfc": Function(lax.erfc, special.erfc, -3, 10),
    "sin": Function(lax.sin, np.sin, -1000, 1000),
    "cos": Function(lax.cos, np.cos, -1000, 1000),
    "GELU": Function(_operator(ops.Gelu(approximate=False)), _gated(special.ndtr), -14, 6),
    "GELU by tanh": Function(_operator(ops.Gelu(approximate=True)), _gated(_tanh_gate), -11, 6),
    "softplus": Function(_operator(ops.Softplus()), lambda x: np.logaddexp(x, 0), -90, 20),
}


def main() -> None:
    config = SHAPES["train3x2"]  # every size gives the same bits, and a small one simulates faster
    print("| Function | Worst error | Bound |\n| --- | ---: | ---: |")
    for name, function in FUNCTIONS.items():
        worst = function.worst_error(POINTS, "rtl", config)
        print(f"| {name} | {worst:.2f} ulp | {function.bound:g} ulp |", flush=True)


if __name__ == "__main__":
    main()
