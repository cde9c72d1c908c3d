"""Defines `jit`, which makes a JAX function into a callable that runs on a device."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from tpugen.compiler.frontends.jax.equation import Mesh
from tpugen.compiler.frontends.jax.randomness import to_bits
from tpugen.compiler.frontends.jax.sharding import Edges, mesh_of
from tpugen.jax.arguments import Arguments, Names, Numbers, require_whole_pairs
from tpugen.jax.compiled import Compiled, Transformed, flattened, require_floats
from tpugen.jax.layouts import Layout, Sharded
from tpugen.program import Program, compile_graph
from tpugen.runtime.pods import Pod, Slice, open_pod
from tpugen.runtime.tpu import Tpu
from tpugen.runtime.tpu import open as open_tpu
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError


class Jitted(Transformed):
    """Runs a JAX function on a device when it is called. Get one from `jit`.

    The first call opens the device, and `close` releases it. `counters` holds the counters of the
    last call, and `estimate` models them without running anything.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        device: str | Slice,
        config: Config | None,
        arguments: Arguments,
    ) -> None:
        placed = device if isinstance(device, Slice) else None
        if not (placed or isinstance(device, str)):
            raise InputError(f"a device is a name, or a slice such as pod[0], not {device!r}")
        config = placed.config if placed else config
        super().__init__(fn, config or Config.preset("train"), arguments, placed)
        require_floats(self.config, "train")
        self._device, self._on_a_pod = str(device), config or Config.preset("pod")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        compiled, leaves = self._prepare(args, kwargs)
        jaxpr, mesh = compiled.jaxpr, compiled.mesh
        specs = Edges(jaxpr).specs if mesh else {}

        def layout(var: Any) -> Layout:
            is_cut = isinstance(var, core.Var) and any(specs.get(var, ()))
            return Sharded(specs[var], mesh) if is_cut and mesh else None

        layouts = [list(map(layout, side)) for side in (jaxpr.invars, jaxpr.outvars)]
        avals = [
            jax.core.ShapedArray(x.shape, x.dtype, x.weak_type)
            for x in jax.tree.leaves(compiled.shapes)
        ]
        return self._call(compiled, leaves, (layouts[0], layouts[1]), avals)

    def compile(self, *args: Any, **kwargs: Any) -> Program:
        """Returns the function as a `Program`, for arguments of these shapes and types.

        The donated arguments become the program's state, and the values given here are its first
        values.
        """
        compiled, leaves = self._prepare(args, kwargs)
        if compiled.program is None:
            raise InputError("no result depends on an argument, so there is nothing to compile")
        if compiled.mesh:
            raise InputError("a function with a shard_map runs on a pod, and a program on one chip")
        graph = compiled.graph
        for argument in self._arguments.donated(*self._arguments.wrapped(args, kwargs)):
            require_whole_pairs(graph, argument)
        first = {}
        for name, leaf in zip(graph.inputs, leaves, strict=True):
            if name in graph.state:
                if isinstance(leaf, jax.ShapeDtypeStruct):
                    raise InputError(f"{name} is donated, so give its first value, not its shape")
                first[name] = np.array(to_bits(leaf), graph.tensors[name].dtype)
        return compile_graph(dataclasses.replace(graph, first_state=first), compiled.config)

    def _prepare(self, args: tuple, kwargs: dict[str, Any]) -> tuple[Compiled, list[Any]]:
        leaves, structure = flattened(self._arguments.wrapped(args, kwargs), "jit")
        return self._compiled_for(structure, list(map(jax.typeof, leaves))), leaves

    def _machine(self, jaxpr: core.Jaxpr) -> tuple[Config, Mesh | None]:
        mesh = mesh_of(jaxpr)
        if placed := self._placed:
            wanted, found = (
                [n for n in pod.sizes if n > 1] if pod else []
                for pod in (mesh and mesh.pod, placed.topology)
            )
            if wanted != found:
                needs = f"a mesh of {mesh.pod}" if mesh else "no shard_map, and so needs one chip"
                raise InputError(f"the function has {needs}, and its slice is {placed.topology}")
        if not mesh:
            return self.config, None
        mesh.pod.require_ports(self._on_a_pod)
        return self._on_a_pod, mesh

    def _open(self, compiled: Compiled) -> Tpu | Pod:
        if compiled.mesh:
            return open_pod(str(compiled.mesh.pod), self._device, compiled.config)
        return open_tpu(self._device, compiled.config)


def jit(
    fn: Callable[..., Any] | None = None,
    device: str | Slice = "rtl",
    config: Config | None = None,
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
) -> Any:
    """Wraps `fn`, a function of pytrees of arrays, so that all of it runs on the device.

    The device has the `train` preset by default. The function is compiled whenever `jax.jit` would
    compile it, and its results stay on the device until they are read.

    A function with a `jax.shard_map` inside runs on a pod of the mesh's shape, which has the `pod`
    preset by default. `device` may also be a slice of an open pod, on which a call returns futures
    at once. Without `fn`, this returns a decorator.
    """

    def wrap(fn: Callable[..., Any]) -> Jitted:
        chosen = (donate_argnums, donate_argnames), (static_argnums, static_argnames)
        return Jitted(fn, device, config, Arguments(fn, *chosen))

    return wrap if fn is None else wrap(fn)
