"""A mixture-of-experts layer with one expert on each chip, checked against JAX on the CPU."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np

import tpugen.jax

TOKENS, WIDTH, HIDDEN, CAPACITY = 32, 32, 64, 10  # the last is for each pair of chips
IN_AXES = (None, 0, 0, 0)


def layer(router: jax.Array, up: jax.Array, down: jax.Array, x: jax.Array) -> jax.Array:
    """Each token goes to its best expert. One that finds that expert full gets zeros."""
    chips = router.shape[1]
    gates = jax.nn.softmax(jnp.dot(x, router, precision="highest"))
    chosen = jax.nn.one_hot(gates.argmax(axis=1), chips, dtype=jnp.int32)
    turn = (chosen.cumsum(axis=0) * chosen).sum(axis=1) - 1
    seat = jnp.where(turn < CAPACITY, gates.argmax(axis=1) * CAPACITY + turn, chips * CAPACITY)

    seated = jnp.zeros((chips * CAPACITY, WIDTH)).at[seat].add(x, mode="drop")
    guests = jax.lax.all_to_all(seated, "chips", 0, 0, tiled=True)
    answers = jax.lax.all_to_all(jax.nn.gelu(guests @ up) @ down, "chips", 0, 0, tiled=True)
    return jnp.take(answers, seat, axis=0, fill_value=0) * gates.max(axis=1, keepdims=True)


def arguments_for(chips: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    shapes = [(WIDTH, chips), (chips, WIDTH, HIDDEN), (chips, HIDDEN, WIDTH)]
    weights = [random.normal(0, shape[-2] ** -0.5, shape) for shape in shapes]
    return [np.float32(x) for x in (*weights, random.normal(size=(chips, TOKENS, WIDTH)))]


def error_against_jax(got: jax.Array, arguments: list[np.ndarray]) -> float:
    """The largest, over the largest value."""
    expected = jax.vmap(layer, IN_AXES, axis_name="chips")(*arguments)
    return float(jnp.abs(got - expected).max() / jnp.abs(expected).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pod", default="2x2")
    parser.add_argument("--device", default="rtl")
    options = parser.parse_args()
    with tpugen.open_pod(options.pod, options.device) as pod:
        arguments = arguments_for(pod.chips)
        parallel = tpugen.jax.pmap(layer, "chips", pod, in_axes=IN_AXES)
        error = error_against_jax(parallel(*arguments), arguments)
    print(
        f"Off by at most {error:.2%} of the largest output, in {parallel.counters.cycles:,} cycles"
    )


if __name__ == "__main__":
    main()
