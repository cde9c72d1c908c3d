"""Translates ONNX's changes of type."""

import ml_dtypes
import numpy as np
from onnx import helper

from tpugen.compiler.frontends.onnx.node import Operator
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Tensor
from tpugen.compiler.graph.quantization import Bounds

SHORT_INTEGERS = ("int4", "uint4", "int2", "uint2")


def castable(operator: Operator) -> Operator:
    """Returns the operator, after refusing any cast that has no agreed result.

    ONNX's own tests and ONNX Runtime differ on what a float becomes in fewer than 8 bits.
    """
    dtype = operator.result.dtype
    if dtype == "float8_e8m0fnu" or (dtype in SHORT_INTEGERS and operator.operand(0).is_real):
        raise operator.node.refusal(f"it must not cast {operator.operand(0).dtype} to {dtype}")
    return operator


def cast(operator: Operator) -> None:
    """Translates Cast and CastLike."""
    source, dtype = operator.operand(0), castable(operator).result.dtype
    if dtype == "float32" and (number := operator.get("to")):
        wanted = helper.tensor_dtype_to_np_dtype(number)
        if wanted.itemsize < 4:  # it is held as a float32, but has lost its last bits
            source = operator.cast(source, wanted.name)
    source = saturated(operator, source, dtype)
    operator.emit(ops.Reshape() if source.dtype == dtype else ops.Cast(), [source])


def range_of(dtype: str) -> Bounds:
    limits = ml_dtypes.finfo(dtype) if "float" in dtype else ml_dtypes.iinfo(dtype)
    return float(limits.min), float(limits.max)


def saturated(operator: Operator, source: Tensor, dtype: str) -> Tensor:
    """Clips `source` to the range of `dtype`, if that is a float of 8 bits or fewer.

    The operator's `saturate` attribute can turn this off.
    """
    if "float" not in dtype or np.dtype(dtype).itemsize > 1 or not operator.get("saturate", 1):
        return source
    return operator.apply(ops.Clip(activation=range_of(dtype)), operator.cast(source, "float32"))
