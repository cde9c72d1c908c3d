"""Defines the formats in which weight memory holds a matrix."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tpugen.compiler.graph.ir import Array, zeros
from tpugen.spec.config import unknown_name

BF16 = ml_dtypes.bfloat16


@dataclass(frozen=True)
class Matrix:
    """Holds a matrix's `values` as [input, output], and a row of `scales` for each input group."""

    values: Array
    scales: Array | None = None


@dataclass(frozen=True)
class WeightFormat:
    name: str
    dtype: type
    bits: int
    largest: int = 0  # that a scale takes the largest weight to; 0 has no scales
    group: int = 0  # inputs that share a scale; 0 is all of them

    def encoded(self, weights: Array) -> Matrix:
        if not self.largest:
            return Matrix(np.ascontiguousarray(weights.astype(self.dtype)))
        size, encode = self.group or len(weights), _in_nibbles if self.group else self._by_peak
        groups = (weights[n : n + size].astype(np.float32) for n in range(0, len(weights), size))
        values, scales = zip(*map(encode, groups), strict=True)
        return Matrix(np.ascontiguousarray(np.vstack(values)), np.vstack(scales))

    def blank(self, inputs: int, outputs: int) -> Matrix:
        """Returns a stand-in matrix that takes almost no memory, but compiles like a real one."""
        if not self.largest:
            return Matrix(zeros((inputs, outputs), self.dtype))
        values: Array = np.zeros((inputs, outputs), self.dtype)
        values[0, 0] = self.largest
        return Matrix(values, varied((self._groups(inputs), outputs)).astype(BF16))

    def nbytes(self, inputs: int, outputs: int) -> int:
        scales = self._groups(inputs) * outputs * bool(self.largest)
        return inputs * outputs * self.bits // 8 + scales * np.dtype(BF16).itemsize

    def _groups(self, inputs: int) -> int:
        return -(-inputs // (self.group or inputs))

    def _by_peak(self, weights: Array) -> tuple[Array, Array]:
        scales = _scales(np.abs(weights).max(axis=0) / self.largest)
        steps = np.clip(weights / scales.astype(np.float32), -self.largest, self.largest)
        return (np.rint(steps) if self.dtype is np.int8 else steps).astype(self.dtype), scales


FORMATS = {
    each.name: each
    for each in (
        WeightFormat("bf16", BF16, 16),
        WeightFormat("fp8", ml_dtypes.float8_e4m3fn, 8, largest=448),
        WeightFormat("int8", np.int8, 8, largest=127),
        WeightFormat("int4", np.int8, 4, largest=7, group=64),
    )
}


def weight_format(name: str) -> WeightFormat:
    if name not in FORMATS:
        raise unknown_name("weight format", str(name), FORMATS)
    return FORMATS[name]


def varied(shape: tuple[int, ...]) -> Array:
    """Returns an array of varied numbers, to stand in for a real vector.

    An array of equal numbers would compile to an immediate.
    """
    return np.resize(np.array([1, 2, 3], np.float32), shape)


def _scales(reals: Array) -> Array:
    return np.where(np.abs(reals) < 1e-30, 1, reals).astype(BF16)


def _in_nibbles(weights: Array) -> tuple[Array, Array]:
    """Quantises a group of weights to four bits, and returns them with their scales.

    Each scale has the sign that takes its largest weight to −8, so that all 16 values are used.
    """
    low, high = weights.min(axis=0), weights.max(axis=0)
    scales = _scales(np.where(-low > high, low, high) / -8)
    return np.clip(np.rint(weights / scales.astype(np.float32)), -8, 7).astype(np.int8), scales
