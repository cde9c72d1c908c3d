"""`jit`: a JAX function as a callable that runs on a device."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from tpugen.compiler.graph import Graph, Tensor
from tpugen.compiler.pipeline import build_floats
from tpugen.jax.tracing import read_jaxpr
from tpugen.runtime.device import connect
from tpugen.runtime.driver import Driver
from tpugen.runtime.resident import Resident
from tpugen.spec.config import Config, require_match
from tpugen.spec.errors import InputError
from tpugen.spec.registers import Counters


@dataclass(frozen=True)
class _Compiled:
    graph: Graph
    results: list[Tensor]
    structure: Any
    program: Resident | None  # none if every result is a constant


class Jitted:
    """Get one from `jit`. `counters` are those of its last call. The first opens the device."""

    def __init__(self, fn: Callable[..., Any], device: str, config: Config) -> None:
        functools.update_wrapper(self, fn)
        self.config, self.counters = config, Counters()
        self._fn, self._device = fn, device
        self._compiled: dict[Any, _Compiled] = {}
        self._driver: Driver | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            raise InputError("tpugen.jax.jit must be outermost: write jit(jax.grad(fn))")
        types = tuple(map(jax.typeof, leaves))
        if (key := (structure, types)) not in self._compiled:
            self._compiled[key] = self._compile(args, kwargs)
        compiled, values, self.counters = self._compiled[key], dict[str, Any](), Counters()
        if compiled.program:
            self._driver = self._driver or Driver(connect(self._device, self.config))
            require_match(self.config, self._driver.config)
            arrays = (np.asarray(leaf, own.dtype) for leaf, own in zip(leaves, types, strict=True))
            given = dict(zip(compiled.graph.inputs, arrays, strict=True))
            values, self.counters = compiled.program.run(self._driver, given)
        results = (jax.numpy.asarray(values.get(t.name, t.data)) for t in compiled.results)
        return jax.tree.unflatten(compiled.structure, results)

    def close(self) -> None:
        """Release the device. A later call opens it again."""
        if self._driver:
            self._driver.device.close()
        self._driver = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _compile(self, args: tuple, kwargs: dict[str, Any]) -> _Compiled:
        jaxpr, shapes = jax.make_jaxpr(self._fn, return_shape=True)(*args, **kwargs)
        graph, results = read_jaxpr(jaxpr)
        program = None
        if graph.outputs:
            program = Resident(graph, build_floats(graph, self.config), self.config)
        return _Compiled(graph, results, jax.tree.structure(shapes), program)


def jit(fn: Callable[..., Any], device: str = "rtl", config: Config | None = None) -> Jitted:
    """`fn` over pytrees of arrays, all on the device, by default with the `train` preset.

    It is compiled once for each set of shapes and types. An argument that the device still holds,
    as an argument or a result of the call before, is not sent again.
    """
    config = config or Config.preset("train")
    if not config.bf16:
        raise InputError(f"JAX needs floating point, which {config} lacks; use the train preset")
    return Jitted(fn, device, config)
