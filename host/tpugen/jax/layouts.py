"""Describes how a pod's chips share an array."""

import itertools
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpugen.compiler.frontends.jax.equation import Mesh
from tpugen.compiler.graph.ir import Array
from tpugen.runtime.pods.shares import Box


@dataclass(frozen=True)
class Stacked:
    """Gives each chip one index along `axis`, as `pmap` does."""

    axis: int

    def split(self, whole: Array) -> list[Array]:
        return list(map(np.asarray, np.moveaxis(whole, self.axis, 0)))

    def join(self, parts: list[Array]) -> Array:
        return np.stack(parts, self.axis)

    def box(self, rank: int, share: tuple[int, ...]) -> Box:
        """Returns the elements of the whole array that a chip has, given its share's shape."""
        own = list(map(range, share))
        return (*own[: self.axis], range(rank, rank + 1), *own[self.axis :])


@dataclass(frozen=True)
class Sharded:
    """Gives each chip one block according to a `PartitionSpec`, as `shard_map` does."""

    spec: Any
    mesh: Mesh

    def split(self, whole: Array) -> list[Array]:
        return [whole[self._block(rank, whole.shape)] for rank in range(self.mesh.pod.chips)]

    def join(self, parts: list[Array]) -> Array:
        whole = np.empty(self._whole(parts[0].shape), parts[0].dtype)
        for rank in reversed(range(len(parts))):
            whole[self._block(rank, whole.shape)] = parts[rank]
        return whole

    def box(self, rank: int, share: tuple[int, ...]) -> Box:
        whole = self._whole(share)
        blocks = [*self._block(rank, whole)[:-1], *[slice(None)] * len(whole)]
        return tuple(range(size)[block] for size, block in zip(whole, blocks, strict=False))

    def _whole(self, share: tuple[int, ...]) -> tuple[int, ...]:
        counts = [math.prod(n for _, n in self.mesh.parties(names or ())) for names in self.spec]
        return tuple(
            itertools.starmap(operator.mul, itertools.zip_longest(share, counts, fillvalue=1))
        )

    def _block(self, rank: int, shape: tuple[int, ...]) -> Any:
        places, block = self.mesh.pod.place(rank), []
        for names, size in zip(self.spec, shape, strict=False):
            number = 0
            for axis, chips in self.mesh.parties(names or ()):
                number, size = (
                    number * chips + (rank if axis is None else places[axis]),
                    size // chips,
                )
            block.append(slice(number * size, (number + 1) * size))
        return (*block, ...)


Layout = Stacked | Sharded | None  # with None, each has all of it
