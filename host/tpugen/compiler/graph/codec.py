"""Converts a graph to and from data that JSON can hold.

The types of the graph's fields say how each is stored, and are checked on reading.
"""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from tpugen.compiler.graph import operators  # noqa: F401  (it fills OPERATORS)
from tpugen.compiler.graph.ir import OPERATORS, Array, Graph, Operator, Tensor

Store = Callable[[bytes], Any]  # keeps an array's bytes, and gives what refers to them
Fetch = Callable[[Any], bytes]
_NOT_FINITE = ("inf", "-inf", "nan")


def encode(value: Any, store: Store) -> Any:
    """Returns a graph, or any part of one, as data that JSON can hold.

    An operator is stored as its name and its attributes.
    """
    match value:
        case np.ndarray():
            return {
                "dtype": value.dtype.name,
                "shape": [*value.shape],
                "at": store(value.tobytes()),
            }
        case Operator():
            return [value.name, encode(vars(value), store)]
        case Mapping():
            return {name: encode(item, store) for name, item in value.items()}
        case tuple():
            return [encode(item, store) for item in value]
        case slice():
            return [value.start, value.stop, value.step]
        case float() if not math.isfinite(value):
            return str(value)
    return encode(vars(value), store) if dataclasses.is_dataclass(value) else value


def decode(plain: Any, fetch: Fetch) -> Graph:
    """Rebuilds a graph from the data that `encode` gave.

    Data that makes no sense raises ValueError, TypeError or LookupError.
    """
    try:
        return _decoded(Graph, plain, fetch)
    except RecursionError:
        raise ValueError("its subgraphs are nested too deeply") from None


def _decoded(kind: Any, plain: Any, fetch: Fetch) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind == Array:
        dtype = np.dtype(_decoded(str, plain["dtype"], fetch))
        shape = _decoded(tuple[int, ...], plain["shape"], fetch)
        return np.frombuffer(fetch(plain["at"]), dtype).reshape(shape)
    if kind is Operator:
        name, attributes = plain
        return _decoded(OPERATORS[name], attributes, fetch)
    if kind is slice:
        return slice(*_decoded(tuple[int | None, int | None, int | None], plain, fetch))
    if origin in (types.UnionType, typing.Union):  # of two, and the second is None or a word
        return _decoded(parts[plain is None or type(plain) is str], plain, fetch)
    if origin is tuple and type(plain) is list:
        kinds = parts[:1] * len(plain) if parts[-1] is ... else parts
        return tuple(_decoded(own, item, fetch) for own, item in zip(kinds, plain, strict=True))
    if origin is Mapping and type(plain) is dict:
        return {name: _decoded(parts[1], item, fetch) for name, item in plain.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and type(plain) is dict:
        fields = _field_types(kind)
        return _checked(kind(**{n: _decoded(fields[n], item, fetch) for n, item in plain.items()}))
    if kind is float and plain in _NOT_FINITE:
        return float(plain)
    if plain in parts if origin is Literal else _is_a(kind, plain):
        return plain
    raise TypeError(f"{plain!r:.40} is no {kind}")


def _is_a(kind: type, plain: Any) -> bool:
    """Returns whether a value suits a field of that type.

    A whole number suits a float field and stays whole, because a float could not hold every value
    that may pad an int64 tensor.
    """
    return isinstance(plain, int | float) if kind is float else type(plain) is kind


@functools.cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _checked(record: Any) -> Any:
    match record:
        case Tensor(name, shape, dtype, way, data):
            if np.dtype(dtype).name != dtype or not np.can_cast(dtype, complex):
                raise ValueError(f"{name!r} does not hold numbers")
            if data is not None and (data.shape, data.dtype.name) != (shape, dtype):
                raise ValueError(f"{name!r} has the wrong data")
            if way and not (way.scales and way.zero_points):
                raise ValueError(f"{name!r} lacks its scale or its zero point")
        case Graph(tensors=tensors, outputs=outputs, batching=batching):
            if any(name != tensor.name for name, tensor in tensors.items()):
                raise ValueError("a tensor lies under another's name")
            if batching and not batching.mixer and batching.shapes.keys() != set(outputs):
                raise ValueError("its batching is for other outputs")
    return record
