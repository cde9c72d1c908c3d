"""Measures each function's worst error on the RTL, against numpy and SciPy in float64."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax
from scipy import special

import tpugen.jax
from tpugen import Config
from tpugen_cosim.shapes import SHAPES

POINTS = 1_000_000


@dataclass(frozen=True)
class Function:
    """Its error is in units in the last place, unless it is `absolute`."""

    on_device: Callable[..., Any]
    exact: Callable[..., Any]
    low: float
    high: float
    bound: float
    absolute: bool = False

    def worst_error(self, points: int, device: str, config: Config | None = None) -> float:
        """Half of the points are evenly spread, and half evenly in their exponents."""
        random, half = np.random.default_rng(0), points // 2
        sizes = 2 ** random.uniform(-30, np.log2(max(self.high, -self.low)), half)
        scaled = sizes * random.choice([-1, 1], half)
        if self.low > 0:
            scaled = 2 ** random.uniform(np.log2(self.low), np.log2(self.high), half)
        x = np.concatenate([random.uniform(self.low, min(self.high, 128), half), scaled])
        x = x.clip(self.low, self.high).astype(np.float32)
        with tpugen.jax.jit(self.on_device, device, config) as function:
            got, exact = np.asarray(function(x), float), self.exact(x.astype(float))
        unit = 1 if self.absolute else np.spacing(np.abs(exact).astype(np.float32))
        return float(np.max(np.abs(got - exact) / unit))


FUNCTIONS = {
    "reciprocal": Function(lax.reciprocal, np.reciprocal, 1e-37, 1e37, 2),
    "rsqrt": Function(lax.rsqrt, lambda x: x**-0.5, 1e-37, 1e37, 2),
    "sqrt": Function(lax.sqrt, np.sqrt, 1e-37, 1e37, 4),
    "exp2": Function(lax.exp2, np.exp2, -125, 127, 2),
    "exp, near 0": Function(lax.exp, np.exp, -1, 1, 3),
    "exp": Function(lax.exp, np.exp, -87, 88, 70),
    "expm1": Function(lax.expm1, np.expm1, -1, 1, 25),
    "log": Function(lax.log, np.log, 1e-37, 1e37, 6),
    "log1p": Function(lax.log1p, np.log1p, -0.99, 100, 25),
    "tanh": Function(lax.tanh, np.tanh, -20, 20, 25),
    "logistic": Function(lax.logistic, special.expit, -10, 10, 12),
    "erf": Function(lax.erf, special.erf, -6, 6, 6e-7, absolute=True),
    "erfc": Function(lax.erfc, special.erfc, -6, 6, 8e-7, absolute=True),
    "sin": Function(lax.sin, np.sin, -1000, 1000, 3e-7, absolute=True),
    "cos": Function(lax.cos, np.cos, -1000, 1000, 3e-7, absolute=True),
    "GELU": Function(
        lambda x: jax.nn.gelu(x, False), lambda x: x * special.ndtr(x), -6, 6, 8e-7, absolute=True
    ),
}


def main() -> None:
    config = SHAPES["pod3x2"]  # every size gives the same bits, and a small one simulates faster
    print("| Function | From | To | Worst error | Bound |\n| --- | ---: | ---: | ---: | ---: |")
    for name, function in FUNCTIONS.items():
        worst = function.worst_error(POINTS, "rtl", config)
        unit = "" if function.absolute else " ulp"
        figures = (f"{function.low:g}", f"{function.high:g}", f"{worst:.3g}{unit}")
        print(f"| {name} | {' | '.join(figures)} | {function.bound:g}{unit} |", flush=True)


if __name__ == "__main__":
    main()
