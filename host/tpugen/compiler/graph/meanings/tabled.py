"""Defines the functions of a byte that TFLite works out in float32.

They follow TFLite's steps, so that ties round the same way.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Operator
from tpugen.compiler.graph.quantization import rounded_away

Kernel = Callable[..., Any]
f32 = np.float32


def _as_in_c(function: Kernel, x: Array) -> Array:
    """Applies a function in doubles and rounds to float32, to match the C library.

    numpy's own float32 functions often differ from the C library's in the last place.
    """
    return np.asarray(function(x.astype(float)), f32)


def _gelu(call: ops.Call, x: Array) -> Array:
    if call.op.approximate:
        inner = f32(math.sqrt(2 / math.pi)) * (x + f32(0.044715) * x * x * x)
        return x / 2 * (1 + _as_in_c(np.tanh, inner))
    return x / 2 * _as_in_c(np.vectorize(math.erfc), x * f32(-math.sqrt(0.5)))


def _rounded(function: Kernel) -> Kernel:
    def kernel(call: ops.Call, scales: Sequence[float], x: Array) -> Array:
        values = function(call, x.astype(f32) * f32(scales[0]))
        return rounded_away(np.nan_to_num(values * (1 / f32(scales[1]))))

    return kernel


def _sqrt(call: ops.Call, scales: Sequence[float], x: Array) -> Array:
    return np.trunc(np.sqrt(np.maximum(x, 0).astype(f32) * f32(scales[0])) / f32(scales[1]))


KERNELS: dict[type[Operator], Kernel] = {
    ops.Exp: _rounded(lambda call, x: _as_in_c(np.exp, x)),
    ops.Log: _rounded(lambda call, x: _as_in_c(np.log, x)),
    ops.Elu: _rounded(lambda call, x: np.where(x < 0, _as_in_c(np.exp, x) - 1, x)),
    ops.Gelu: _rounded(_gelu),
    ops.Sqrt: _sqrt,
}
