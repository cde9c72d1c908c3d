"""Converts between quantised and real values on the vector unit, rounding as the host does."""

import numpy as np

from tpugen.compiler.expressions import integers
from tpugen.compiler.expressions.series import nearest_whole
from tpugen.compiler.expressions.values import Value, copy_sign, select, to_float
from tpugen.compiler.graph.ir import Tensor
from tpugen.compiler.graph.quantization import along_axis, to_real
from tpugen.compiler.kernels import Lazy, View
from tpugen.compiler.lower.context import Context


def is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and not tensor.is_real


def real(context: Context, tensor: Tensor) -> Lazy:
    if not is_quantized(tensor):
        return context.lazy(tensor)
    if tensor.data is not None:
        return Lazy.of(View.of(tensor.name, to_real(tensor, tensor.data)))
    source = context.lazy(tensor)

    def value(steps: Value, scale: Value, zero: Value) -> Value:
        return to_float(integers.subtract(steps, zero)) * scale

    return context.apply(value, source, *_scales_and_zeros(context, tensor), dtype="float32")


def quantized(context: Context, source: Lazy, tensor: Tensor, *, ties_to_even: bool) -> Lazy:
    """Returns `source` quantised to the bytes of `tensor`. NaN becomes the zero point."""
    low, high = integers.RANGES[tensor.dtype]

    def value(x: Value, scale: Value, zero: Value) -> Value:
        whole = nearest_whole(steps := x / scale)
        if not ties_to_even:
            whole = select(abs(steps - whole) < 0.5, whole, steps + copy_sign(0.5, steps))
        near = integers.clip(integers.cast(whole, "float32", "int32"), low - high, high - low)
        return integers.clip(integers.add(near, zero), low, high)

    source = context.cast(source, "float32")
    return context.apply(value, source, *_scales_and_zeros(context, tensor), dtype=tensor.dtype)


def _scales_and_zeros(context: Context, tensor: Tensor) -> list[Lazy]:
    scales, zeros = along_axis(tensor, len(tensor.shape))
    arrays = np.asarray(scales, np.float32), np.asarray(zeros, np.int32)
    return [Lazy.of(context.constant(array)) for array in arrays]
