"""Tracks what a TFLite model keeps between runs: resource variables and variable tensors."""

import dataclasses
from collections.abc import Hashable, Iterable

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Array, Graph, Node, Refusal, Tensor, check_size
from tpugen.spec.errors import InputError


class Variables:
    """Tracks each variable's current value.

    A variable that is read before it is assigned becomes part of the graph's state.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self.handles: dict[str, tuple[str, str]] = {}  # by tensor: its container, and its name
        self._now: dict[Hashable, Tensor] = {}
        self._first: dict[Hashable, Array] = {}
        self._state: dict[Hashable, Tensor] = {}

    def read(self, key: Hashable, like: Tensor) -> Tensor:
        """Returns a variable's current value.

        If nothing gave it a first value, it starts at its zero point if it is int8, and otherwise
        at 0.
        """
        if key not in self._now:
            if key not in self._first:
                check_size(like.name, like.shape)
                zero = like.quantization.zero_points[0] if like.quantization else 0
                self._first[key] = np.full(like.shape, zero * (like.dtype == "int8"), like.dtype)
            first = self._first[key]
            state = dataclasses.replace(like, shape=first.shape, dtype=first.dtype.name, data=None)
            self._builder.tensors[state.name] = self._now[key] = self._state[key] = state
        return self._now[key]

    def assign(self, key: Hashable, tensor: Tensor) -> None:
        self._now[key] = tensor

    def require_untouched(self) -> None:
        if self._now:
            raise Refusal("it must come before any use of a variable")

    def settle(self) -> None:
        """Makes the values assigned so far the variables' first values.

        Those assignments do not happen again in a run.
        """
        if self._state or any(tensor.data is None for tensor in self._now.values()):
            raise Refusal("it must give the variables only constants")
        self._first |= {key: np.asarray(tensor.data) for key, tensor in self._now.items()}
        self._now.clear()

    def graph(self, inputs: Iterable[str], outputs: Iterable[str]) -> Graph:
        builder, state = self._builder, {}
        for key, old in self._state.items():
            last = self._now[key]
            if (last.size, last.dtype) != (old.size, old.dtype):
                raise InputError(
                    f"the variable {old.name!r} must stay {old.dtype}{list(old.shape)}, and it is "
                    f"assigned {last.dtype}{list(last.shape)}"
                )
            # A node of its own, even for a constant, as only what a run makes can be state.
            new = builder.like(old, "next")
            builder.tensors[new.name], state[old.name] = new, new.name
            builder.nodes.append(Node(ops.Reshape(), (last.name,), (new.name,)))
        graph = builder.graph((*inputs, *state), (*outputs, *state.values()))
        first = {old.name: self._first[key] for key, old in self._state.items()}
        return dataclasses.replace(graph, state=state, first_state=first)
