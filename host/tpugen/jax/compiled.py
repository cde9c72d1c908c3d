"""A JAX function, compiled for one set of shapes and types."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from tpugen.compiler.binary import Binary
from tpugen.compiler.graph import Array
from tpugen.compiler.pipeline import build_floats
from tpugen.jax.tracing import read_jaxpr
from tpugen.runtime.driver import Driver
from tpugen.runtime.resident import Resident, with_room_for_moves
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.registers import Counters
from tpugen.spec.topology import Topology


def require_floats(config: Config, preset: str) -> None:
    if not config.bf16:
        raise InputError(f"JAX needs floating point, which {config} lacks; use the {preset} preset")


def flattened(arguments: Any, transformation: str) -> tuple[list[Any], Any]:
    leaves, structure = jax.tree.flatten(arguments)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        raise InputError(
            f"tpugen.jax.{transformation} must be outermost: write {transformation}(jax.grad(fn))"
        )
    return leaves, structure


class Compiled:
    """`structure` is that of (args, kwargs). It has no `binary` if every result is a constant."""

    def __init__(
        self,
        fn: Callable[..., Any],
        structure: Any,
        types: Sequence[Any],
        config: Config,
        pod: Topology | None = None,
        axis_name: Hashable = None,
    ) -> None:
        axes = [(axis_name, pod.chips)] if pod and axis_name is not None else []
        args, kwargs = jax.tree.unflatten(structure, types)
        jaxpr, self.shapes = jax.make_jaxpr(fn, axis_env=axes, return_shape=True)(*args, **kwargs)
        self._graph, self._results = read_jaxpr(jaxpr, pod, axes)
        self.structure, self._config = jax.tree.structure(self.shapes), config
        self.binary: Binary | None = None
        if self._graph.outputs:
            binary = build_floats(self._graph, config, resident=True)
            self.binary = with_room_for_moves(self._graph, binary, config)
        self._chips: list[Resident] = []

    def run(
        self,
        drivers: Sequence[Driver],
        execute: Callable[[Binary], Sequence[Counters]],
        arguments: Sequence[Sequence[Any]],
    ) -> tuple[list[list[Array]], list[Counters]]:
        """Each chip's results and counters, from each chip's arguments."""
        graph, binary = self._graph, self.binary
        assert binary
        self._chips = self._chips or [Resident(graph, binary, self._config) for _ in drivers]
        chips, moves = list(zip(self._chips, drivers, strict=True)), []
        for (chip, driver), leaves in zip(chips, arguments, strict=True):
            given = zip(graph.inputs, leaves, strict=True)
            moves.append(
                chip.send(driver, {n: np.asarray(x, graph.tensors[n].dtype) for n, x in given})
            )
        counters = [a + b for a, b in zip(moves, execute(binary), strict=True)]
        return [self.results(chip.fetch(driver)) for chip, driver in chips], counters

    def results(self, outputs: dict[str, Array]) -> list[Array]:
        return [np.asarray(outputs.get(tensor.name, tensor.data)) for tensor in self._results]
