"""A pipeline of four stages, and a mixture of experts, each part on a slice of its own."""

import argparse
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import tpugen.jax

STAGES, MICRO_BATCHES = 4, 16


@dataclass(frozen=True)
class Sizes:
    tokens: int = 32
    width: int = 64
    hidden: int = 1024


@dataclass(frozen=True)
class Outcome:
    error: float  # the largest against JAX on the CPU, over the largest value
    cycles: int
    ideal: int = 0  # with nothing to move, and no time between one call and the next


def blocks(sizes: Sizes) -> list[functools.partial]:
    random = np.random.default_rng(0)

    def block(up: jax.Array, down: jax.Array, x: jax.Array) -> jax.Array:
        return x + jax.nn.relu(x @ up) @ down

    shapes = (sizes.width, sizes.hidden), (sizes.hidden, sizes.width)
    weights = (
        [np.float32(random.normal(0, n**-0.5, (n, m))) for n, m in shapes] for _ in range(STAGES)
    )
    return [functools.partial(block, *own) for own in weights]


def relative_error(got: Any, expected: Any) -> float:
    return float(np.abs(np.subtract(got, expected)).max() / np.abs(expected).max())


def pipeline(pod: tpugen.Pod, sizes: Sizes) -> Outcome:
    """Every call returns at once, so a plain loop keeps all four slices busy."""
    functions = blocks(sizes)
    stages = [tpugen.jax.jit(function, pod[n]) for n, function in enumerate(functions)]
    batches = np.float32(
        np.random.default_rng(1).normal(size=(MICRO_BATCHES, sizes.tokens, sizes.width))
    )

    def through(steps: list, x: jax.Array) -> jax.Array:
        return functools.reduce(lambda x, step: step(x), steps, x)

    for x in batches[:2]:  # the first compiles them, and fills any CMEM
        through(stages, x).block_until_ready()
    slowest, start = max(stage.counters.cycles for stage in stages), pod.cycles
    results = jax.block_until_ready([through(stages, x) for x in batches])
    cycles = pod.cycles - start
    error = relative_error(results, through(functions, batches))
    return Outcome(error, cycles, (STAGES + MICRO_BATCHES - 1) * slowest)


def mixture(pod: tpugen.Pod, sizes: Sizes) -> Outcome:
    """The first slice picks the tokens that each of three experts likes best, and adds up."""
    experts, random = blocks(sizes)[1:], np.random.default_rng(2)
    router, x = (
        np.float32(random.normal(size=(n, m)))
        for n, m in ((sizes.width, 3), (sizes.tokens, sizes.width))
    )

    def route(x: jax.Array) -> tuple:
        gates = jax.nn.softmax(jnp.dot(x, router, precision="highest") / sizes.width**0.5)
        weights, chosen = jax.lax.top_k(gates.T, sizes.tokens // 2)
        return [x[own] for own in chosen], weights, chosen

    def combine(answers: list, weights: jax.Array, chosen: jax.Array) -> jax.Array:
        weighted = jnp.stack(answers) * weights[..., None]
        return jnp.zeros(x.shape).at[chosen].add(weighted)

    def layer(route: Callable, experts: list, combine: Callable) -> jax.Array:
        guests, weights, chosen = route(x)
        answers = [expert(own) for expert, own in zip(experts, guests, strict=True)]
        return combine(answers, weights, chosen)

    first, last = (tpugen.jax.jit(function, pod[0]) for function in (route, combine))
    placed = [tpugen.jax.jit(expert, pod[n]) for n, expert in enumerate(experts, 1)]
    layer(first, placed, last).block_until_ready()
    start = pod.cycles
    got = layer(first, placed, last).block_until_ready()
    cycles = pod.cycles - start
    return Outcome(relative_error(got, layer(route, experts, combine)), cycles)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="rtl")
    with tpugen.open_pod(str(STAGES), parser.parse_args().device) as pod:
        piped, mixed = pipeline(pod, Sizes()), mixture(pod, Sizes())
    print(
        f"Pipeline: off by {piped.error:.2%}, in {piped.cycles:,} cycles; {piped.ideal:,} are ideal"
    )
    print(f"Experts: off by {mixed.error:.2%}, in {mixed.cycles:,} cycles")


if __name__ == "__main__":
    main()
