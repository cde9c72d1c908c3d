"""Makes the inputs for a known-answer test."""

from collections.abc import Iterable

import numpy as np

from tpugen.compiler.graph.entrances import entrances
from tpugen.compiler.graph.ir import Array, Graph, Tensor
from tpugen.compiler.graph.quantization import to_real


def random_inputs(graph: Graph, tensors: Iterable[Tensor]) -> dict[str, Array]:
    """Returns random values for these inputs, which are the same on every call.

    A float that the graph quantises stays within the range of its quantised form.
    """
    dice = np.random.default_rng(0)
    twins = {x: graph.result(each.node) for each in entrances(graph) for x in each.origins}

    def drawn(tensor: Tensor) -> Array:
        if tensor.is_bytes:
            return dice.integers(256, size=tensor.shape)
        if not tensor.is_real:  # it may be an index, for which only zero is sure to be in range
            return np.zeros(tensor.shape)
        if twin := twins.get(tensor.name):
            ends = np.iinfo(twin.dtype)
            low, high = to_real(twin, np.array([ends.min, ends.max]))
            return dice.uniform(low, high, tensor.shape)
        return dice.normal(size=tensor.shape)

    return {tensor.name: np.asarray(drawn(tensor)).astype(tensor.dtype) for tensor in tensors}
