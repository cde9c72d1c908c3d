"""Turns a TFLite model's own operators into the IR's. A subgraph is written out for each call."""

import functools
from collections.abc import Sequence
from typing import cast

import numpy as np

from tpugen.compiler.frontends.tflite.node import Operator, Stored
from tpugen.compiler.frontends.tflite.reader import RULES, USABLE, Subgraph
from tpugen.compiler.frontends.tflite.variables import Variables
from tpugen.compiler.graph import meanings
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Graph, Refusal, Shapes, Tensor, refuse_unsupported
from tpugen.spec.errors import InputError

_DEEPEST = 8  # of subgraphs inside one another
_MOST_CALLED = 1 << 18  # operators, in all the calls of subgraphs
_WITH_HANDLES = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "WHILE")


class Translation:
    def __init__(self, content: bytes) -> None:
        self._builder = Builder()
        self._variables, self._depth, self._called = Variables(self._builder), 0, 0
        self._subgraph = functools.cache(lambda n: Subgraph(content, n, self._builder.nested()))
        self._stored = functools.cache(lambda number: self._subgraph(number).graph())
        self.main = self._subgraph(0)

    def graph(self, shapes: Shapes, batch: int = 1) -> Graph:
        """Returns the model's graph. Only the inputs and the constants keep their stored shapes."""
        stored = self.main.graph()
        inputs = self.main.given(shapes, batch)
        self._builder.tensors |= {tensor.name: tensor for tensor in inputs}
        outputs = self._translate(stored, self.main.variables, inputs)
        return self._variables.graph(stored.inputs, (tensor.name for tensor in outputs))

    def _call(self, number: int, arguments: Sequence[Tensor]) -> list[Tensor]:
        stored = self._stored(number)
        self._depth, self._called = self._depth + 1, self._called + len(stored.nodes) + 1
        if self._depth > _DEEPEST or self._called > _MOST_CALLED:
            raise Refusal(
                f"subgraphs may nest {_DEEPEST} deep, and run {_MOST_CALLED:,} operators in all"
            )
        given = [
            x if x.is_real else self._builder.relabelled(x, stored.tensors[name].quantization)
            for name, x in zip(stored.inputs, arguments, strict=True)
        ]
        results = self._translate(stored, self._subgraph(number).variables, given)
        self._depth -= 1
        return results

    def _translate(
        self, stored: Graph, variables: set[str], arguments: Sequence[Tensor]
    ) -> list[Tensor]:
        refuse_unsupported(node for node in stored.nodes if str(node.op) not in RULES)
        builder, made = self._builder, {name for node in stored.nodes for name in node.outputs}
        varying = {*made, *stored.inputs, *variables}
        known = {n: t for n, t in stored.tensors.items() if t.data is not None and n not in varying}
        builder.tensors |= known
        known |= zip(stored.inputs, arguments, strict=True)
        variables = variables - made - known.keys()
        for node in stored.nodes:
            results, kind = stored.results(node), str(node.op)
            types = (*USABLE, "resource") if kind in _WITH_HANDLES else USABLE
            meanings.require_types(node, [*stored.operands(node), *results], types)
            if unknown := set(node.inputs) - known.keys() - variables:
                raise node.refusal(f"no earlier operator makes its input {min(unknown)!r}")
            if known.keys() & set(node.outputs):
                raise node.refusal("its output is an input, or another operator's")
            if self._depth:
                results = [builder.like(result, "turn") for result in results]
            with node.blamed(), np.errstate(all="ignore"):
                operands = [
                    known.get(name) or self._variables.read(name, stored.tensors[name])
                    for name in node.inputs
                ]
                own = cast(Stored, node.op), operands, results, self._variables, self._call
                RULES[kind](Operator(builder, node, *own))
                known |= zip(node.outputs, (builder.tensors[t.name] for t in results), strict=True)
        if unmade := set(stored.outputs) - known.keys():
            raise InputError(f"no operator makes the model's output {min(unmade)!r}")
        return [known[name] for name in stored.outputs]
