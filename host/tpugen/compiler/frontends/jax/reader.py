"""Reads a jaxpr into the graph IR. JAX itself works out whatever depends on no argument."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.extend import core, source_info_util

from tpugen.compiler.frontends.jax import collectives, randomness
from tpugen.compiler.frontends.jax.control import CONTROL
from tpugen.compiler.frontends.jax.equation import OPERATOR, Equation, Mesh, Unsupported
from tpugen.compiler.frontends.jax.expansions import expansion_of
from tpugen.compiler.frontends.jax.primitives import RULES
from tpugen.compiler.frontends.jax.randomness import RANDOM, described, is_key
from tpugen.compiler.frontends.jax.sharding import Edges
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Graph, Tensor, check_size
from tpugen.compiler.graph.rewrites.trimming import trim_control
from tpugen.spec.errors import InputError
from tpugen.spec.formats import TYPES

# These only wrap another jaxpr, which is traced in their place.
_CALLS = {
    **dict.fromkeys(("jit", "pjit", "checkpoint", "remat", "remat2"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
# And these give their operands.
HINTS = (
    *("copy", "stop_gradient", "name", "optimization_barrier", "device_put"),
    *("pvary", "reshard", "sharding_constraint"),
)


def read_jaxpr(
    closed: core.ClosedJaxpr, mesh: Mesh | None = None, *, unroll: bool = False
) -> tuple[Graph, list[Tensor]]:
    """Returns a jaxpr's graph, and the tensor of each result.

    Inputs and outputs are named by their paths in the pytrees. An empty result is not an output. On
    a pod, the graph has one more input, the chip's rank, and its sharded `Edges` are one chip's
    parts. With `unroll`, short scans are written out, and what follows from their counters is
    constant.
    """
    jaxpr, edges = closed.jaxpr, Edges(closed.jaxpr)
    tracer = _Tracer(mesh, edges, unroll)
    names = _names(jaxpr.debug_info.arg_names, len(jaxpr.invars), "argument")
    inputs = [
        tracer.argument(n, edges.own(var)) for n, var in zip(names, jaxpr.invars, strict=True)
    ]
    results = tracer.call(closed, inputs)
    inputs += [tracer.rank] * bool(mesh)
    if tracer.refusals:
        raise InputError(
            f"cannot compile {'; '.join(tracer.refusals)}. "
            "docs/training.md lists the primitives and the types that tpugen has"
        )
    builder, taken = tracer.builder, {tensor.name for tensor in inputs}
    for number, name in enumerate(_names(jaxpr.debug_info.result_paths, len(results), "result")):
        result = results[number]
        if result.data is not None:
            results[number] = builder.constant(name, result.data)
            continue
        own = builder.reshaped(result, result.shape) if result.name in taken else result
        taken.add((named := builder.renamed(own, name)).name)
        results = [named if tensor is own else tensor for tensor in results]
        results[number] = named
    outputs = (tensor.name for tensor in results if tensor.size)
    return trim_control(builder.graph((tensor.name for tensor in inputs), outputs)), results


def _names(paths: Any, count: int, role: str) -> list[str]:
    return [path or f"{role} {n}" for n, path in enumerate(paths or [""] * count)]


def _needed(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    needed, equations = {var for var in jaxpr.outvars if isinstance(var, core.Var)}, []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or needed.intersection(equation.outvars):
            equations.append(equation)
            needed.update(var for var in equation.invars if isinstance(var, core.Var))
    return reversed(equations)


class _Tracer:
    """Translates a jaxpr's equations into the graph.

    It goes on past what it cannot compile, so that one message lists it all.
    """

    def __init__(self, mesh: Mesh | None, edges: Edges, unroll: bool) -> None:
        self._mesh, self._edges, self._unroll = mesh, edges, unroll
        self.rank = Tensor("the rank", (), "int32")
        self.builder = Builder([self.rank])
        self.refusals: dict[str, None] = {}
        self._place = "an unknown line"
        self._made: dict[Hashable, list[Tensor]] = {}

    def argument(self, name: str, aval: Any) -> Tensor:
        tensor = Tensor(self.builder.fresh(name), *described(aval))
        if tensor.dtype not in TYPES:
            self.refusals[f"{tensor.name}, which is {tensor.dtype}"] = None
        check_size(tensor.name, tensor.shape)
        self.builder.tensors[tensor.name] = tensor
        return tensor

    def call(self, closed: Any, arguments: Sequence[Tensor]) -> list[Tensor]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        constants = map(self._constant, getattr(closed, "consts", ()))
        known |= zip(jaxpr.constvars, constants, strict=True)

        def read(var: Any) -> Tensor:
            if isinstance(var, core.Literal):
                return self._constant(np.asarray(var.val, described(var.aval)[1]))
            return known[var]

        caller = self._place
        for equation in _needed(jaxpr):
            self._place = source_info_util.summarize(equation.source_info) or caller
            results = self._equation(equation, [read(var) for var in equation.invars])
            known |= zip(equation.outvars, results, strict=True)
        return [read(var) for var in jaxpr.outvars]

    def _subgraph(self, closed: Any, arguments: Sequence[Tensor]) -> Graph:
        outer, place = self.builder, self._place
        self.builder = inner = outer.nested()
        inner.tensors |= {tensor.name: tensor for tensor in (*arguments, self.rank)}
        outputs = tuple(tensor.name for tensor in self.call(closed, arguments))
        self.builder, self._place = outer, place
        unasked = (self.rank.name,) * bool(self._mesh)
        return Graph(inner.tensors, tuple(inner.nodes), unasked, outputs)

    def _constant(self, value: Any) -> Tensor:
        if described(value)[1].startswith("key"):  # only JAX can use one of another generator
            return Tensor(self.builder.fresh("key"), *described(value), data=value)
        # A copy, as its owner may change a numpy array that the function closed over.
        return self.builder.constant("constant", np.array(randomness.to_bits(value)))

    def _equation(self, equation: core.JaxprEqn, operands: list[Tensor]) -> list[Tensor]:
        name, parameters = equation.primitive.name, equation.params
        if name in HINTS:
            return operands
        if name in _CALLS:
            return self.call(parameters[_CALLS[name]], operands)
        if name == "cond" and (index := operands[0].data) is not None:
            return self.call(parameters["branches"][int(index)], operands[1:])
        if name == "shard_map":
            return self._shard_map(equation, operands)
        hint = str(parameters["op"]).lower() if equation.primitive is OPERATOR else name
        results = [Tensor(self.builder.fresh(hint), *described(v.aval)) for v in equation.outvars]
        e = Equation(self.builder, operands, results, parameters, self._mesh)
        if results and not any(tensor.size for tensor in results):
            return [self._constant(np.zeros(tensor.shape, tensor.dtype)) for tensor in results]
        if name == "axis_index":
            return self._traced(functools.partial(collectives.place_along, e), [self.rank])
        is_pure = not equation.effects and equation.primitive is not OPERATOR
        if is_pure and all(tensor.data is not None for tensor in operands):
            return self._folded(equation, operands)
        key = (self.builder, equation.primitive, *parameters.items(), *operands)
        try:
            if key not in self._made:  # JAX leaves it to its compiler to notice repeats
                self._made[key] = self._translate(equation, e)
            return self._made[key]
        except Unsupported as how:
            what = f"{name} {how}".strip()
            self.refusals[f"the primitive {what} at {self._place}"] = None
            self.builder.tensors |= {tensor.name: tensor for tensor in results}
            return results

    def _folded(self, equation: core.JaxprEqn, operands: list[Tensor]) -> list[Tensor]:
        with jax.ensure_compile_time_eval():
            given = (
                t.data if t.dtype.startswith("key") else randomness.from_bits(t.data, var.aval)
                for t, var in zip(operands, equation.invars, strict=True)
            )
            values = equation.primitive.bind(*given, **_unsharded(equation.params))
            return list(map(self._constant, jax.tree.leaves(values)))

    def _traced(
        self, function: Callable[..., Any], operands: Sequence[Tensor], avals: Sequence[Any] = ()
    ) -> list[Tensor]:
        """Traces `function` on the operands, and returns the tensors that it makes.

        The function sees the operands with their own types, or as `avals` if those are given.
        """
        types = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in avals or operands)
        trace = jax.make_jaxpr(function, axis_env=self._mesh.sizes if self._mesh else None)
        return self.call(trace(*types), operands)

    def _shard_map(self, equation: core.JaxprEqn, operands: list[Tensor]) -> list[Tensor]:
        """Translates a `shard_map`, by running its body on this chip's shards.

        Outside a `shard_map`, every chip has all of each array, unless that is one of the `Edges`.
        """
        body, shards, wholes = equation.params["jaxpr"], [], []
        for x, spec, var in zip(operands, equation.params["in_specs"], body.invars, strict=True):
            shards += self._traced(
                functools.partial(collectives.own_shard, spec, described(var.aval)[0]), [x]
            )
        made = self.call(body, shards)
        for x, spec, var in zip(made, equation.params["out_specs"], equation.outvars, strict=True):
            gather = functools.partial(collectives.all_shards, spec)
            wholes += [x] if var in self._edges.specs else self._traced(gather, [x])
        return wholes

    def _translate(self, equation: core.JaxprEqn, e: Equation) -> list[Tensor]:
        name, avals = equation.primitive.name, [var.aval for var in cast(Any, equation.invars)]
        if odd := {tensor.dtype for tensor in e.results} - {*TYPES}:
            raise Unsupported(f"to {min(odd)}")
        if odd := {tensor.dtype for tensor in e.operands} - {*TYPES}:
            raise Unsupported(f"on {min(odd)}")
        e.parameters = _unsharded(e.parameters)
        if name in RANDOM:
            return self._traced(functools.partial(RANDOM[name], e), e.operands)
        if name not in CONTROL and any(is_key(aval.dtype) for aval in avals):
            return self._traced(functools.partial(randomness.on_halves, equation, e), e.operands)
        if expansion := expansion_of(equation.primitive, e, self._unroll):
            return self._traced(functools.partial(expansion, e), e.operands, avals)
        if name in CONTROL:
            return CONTROL[name](e, self._subgraph)
        if name in RULES:
            RULES[name](e)
        elif equation.primitive is OPERATOR:
            e.emit(e["op"])
        else:
            raise Unsupported
        return [self.builder.tensors[tensor.name] for tensor in e.results]


def _unsharded(parameters: Any) -> dict[str, Any]:
    """Returns a primitive's parameters with any sharding set to None.

    A sharding names a mesh, which is not there when a primitive is bound again.
    """
    return {name: None if name.endswith("sharding") else x for name, x in parameters.items()}
