"""Translates JAX's loops and branches into the graph's.

Constants that they only read go into the subgraphs.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tpugen.compiler.frontends.jax.equation import Equation
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Graph, Node, Tensor

# A jaxpr's graph, on those tensors. Its inputs are only what it takes unasked: the chip's rank.
Trace = Callable[[Any, Sequence[Tensor]], Graph]


def scan(e: Equation, trace: Trace) -> list[Tensor]:
    first, count = e["num_consts"], e["num_carry"]
    fixed, varying = e.operands[:first], e.operands[first:]
    if not e["length"]:
        return [*varying[:count], *(_empty(e, y) for y in e.results[count:])]
    inner = [_inside(e, t, t.shape[n >= count :]) for n, t in enumerate(varying)]
    body = trace(e["jaxpr"], [*fixed, *inner])
    invariants = _invariants(body, fixed)
    body = _with_ends(body, [*invariants, *inner], e.results)
    carries = len(_names(varying[:count]))
    op = ops.Scan(body, int(e["length"]), len(invariants), carries, bool(e["reverse"]))
    return _emit(e, op, [*invariants, *varying])


def while_loop(e: Equation, trace: Trace) -> list[Tensor]:
    middle, first = e["cond_nconsts"], e["cond_nconsts"] + e["body_nconsts"]
    fixed, carries = e.operands[:first], e.operands[first:]
    inner = [_inside(e, tensor, tensor.shape) for tensor in carries]
    condition = trace(e["cond_jaxpr"], [*fixed[:middle], *inner])
    body = trace(e["body_jaxpr"], [*fixed[middle:], *inner])
    invariants = _invariants(body, fixed)
    condition = _with_ends(condition, [*invariants, *inner])
    body = _with_ends(body, [*invariants, *inner], e.results)
    return _emit(e, ops.While(condition, body, len(invariants)), [*invariants, *carries])


def cond(e: Equation, trace: Trace) -> list[Tensor]:
    index, *operands = e.operands
    branches = [trace(branch, operands) for branch in e["branches"]]
    arguments = _invariants(branches[0], operands)
    op = ops.Switch(tuple(_with_ends(branch, arguments, e.results) for branch in branches))
    return _emit(e, op, [index, *arguments])


def _inside(e: Equation, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Returns a subgraph's input for an operand that changes from step to step."""
    inner = e.builder.like(tensor, "step", shape=shape)
    return inner if inner.size else _empty(e, inner)


def _empty(e: Equation, tensor: Tensor) -> Tensor:
    return e.builder.constant("empty", np.zeros(tensor.shape, tensor.dtype))


def _names(tensors: Iterable[Tensor]) -> tuple[str, ...]:
    """Returns the names of the tensors that are not empty.

    An empty tensor is a constant wherever it is, so no node takes or gives one.
    """
    return tuple(tensor.name for tensor in tensors if tensor.size)


def _invariants(subgraph: Graph, operands: Sequence[Tensor]) -> list[Tensor]:
    unasked = (subgraph.tensors[name] for name in subgraph.inputs)
    return list({t.name: t for t in (*operands, *unasked) if t.data is None}.values())


def _with_ends(subgraph: Graph, inputs: Sequence[Tensor], results: Sequence[Tensor] = ()) -> Graph:
    """Returns the subgraph with the given inputs, and without the outputs for empty results."""
    empty = {number for number, tensor in enumerate(results) if not tensor.size}
    outputs = tuple(name for number, name in enumerate(subgraph.outputs) if number not in empty)
    tensors = {**subgraph.tensors, **{tensor.name: tensor for tensor in inputs}}
    return dataclasses.replace(subgraph, tensors=tensors, inputs=_names(inputs), outputs=outputs)


def _emit(e: Equation, op: ops.Control, operands: Sequence[Tensor]) -> list[Tensor]:
    e.builder.nodes.append(Node(op, _names(operands), _names(e.results)))
    e.builder.tensors |= {tensor.name: tensor for tensor in e.results}
    return [tensor if tensor.size else _empty(e, tensor) for tensor in e.results]


CONTROL: dict[str, Callable[[Equation, Trace], list[Tensor]]] = {
    "scan": scan,
    "while": while_loop,
    "cond": cond,
}
