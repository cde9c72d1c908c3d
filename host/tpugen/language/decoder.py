"""Runs a model's programs for one text, which share the weights and the caches on the device."""

from collections.abc import Iterable, Sequence

import numpy as np

from tpugen.compiler.frontends.language.layers import LOGITS, POSITION, TOKENS, Step
from tpugen.compiler.frontends.language.network import Network
from tpugen.compiler.graph.ir import Array
from tpugen.language.schedule import batches, require_core
from tpugen.program import compile_together
from tpugen.runtime.runner import Firmware
from tpugen.runtime.tpu import Result, Tpu
from tpugen.spec.errors import InputError
from tpugen.spec.far import FAR


class Decoder:
    """Runs the steps of a text. It compiles them together, so the weights are uploaded once."""

    def __init__(self, network: Network, steps: Iterable[Step], tpu: Tpu) -> None:
        require_core(tpu.config, network.parameters.format)
        if isinstance(tpu.device, Firmware):
            raise InputError("a language model runs from Python, and not from a device's own CPU")
        distinct = list(dict.fromkeys(steps))
        capacity = max(step.length for step in distinct)
        graphs = [network.graph(step, capacity) for step in distinct]
        self.programs = dict(zip(distinct, compile_together(graphs, tpu.config), strict=True))
        self._tpu = tpu

    def run(self, position: int, step: Step, tokens: Sequence[int]) -> Result:
        inputs = {TOKENS: np.array(tokens, np.int32), POSITION: np.array(position, np.int32)}
        return self._tpu.run(self.programs[step], inputs)


def require_room(network: Network, name: str) -> None:
    """Refuses a model that is too large for weight memory, before any weights are fetched."""
    sizes = network.architecture
    if (needed := network.weight_bytes + 2 * sizes.vocabulary * sizes.width) > FAR:
        raise InputError(
            f"in {network.parameters.format.name}, {name} takes {needed:,} bytes of weight memory, "
            f"and the limit is {FAR:,}; choose narrower weights, or use `tpugen estimate`"
        )


def predictions(network: Network, text: Sequence[int], tpu: Tpu) -> tuple[Array, Array]:
    """Returns what the model predicts for each token of `text` but the first.

    One array has the likeliest token at each place. The other has the log of the probability of the
    token that is really there.
    """
    placed = list(batches(len(text) - 1, network.architecture, tpu.config, (LOGITS,)))
    decoder, choices, chances = Decoder(network, (step for _, step in placed), tpu), [], []
    for start, step in placed:
        own = text[start : start + step.tokens + 1]
        logits = decoder.run(start, step, own[:-1]).outputs.astype(float)
        logits -= logits.max(axis=1, keepdims=True)
        choices.append(logits.argmax(axis=1))
        chances.append(logits[range(step.tokens), own[1:]] - np.log(np.exp(logits).sum(axis=1)))
    return np.concatenate(choices), np.concatenate(chances)
