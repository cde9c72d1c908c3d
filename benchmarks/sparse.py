"""The SparseCore on the RTL of the `train` preset, from JAX, with entries of 256 bytes."""

from collections.abc import Callable

import numpy as np

import tpugen.jax

ENTRIES, WIDTH, INDICES = 10_000, 64, 4096
CASES: dict[str, Callable] = {
    "Gather": lambda table, ids, rows: table[ids],
    "Mean of bags of 32": lambda table, ids, rows: table[ids.reshape(-1, 32)].mean(axis=1),
    "Scatter-add": lambda table, ids, rows: table.at[ids].add(rows),
}


def arguments(indices: int = INDICES) -> tuple[np.ndarray, ...]:
    """No index comes twice, so every row crosses the weight port."""
    random = np.random.default_rng(0)
    table, rows = (random.normal(size=(n, WIDTH)).astype(np.float32) for n in (ENTRIES, indices))
    return table, random.permutation(ENTRIES)[:indices].astype(np.int32), rows


def main() -> None:
    print("| Of 4,096 rows | Cycles (RTL) | Weight port |")
    for name, function in CASES.items():
        with tpugen.jax.jit(function) as on_device:
            on_device(*arguments())
        counters = on_device.counters
        share = counters.weight_bytes / on_device.config.cols / counters.cycles
        print(f"| {name} | {counters.cycles:,} | {share:.1%} |")


if __name__ == "__main__":
    main()
