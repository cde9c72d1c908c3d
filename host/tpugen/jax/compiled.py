"""Compiles a JAX function into a program for each set of shapes and types, and calls it."""

import abc
import contextlib
import dataclasses
import functools
import itertools
import types
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jax.extend import core

from tpugen.compiler.frontends.jax.equation import Mesh
from tpugen.compiler.frontends.jax.randomness import to_bits
from tpugen.compiler.frontends.jax.reader import read_jaxpr
from tpugen.compiler.frontends.jax.sharding import mesh_of
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Graph, Tensor
from tpugen.compiler.image.stage import HostStage
from tpugen.compiler.lower import tables
from tpugen.compiler.lower.context import has_vector_unit
from tpugen.compiler.plan.allocation import Deployment
from tpugen.jax.arguments import Arguments, paired
from tpugen.jax.arrays import DeviceArray
from tpugen.jax.layouts import Layout
from tpugen.jax.resharding import resharded
from tpugen.program import Program, compile_graph
from tpugen.runtime.chip import Value
from tpugen.runtime.device import Closing
from tpugen.runtime.pods import Pod, Slice
from tpugen.runtime.pods.shares import Share
from tpugen.runtime.runner import Chips, Runner
from tpugen.runtime.tpu import Tpu
from tpugen.spec.config import Config, require_match
from tpugen.spec.errors import InputError
from tpugen.spec.registers import Counters
from tpugen.timing import simulate

Shares = Sequence[Value]  # one for each chip
Layouts = tuple[Sequence[Layout], Sequence[Layout]]  # of the arguments, and of the results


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


class Transformed(Closing):
    """Is the base of what `jit` and `pmap` return: a function that runs on a device.

    It compiles again exactly when JAX traces `fn` again. It opens a device of its own, unless it is
    `placed` on a pod or a slice.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        config: Config,
        arguments: Arguments,
        placed: Pod | Slice | None,
        mesh: Mesh | None = None,
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.config, self._arguments, self._placed = config, arguments, placed
        self._costs: list[Future[Counters]] = []
        self._chips: Tpu | Pod | None = None
        self._chips_are: object = None
        axes = mesh.sizes if mesh else None
        # JAX keeps traces by function, and this one's must not be those of another `jit`.
        self._trace = jax.make_jaxpr(arguments.unwrapping(fn), axis_env=axes, return_shape=True)
        self._compiled: dict[core.Jaxpr, Compiled] = {}

    @abc.abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def _prepare(
        self, args: tuple, kwargs: dict[str, Any]
    ) -> tuple["Compiled", *tuple[Any, ...]]: ...

    @abc.abstractmethod
    def _machine(self, jaxpr: core.Jaxpr) -> tuple[Config, Mesh | None]: ...

    @abc.abstractmethod
    def _open(self, compiled: "Compiled") -> Tpu | Pod: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @property
    def counters(self) -> Counters:
        """Returns the counters of the last call, from its slowest chip.

        On a slice, this waits for that call to end.
        """
        return sum((cost.result() for cost in self._costs), Counters())

    def estimate(self, *args: Any, **kwargs: Any) -> Counters:
        """Returns one chip's counters for such a call, from the cycle model.

        Nothing runs, and only the arguments' shapes and types matter.
        """
        compiled = self._prepare(args, kwargs)[0]
        binaries = compiled.program.binaries if compiled.program else ()
        timings = (
            simulate(binary.code, compiled.config, peers=binary.peers) for binary in binaries
        )
        return sum((timing.counters for timing in timings), Counters())

    def close(self) -> None:
        """Fetches the results still in use, and releases the device. A later call reopens it."""
        if self._chips:
            chips, self._chips = self._chips, None
            if isinstance(chips, Pod):
                chips.abandon()  # a call is left only if it was interrupted
                return
            with contextlib.closing(chips):
                chips.solo.fetch_all()

    def _call(
        self,
        compiled: "Compiled",
        leaves: Sequence[Any],
        layouts: Layouts,
        out_types: Sequence[Any],
    ) -> Any:
        self._costs = []
        chips = self._opened(compiled) if compiled.program else None
        results, costs = compiled.call(chips, leaves, layouts, out_types)
        for cost in costs if not isinstance(chips, Slice) else ():
            cost.result()
        self._costs = costs
        return results

    def _opened(self, compiled: "Compiled") -> Chips:
        if self._placed:
            return self._placed
        if self._chips_are != (wanted := (compiled.config, compiled.mesh and compiled.mesh.pod)):
            self.close()
        self._chips, self._chips_are = self._chips or self._open(compiled), wanted
        require_match(compiled.config, self._chips.config)
        return self._chips

    def _compiled_for(self, structure: Any, avals: Sequence[Any]) -> "Compiled":
        """Returns the function compiled for arguments of these types, compiling it if need be.

        `structure` is the tree structure of (args, kwargs).
        """
        args, kwargs = jax.tree.unflatten(structure, avals)
        closed, shapes = self._trace(*args, **kwargs)
        if closed.jaxpr not in self._compiled:
            donated = list(itertools.chain(*self._arguments.donated(args, kwargs)))
            config, mesh = self._machine(closed.jaxpr)
            own = Deployment(far_state=True, paired=bool(mesh and mesh.pod.paired))
            deployment = self._placed.deployment if self._placed else own
            build = functools.partial(Compiled, closed, shapes, donated, config, mesh, deployment)
            try:
                self._compiled[closed.jaxpr] = build(unroll=False)
            except InputError:  # what the device lacks may be constant in each step of a scan
                self._compiled[closed.jaxpr] = build(unroll=True)
        return self._compiled[closed.jaxpr]


class Compiled:
    """Holds a JAX function compiled for one set of shapes and types.

    Its `program` is None if every result is a constant.
    """

    def __init__(
        self,
        closed: core.ClosedJaxpr,
        shapes: Any,
        donated: Sequence[int],
        config: Config,
        mesh: Mesh | None,
        deployment: Deployment,
        *,
        unroll: bool,
    ) -> None:
        self.jaxpr, self.shapes, self.config, self.mesh = closed.jaxpr, shapes, config, mesh
        graph, self._results = read_jaxpr(closed, mesh, unroll=unroll)
        state = paired([graph.tensors[graph.inputs[n]] for n in donated], self._results)
        self.graph = dataclasses.replace(graph, state=state)
        self.program = _wholly_on_device(self.graph, config, deployment) if graph.nodes else None
        self._may_differ = not mesh_of(closed.jaxpr)
        self._ranks = [Value(np.array(n, np.int32)) for n in range(mesh.pod.chips if mesh else 1)]
        # The last call's JAX arrays. They cannot change, and while they are here keep their ids.
        self._known: dict[tuple[int, Layout], tuple[jax.Array, Shares]] = {}

    def call(
        self,
        chips: Chips | None,
        leaves: Sequence[Any],
        layouts: Layouts,
        out_types: Sequence[Any],
    ) -> tuple[Any, list[Future[Counters]]]:
        """Runs the function, and returns its results and each stage's counters.

        The counters are those of the slowest chip.
        """
        inputs, (in_layouts, out_layouts) = (
            [self.graph.tensors[n] for n in self.graph.inputs],
            layouts,
        )
        given = list(map(functools.partial(self._shares, chips), leaves, in_layouts, inputs))
        # Only a pod's graph has one more input, for the rank.
        columns = dict(zip(self.graph.inputs, [*given, self._ranks], strict=False))
        sample = [{name: own[n] for name, own in columns.items()} for n in range(len(self._ranks))]
        costs = list(Runner(chips, self.program).run([sample])) if chips and self.program else []

        made = (
            [values[t.name] if t.data is None else Value(t.data) for values in sample]
            for t in self._results
        )
        # Of one that is not shared out, `pmap` takes the first chip's, whatever the others made.
        kept = (
            own[:1] * len(own) if self._may_differ and not layout else own
            for own, layout in zip(made, out_layouts, strict=True)
        )
        arrays = list(map(DeviceArray, out_types, kept, out_layouts))
        seen = zip(leaves, in_layouts, given, strict=True)
        self._known = {
            (id(x), how): (x, own)
            for x, how, own in seen
            if isinstance(x, jax.Array) and not all(isinstance(each, Share) for each in own)
        }
        return jax.tree.unflatten(jax.tree.structure(self.shapes), arrays), costs

    def _shares(self, chips: Chips | None, leaf: Any, layout: Layout, tensor: Tensor) -> Shares:
        if known := self._known.get((id(leaf), layout)):
            return known[1]
        if isinstance(leaf, DeviceArray):
            ours = [x for x in leaf.shares if isinstance(chips, Slice) and chips.pod.holds(x)]
            if isinstance(chips, Slice) and len(ours) == len(leaf.shares):
                return resharded((ours, leaf.layout), (chips.ranks, layout, tensor.shape))
            if leaf.layout == layout and len(leaf.shares) == len(self._ranks):
                return leaf.shares
        whole = np.array(to_bits(leaf), tensor.dtype)
        return (
            list(map(Value, layout.split(whole))) if layout else [Value(whole)] * len(self._ranks)
        )


def _wholly_on_device(graph: Graph, config: Config, deployment: Deployment) -> Program:
    program = compile_graph(graph, config, deployment=deployment)
    for stage in program.stages:
        if isinstance(stage, HostStage):
            node, reason = stage.graph.nodes[0], "the device lacks it for these types"
            if not has_vector_unit(config):
                reason = "it needs the vector unit: vector=1, and 1 KiB of buffer for each bank"
            elif isinstance(node.op, ops.Indexing):
                reason = tables.LIMITS
            raise node.refusal(f"a JAX function runs wholly on the device, and {reason}")
    return program
