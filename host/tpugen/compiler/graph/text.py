"""Writes a graph as text for people to read, leaving out the values of large constants."""

import dataclasses
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tpugen.compiler.graph.ir import Graph, Operator, Tensor

_FEW = 6  # values that are listed in full


def lines(graph: "Graph") -> Iterator[str]:
    """Yields the lines of a graph's text. Each constant comes just before its first reader."""
    shown = set(graph.inputs)

    def constants(names: tuple[str, ...]) -> Iterator[str]:
        for tensor in (graph.tensors[name] for name in names if name not in shown):
            shown.add(tensor.name)
            if tensor.data is not None:
                yield f"constant {_declared(tensor)} = {_summary(tensor.data)}"

    for name in graph.inputs:
        yield f"{'state' if name in graph.state else 'input'} {_declared(graph.tensors[name])}"
    for node in graph.nodes:
        yield from constants(node.inputs)
        arguments = ", ".join([*map(_name, node.inputs), *_attributes(node.op)])
        yield f"{', '.join(map(_declared, graph.results(node)))} = {node.op}({arguments})"
        for subgraph in node.op.subgraphs:
            yield from ("  {", *(f"    {line}" for line in lines(subgraph)), "  }")
    yield from constants(graph.outputs)
    yield f"output {', '.join(map(_name, graph.outputs))}"
    yield from (f"next {_name(old)} = {_name(new)}" for old, new in graph.state.items())


def _name(name: str) -> str:
    return name if re.fullmatch(r"[\w/.#]+", name) else repr(name)


def _declared(tensor: "Tensor") -> str:
    text = f"{_name(tensor.name)}: {tensor.dtype}[{','.join(map(str, tensor.shape))}]"
    if way := tensor.quantization:
        text += f" scale {_summary(way.scales)} zero {_summary(way.zero_points)}"
    return text


def _summary(values: Any) -> str:
    values = np.asarray(values)
    if values.size > _FEW:
        with np.errstate(invalid="ignore"):
            ends = dict.fromkeys(map(_number, (values.min(), values.max())))
        return "..".join(ends)
    listing = ", ".join(map(_number, values.ravel()))
    return listing if values.size == 1 else f"({listing})"


def _number(value: Any) -> str:
    return str(value) if isinstance(value, np.integer) else f"{float(value):.4g}"


def _attributes(op: "Operator") -> Iterator[str]:
    """Yields the text of each attribute that is neither a subgraph nor at its default."""
    for field in sorted(dataclasses.fields(op), key=lambda field: field.kw_only is True):
        value = getattr(op, field.name)
        is_nested = any(value is own for own in (op.subgraphs, *op.subgraphs)) and op.subgraphs
        if value != field.default and not is_nested:
            yield f"{field.name}={_attribute(value)}"


def _attribute(value: Any) -> str:
    match value:
        case slice(start=start, stop=stop, step=step):
            bounds = (start, stop, step)[: 2 + bool(step)]
            return ":".join("" if n is None else str(n) for n in bounds)
        case (int() | float(), *_) if len(value) > 2 * _FEW:
            return _summary(value)
        case tuple():
            return f"({', '.join(map(_attribute, value))})"
        case float():
            return f"{value:.4g}"
    return str(value)
