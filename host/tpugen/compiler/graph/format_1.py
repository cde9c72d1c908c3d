"""Reads the graphs of format 1 program files, which had untyped attributes and computed scales."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tpugen.compiler.graph import codec
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Array, Graph
from tpugen.compiler.graph.rewrites.computed import Given, emit_product


def decode_format_1(plain: dict[str, Any], arrays: Mapping[str, Array]) -> Graph:
    """Decodes a graph of format 1. `arrays` has the data of the nth tensor as "tensor{n}"."""
    tensors, given_by = {}, {}
    for number, tensor in enumerate(plain["tensors"]):
        name, way, key = tensor["name"], tensor["quantization"], f"tensor{number}"
        tensors[name] = tensor = dict(tensor)
        if way is not None:
            tensor["quantization"] = way = dict(way)
            given_by[name] = way.pop("given_by")
        if key in arrays:
            tensor["data"] = {"dtype": tensor["dtype"], "shape": tensor["shape"], "at": key}
    nodes = [
        {
            "op": [n["op"], _attributes(n["attributes"])],
            "inputs": n["inputs"],
            "outputs": n["outputs"],
        }
        for n in plain["nodes"]
    ]
    plain = plain | {"tensors": tensors, "nodes": nodes}
    graph = codec.decode(plain, lambda at: arrays[at].tobytes())
    return _with_plain_products(graph, given_by)


def _attributes(old: dict[str, Any]) -> dict[str, Any]:
    new = {}
    for name, value in old.items():
        match name, value:
            case "activation", str():
                value = list(ops.ACTIVATIONS[value])
            case "padding", "VALID":
                value = list(map(list, ops.UNPADDED))
            case "layout", _:
                name, value = "channels_first", value == "NCHW"
            case "adj_y", _:
                name = "transposed"
            case "last", _:
                value = bool(value)
            case "slices", _:
                value = [codec.encode(slice(*bounds), bytes) for bounds in value]
        new[name] = value
    return new


def _with_plain_products(graph: Graph, given_by: Mapping[str, list[str | None]]) -> Graph:
    builder = Builder(graph.tensors.values())
    for node in graph.nodes:
        if not isinstance(node.op, ops.Product):
            builder.nodes.append(node)
            continue
        names = (given_by.get(name, []) for name in (*node.inputs[:2], node.outputs[0]))
        given = [Given(*(graph.tensors[n] if n else None for n in pair)) for pair in names]
        with node.blamed(), np.errstate(all="ignore"):
            emit_product(builder, node.op, graph.operands(node), graph.result(node), given)
    return builder.rewritten(graph)
