"""Treats a language model as a workload, from its configuration alone and without its weights."""

import dataclasses
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tpugen.compiler.frontends.language.architecture import Architecture, read_architecture
from tpugen.compiler.frontends.language.files import Files
from tpugen.compiler.frontends.language.formats import WeightFormat, weight_format
from tpugen.compiler.frontends.language.layers import Step
from tpugen.compiler.frontends.language.network import Network
from tpugen.compiler.frontends.language.parameters import Blanks
from tpugen.compiler.graph.ir import Graph
from tpugen.language import schedule
from tpugen.spec import depths
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike
from tpugen.spec.topology import Topology

USUAL_CONTEXT = 128
_LAYERS = 3  # that are modelled: the first, the last, and one for all between
_BATCHES = 3  # of the prompt, likewise. Those between are interpolated


@dataclass(frozen=True)
class TokenFigures:
    """Holds modelled figures for prompts of `context` tokens, and the token that follows each."""

    context: int
    weights: str
    prefill_cycles: int  # of the whole batch, a prompt at a time
    first_token_ms: float
    tokens_per_second: float  # of the whole batch
    memory_cycles: int  # in which weight memory could give a step's weights and caches
    ridge_batch: int | None  # from which the array is the limit, unless the caches never let it be


@dataclass(frozen=True)
class Serving:
    architecture: Architecture
    format: WeightFormat
    context: int
    sequences: int
    pod: Topology | None

    @classmethod
    def read(
        cls,
        model: PathLike,
        weights: str | None,
        context: int | None,
        sequences: int,
        pod: Topology | None,
    ) -> "Serving":
        format, sizes = weight_format(weights or "bf16"), read_architecture(Files(model))
        context = min(USUAL_CONTEXT, sizes.context) if context is None else context
        if not 1 <= context <= sizes.context:
            raise InputError(
                f"the context of {model} must be from 1 to its length of {sizes.context:,}, "
                f"not {context:,}"
            )
        return cls(sizes, format, context, sequences, pod)

    def graph(self, step: Step | None = None, *, sampled: bool = False) -> Graph:
        """Returns the graph of a step, by default the step that makes a token.

        If it is `sampled`, the graph has only a few layers, which stand for them all.
        """
        step, sizes = (
            step or schedule.token_step(self.context - 1, self.sequences),
            self.architecture,
        )
        if sampled:
            sizes = dataclasses.replace(sizes, layers=min(sizes.layers, _LAYERS))
        return Network(sizes, Blanks(self.format), self.pod).graph(step, step.length)

    def layer_of(self, tensor: str) -> tuple[str, int]:
        """Names the part of the network that a tensor of a sampled graph belongs to.

        It also returns how many parts of the whole network that one stands for.
        """
        name, last = ".".join(tensor.partition("#")[0].split(".")[:3]), self.architecture.layers - 1
        if last < _LAYERS or not (numbered := re.fullmatch(r"(\w+)\.([12])\.(.*)", name)):
            return name, 1
        numbers, times = (f"1-{last - 1}", last - 1) if numbered[2] == "1" else (str(last), 1)
        return f"{numbered[1]}.{numbers}.{numbered[3]}", times

    def figures(self, config: Config, cycles: int, count: Callable[[Graph], int]) -> TokenFigures:
        """Works out the model's figures, given the `cycles` that one token takes.

        `count` returns the cycles of a sampled graph.
        """
        network = Network(self.architecture, Blanks(self.format), self.pod)
        prefill = self.sequences * self._prefill(network, config, count)
        byte_cycles = depths.row_cycles(config) / config.cols
        weights = network.weight_bytes * byte_cycles
        cache = network.cache_bytes(self.context) * byte_cycles
        macs = network.weights + network.attention_macs(self.context)
        gain = macs / (config.rows * config.cols) - cache  # on memory, with each sequence
        feeding = max(weights, network.weights / config.cols)  # the array takes a row a cycle
        return TokenFigures(
            context=self.context,
            weights=self.format.name,
            prefill_cycles=prefill,
            first_token_ms=(prefill + cycles) / config.clock_mhz / 1e3,
            tokens_per_second=self.sequences * config.clock_mhz * 1e6 / cycles,
            memory_cycles=round(weights + self.sequences * cache),
            ridge_batch=math.ceil(feeding / gain) if gain > 0 else None,
        )

    def _prefill(self, network: Network, config: Config, count: Callable[[Graph], int]) -> int:
        steps = [step for _, step in schedule.batches(self.context - 1, network.share, config)]
        if not steps:
            return 0
        chosen = np.unique(np.linspace(0, len(steps) - 1, _BATCHES).round().astype(int))
        each = [count(self.graph(steps[n], sampled=True)) / steps[n].tokens for n in chosen]
        paces = np.interp(range(len(steps)), chosen, each)
        return round(float(paces @ [step.tokens for step in steps]))
