"""Joins a model to its numbers, to give each step's graph and what a token needs of memory."""

import functools
from dataclasses import dataclass

from tpugen.compiler.frontends.language.architecture import Architecture
from tpugen.compiler.frontends.language.families import FAMILIES
from tpugen.compiler.frontends.language.layers import Layers, Step
from tpugen.compiler.frontends.language.parameters import Blanks, Parameters
from tpugen.compiler.graph.ir import Graph
from tpugen.spec.topology import Topology


@dataclass(frozen=True)
class Network:
    """A network is a language model's architecture together with its parameters.

    On a `pod`, its graphs and its counts are those of one chip's share.
    """

    architecture: Architecture
    parameters: Parameters
    pod: Topology | None = None

    def graph(self, step: Step, capacity: int) -> Graph:
        """Returns the graph of one step.

        `capacity` is the number of places in each cache, which all of a text's steps must agree on.
        """
        layers = Layers(self.architecture, self.parameters, step, capacity, self.pod)
        return layers.graph(FAMILIES[self.architecture.family](layers))

    @property
    def share(self) -> Architecture:
        return self.architecture.share_of(self.pod.chips if self.pod else 1)

    @property
    def weights(self) -> int:
        """Returns the number of weights that each token is multiplied by."""
        return sum(inputs * outputs for inputs, outputs in self._matrices)

    @property
    def weight_bytes(self) -> int:
        """Returns the bytes of the weights that each token is multiplied by, with their scales."""
        return sum(self.parameters.format.nbytes(*shape) for shape in self._matrices)

    def cache_bytes(self, length: int) -> int:
        """Returns the bytes of one sequence's keys and values, in bf16."""
        return length * self.share.layers * 2 * self.share.cached_heads * self.share.head_width * 2

    def attention_macs(self, length: int) -> int:
        return length * self.share.layers * 2 * self.share.heads * self.share.head_width

    @functools.cached_property
    def _matrices(self) -> list[tuple[int, int]]:
        layers = Layers(self.architecture, Blanks(self.parameters.format), Step(1, 1), 1, self.pod)
        FAMILIES[self.architecture.family](layers)
        return layers.matrices
