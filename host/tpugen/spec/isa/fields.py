"""Defines the kinds of field that instructions declare, each with its legal values and meaning."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

from tpugen.spec.config import Config

RangeFor = Callable[[Config], range]


def coordinate_bits(config: Config) -> int:
    """Returns the width of MATMUL's signed coordinates, at which their arithmetic wraps."""
    return (config.buffer_bytes - 1).bit_length() + 2


def coordinate_limit(config: Config) -> int:
    return 1 << (coordinate_bits(config) - 1)


def of(values: range | RangeFor, doc: str, default: Any = dataclasses.MISSING) -> Any:
    legal = values if callable(values) else lambda _: values
    return dataclasses.field(default=default, metadata={"values": legal, "doc": doc})


def count(most: int | Callable[[Config], int], doc: str) -> Any:
    return of(lambda c: range(1, (most(c) if callable(most) else most) + 1), doc, 1)


def address(doc: str) -> Any:
    return of(lambda c: range(c.buffer_bytes), doc, 0)


def stride(doc: str) -> Any:
    return of(lambda c: range(coordinate_limit(c)), doc, 0)


def coordinate(doc: str) -> Any:
    return of(lambda c: range(-coordinate_limit(c), coordinate_limit(c)), doc, 0)


def int8(doc: str, default: int = 0) -> Any:
    return of(range(-128, 128), doc, default)


def unsigned(bits: int, doc: str) -> Any:
    return of(range(1 << bits), doc, 0)


def signed(bits: int, doc: str) -> Any:
    return of(range(-1 << bits - 1, 1 << bits - 1), doc, 0)


def choice(names: type[enum.IntEnum], doc: str, legal: RangeFor | None = None) -> Any:
    return of(legal or range(len(names)), doc, names(0))
