"""Users' arrays, as samples of a model's input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpugen.compiler.graph import Tensor
from tpugen.spec.errors import InputError


class Samples:
    """One sample in the tensor's shape, or several along axis 0: a new one, or its batch axis."""

    def __init__(self, x: NDArray[Any], tensor: Tensor) -> None:
        x, shape = np.asarray(x), tensor.shape
        if x.dtype != tensor.dtype:
            raise InputError(
                f"the input's dtype is {x.dtype}, and the model takes {tensor.dtype}"
                + _recipe(tensor)
            )
        self._on_new_axis = x.ndim == len(shape) + 1 and x.shape[1:] == shape
        batched = x.ndim == len(shape) and x.shape[1:] == shape[1:] and x.size % tensor.size == 0
        if not x.size or not (self._on_new_axis or batched):
            raise InputError(
                f"the input's shape is {list(x.shape)}, and the model takes {list(shape)}, "
                "or several such samples along axis 0"
            )
        self.each = x.reshape(-1, *shape)

    def stacked(self, results: list[NDArray[Any]]) -> NDArray[Any]:
        """A result for each sample, put together as the samples were."""
        if self._on_new_axis:
            return np.stack(results)
        return results[0] if len(results) == 1 else np.concatenate(np.atleast_1d(*results))


def _recipe(tensor: Tensor) -> str:
    if tensor.quantization is None:
        return ""
    scale, zero_point = tensor.quantization.scales[0], tensor.quantization.zero_points[0]
    return f"; quantise real values as clip(round(x / {scale:.9g}) {zero_point:+}, -128, 127)"
