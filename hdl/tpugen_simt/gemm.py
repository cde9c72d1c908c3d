"""Chooses the tiles of a matrix product, and packs its operands for `kernels/tiles.h`."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tpugen_simt.driver import MOST_CYCLES, Simt
from tpugen_simt.kernel import KERNELS, Array, Kernel, compile_kernel
from tpugen_simt.spec import DOT_MACS, Counters, SimtConfig

_REGISTER_TILES = (1, 2, 4)  # 16 sums and their operands are all that RV32 has registers for
_LONGEST_SLICE = 16
_MOST_MOVES = 20
# Rough counts, only to rank the plans: instructions beside each slice and each tile, and cycles.
_SLICE_EXTRA, _TILE_EXTRA, _BARRIER_CYCLES = 12, 40, 60


@dataclass(frozen=True)
class Tiling:
    """Says how M×K times K×N is cut up. The other names are those of `tiles.h`."""

    config: SimtConfig
    shape: tuple[int, int, int]
    across: int
    rows: int
    cols: int
    slice: int

    @property
    def tile(self) -> tuple[int, int, int]:
        """Returns a tile's part of M, K and N."""
        return (
            self.config.threads // self.across * self.rows,
            DOT_MACS * self.slice,
            self.across * self.cols,
        )

    @property
    def counts(self) -> tuple[int, ...]:
        """Returns the counts of such parts. The operands are padded with zeros to whole ones."""
        return tuple(-(-size // part) for size, part in zip(self.shape, self.tile, strict=True))

    @property
    def moves(self) -> list[int]:
        """Words of A that a thread puts in shared memory for a slice, and of B if it is shared."""
        threads = self.config.threads
        sizes = self.tile[::2] if self.across < threads else self.tile[:1]
        return [-(-size * self.slice // threads) for size in sizes]

    @property
    def is_possible(self) -> bool:
        """Two slices must fit, and a thread's words of A lie the same way apart as any other's."""
        config, lanes = self.config, self.config.lanes
        firsts = (w * lanes * self.moves[0] + n for w in range(config.warps) for n in range(lanes))
        steps = [move * lanes % self.slice for move in range(self.moves[0])]
        staged = self.tile[1] * sum(self.tile[::2][: len(self.moves)])
        fits = 2 * staged <= config.shared_bytes and sum(self.moves) <= _MOST_MOVES
        return fits and max(first % self.slice for first in firsts) + max(steps) < self.slice

    @property
    def rough_cycles(self) -> float:
        config, (down, slices, across), sums = self.config, self.counts, self.rows * self.cols
        instructions = (
            self.slice * (sums + self.rows + self.cols) + 2 * sum(self.moves) + _SLICE_EXTRA
        )
        each_slice = max(
            instructions * config.warps, self.tile[1] * sum(self.tile[::2]) / config.port_bytes
        )
        each_tile = _TILE_EXTRA * config.warps + 4 * sums * config.threads / config.port_bytes
        return down * across * (slices * (each_slice + _BARRIER_CYCLES) + each_tile)

    def compile(self, source: str, **more: int) -> Kernel:
        counts = dict(zip(("TILES_DOWN", "SLICES", "TILES_ACROSS"), self.counts, strict=True))
        sizes = {name.upper(): getattr(self, name) for name in ("across", "rows", "cols", "slice")}
        return compile_kernel(source, self.config, **counts, **sizes, **more)

    def padded(self, x: Array, axes: tuple[int, int]) -> Array:
        """Returns the operand padded to whole tiles. `axes` says which of M, K and N it has."""
        sizes = (self.counts[axis] * self.tile[axis] for axis in axes)
        return np.pad(x, [(0, size - had) for size, had in zip(sizes, x.shape, strict=True)])

    def packed(self, b: Array) -> Array:
        """Returns the operand in order of tile, then of word along K, and then of column."""
        words = self.padded(b, (1, 2)).reshape(-1, DOT_MACS, self.counts[2], self.tile[2])
        return words.transpose(2, 0, 3, 1)


def tilings(config: SimtConfig, shape: tuple[int, int, int]) -> Iterator[Tiling]:
    widths = [config.lanes * n for n in range(1, config.warps + 1) if config.warps % n == 0]
    for sizes in itertools.product(
        widths, _REGISTER_TILES, _REGISTER_TILES, range(1, _LONGEST_SLICE + 1)
    ):
        if (tiling := Tiling(config, shape, *sizes)).is_possible:
            yield tiling


def best_tiling(config: SimtConfig, shape: tuple[int, int, int]) -> Tiling:
    return min(tilings(config, shape), key=lambda tiling: tiling.rough_cycles)


def matmul(simt: Simt, a: Array, b: Array, tiling: Tiling | None = None) -> tuple[Array, Counters]:
    """Multiplies M×K by K×N, of int8, and returns int32."""
    tiling = tiling or best_tiling(simt.config, (len(a), len(b), b.shape[1]))
    kernel = tiling.compile((KERNELS / "gemm.c").read_text())
    result = tiling.padded(np.zeros((len(a), b.shape[1]), np.int32), (0, 2))
    patience = MOST_CYCLES + 1000 * round(tiling.rough_cycles)
    run = simt.run(kernel, tiling.padded(a, (0, 1)), tiling.packed(b), result, most_cycles=patience)
    return run.arrays[2][: len(a), : b.shape[1]], run.counters
