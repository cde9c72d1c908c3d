"""What CMEM gains on the RTL, beside a slow weight memory, as Markdown tables."""

import dataclasses

import jax
import ml_dtypes
import numpy as np

import tpugen
from benchmarks.models import model_file, random_input
from tpugen.spec.config import KIB

SLOW = {"weight_bandwidth": 150, "weight_latency": 64}  # two bytes a cycle
CACHED = tpugen.Config(cmem_bytes=320 * KIB, **SLOW)
FOR_EMBEDDINGS = tpugen.Config.preset("train", cmem_bytes=512 * KIB)


def look_up(config: tpugen.Config, entries: int, width: int, indices: int) -> tpugen.Counters:
    """Rows of a bf16 table go into a dense layer. Gives the counters of the second call."""
    random = np.random.default_rng(0)
    table = random.integers(-8, 8, (entries, width), np.int8).astype(ml_dtypes.bfloat16)
    weights = random.integers(-8, 8, (width, 8)).astype(ml_dtypes.bfloat16)
    ids, on_device = random.integers(0, entries, indices, np.int32), jax.numpy.asarray(table)

    def layer(table: jax.Array, ids: jax.Array) -> jax.Array:
        return jax.numpy.dot(table[ids], weights, preferred_element_type="float32")

    with tpugen.jax.jit(layer, config=config) as function:
        for _ in range(2):
            got = function(on_device, ids)
    np.testing.assert_array_equal(got, np.float32(table[ids]) @ np.float32(weights))
    return function.counters


def main() -> None:
    print("| Model | No CMEM | First run | Later runs | Modelled | Faster by | Weight bytes |")
    for name in ("anomaly", "vww"):
        counters = []
        for config in (dataclasses.replace(CACHED, cmem_bytes=0), CACHED):
            program = tpugen.compile(model_file(name), config)
            with tpugen.open("rtl", config) as tpu:
                x = random_input(program)
                counters += [tpu.run(program, x).counters for _ in range(2)]
        _, plain, first, later = counters
        cycles = (
            plain.cycles,
            first.cycles,
            later.cycles,
            tpugen.estimate(model_file(name), CACHED).cycles,
        )
        figures = " | ".join(f"{n:,}" for n in cycles)
        print(f"| {name} | {figures} | {plain.cycles / later.cycles:.2f} | {later.weight_bytes} |")
    print("\n| CMEM | Cycles | Written to the host | To weight memory | To CMEM |")
    for config in (tpugen.Config.preset("train"), FOR_EMBEDDINGS):
        own = look_up(config, 1_000_000, 128, 1024)
        figures = own.cycles, own.host_write_bytes, own.weight_write_bytes, own.cmem_write_bytes
        print(f"| {config.cmem_bytes // KIB} KiB | {' | '.join(f'{n:,}' for n in figures)} |")


if __name__ == "__main__":
    main()
