"""Seeded random functions of small whole numbers, on which the device must equal JAX exactly."""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.common import TRAIN
from tests.floats import BF16, E4M3
from tpugen import Config
from tpugen.jax import jit

KINDS = "pointwise pointwise reduce transpose slice reshape join pad dot dot cast"
GOLDEN_CONFIGS = [
    Config.preset("train"),
    Config.preset("train", rows=1, cols=1, buffer_bytes=8192, accumulator_rows=2),
    Config.preset("train", rows=5, cols=16, buffer_bytes=32768, accumulator_rows=14),
    Config.preset("train", rows=32, cols=7, fp8=0),
]


def grown(pick, x, earlier):
    """One more operation. Every value stays a whole number within 8."""
    axis = pick.randrange(x.ndim)
    size, other = x.shape[axis], jnp.resize(pick.choice(earlier), x.shape[axis:])
    kind = pick.choice(KINDS.split())
    if kind == "pointwise":
        other = other[..., :1] if pick.random() < 0.3 else other
        x = pick.choice(
            [x + other, x * other, jnp.maximum(x, other), jnp.where(x < other, x, 1 - other)]
        )
    elif kind == "reduce":
        axes = tuple(pick.sample(range(x.ndim), pick.randint(1, x.ndim)))
        x = x - pick.choice([jnp.sum, jnp.max, jnp.min])(x, axes, keepdims=True)
    elif kind == "transpose":
        x = x.transpose(pick.sample(range(x.ndim), x.ndim))
    elif kind == "slice":
        x = jax.lax.slice_in_dim(
            jnp.flip(x, axis), pick.randrange(size // 3 + 1), size, pick.randint(1, 2), axis
        )
    elif kind == "reshape":
        first = pick.choice([n for n in range(1, 41) if x.size % n == 0])
        second = pick.choice([n for n in range(1, 41) if x.size // first % n == 0])
        x = x.reshape(pick.choice([(-1,), (first, -1), (first, -1, second)]))
    elif kind == "join":
        x = jnp.concatenate([x, -x], axis)
    elif kind == "pad":
        x = jnp.pad(x, [(pick.randrange(3), pick.randrange(2)) for _ in x.shape], constant_values=3)
    elif kind == "dot":
        shape = (size, pick.randint(1, 24))
        weights = jnp.resize(pick.choice(earlier), shape[::-1]).T
        weights = (
            weights if pick.random() < 0.7 else np.resize(np.float32([1, -2, 0, 1, -1]), shape)
        )
        x = (
            jnp.tensordot(x, weights, (axis, 0))
            if pick.random() < 0.6
            else jnp.tensordot(weights, x, (0, axis))
        )
    else:
        x = x.astype(pick.choice([BF16, E4M3, np.int32, np.int8])).astype(np.float32)
    return x - 16 * jnp.round(x / 16)


def random_function(seed):
    def fn(*arguments):
        pick, values = random.Random(seed), list(arguments)
        for _ in range(6):
            if (x := grown(pick, pick.choice(values[-2:]), values)).size < 6000:
                values.append(x)
        return values[-1], pick.choice(values)

    pick = random.Random(seed)
    sizes = [
        [pick.choice([1, 2, 3, 8, 16, pick.randint(1, 70)]) for _ in range(pick.randint(1, 3))]
        for _ in "ab"
    ]
    shapes = [shape if math.prod(shape) < 6000 else shape[1:] for shape in sizes]
    numbers = np.random.default_rng(seed)
    return fn, [numbers.integers(-8, 9, shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("device", ["rtl", "golden"])
def test_random_functions(device, seeds):
    for seed in seeds(32, 1000 * (device == "rtl")):
        fn, arguments = random_function(seed)
        config = TRAIN if device == "rtl" else GOLDEN_CONFIGS[seed % len(GOLDEN_CONFIGS)]
        with jit(fn, device, config) as on_device:
            for got, expected in zip(on_device(*arguments), jax.jit(fn)(*arguments), strict=True):
                np.testing.assert_array_equal(got, expected, str(seed), strict=True)
