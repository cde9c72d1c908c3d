"""Integers on the RTL, which must equal JAX's on the CPU to the last bit."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.common import POD, TRAIN
from tests.floats import assert_same_bits
from tpugen.jax import jit, pmap
from tpugen_cosim.programs.float_cases import awkward_floats, awkward_words

TYPES = (np.int32, np.int8, np.uint8)
PAIRS = (
    *(lax.add, lax.sub, lax.mul, lax.max, lax.min, lax.lt, lax.le, lax.gt, lax.ge, lax.eq, lax.ne),
    *(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor),
    *(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic),
)


def words(shape, dtype=np.int32, seed=0):
    return awkward_words(np.random.default_rng(seed), np.prod(shape)).astype(dtype).reshape(shape)


def assert_as_jax(fn, *arguments):
    with jit(fn, "rtl", TRAIN) as on_device:
        got, expected = on_device(*arguments), jax.jit(fn)(*arguments)
    for ours, theirs in zip(*map(jax.tree.leaves, (got, expected)), strict=True):
        assert_same_bits(ours, theirs)
    return got


def test_what_fp32_cannot_hold():
    def fn(x):
        return jnp.pad(x, 1, constant_values=987654321), x[1] == x[2], x[3] + 1, x[0] * x[0]

    x = np.int32([123456789, 16777217, 16777216, 2**31 - 1])
    padded, equal, wrapped, _ = assert_as_jax(fn, x)
    assert padded.tolist() == [987654321, *x, 987654321] and not equal and wrapped == -(2**31)


@pytest.mark.parametrize("dtype", TYPES)
def test_each_operator(dtype):
    def fn(a, b):
        unary = (-a, ~a, jnp.abs(a), jnp.sign(a), jnp.square(a), a**5, a**0, a.clip(3, 100))
        chains = ((a + b) < a, (a * b).astype(np.float32), jnp.where(a < b, a - b, 7), a ** (b & 7))
        return [f(a, b) for f in PAIRS], unary, chains, lax.select_n(jnp.int32(a & 1) * 2, a, ~a, b)

    assert_as_jax(fn, words(150, dtype), words(150, dtype, 1))


@pytest.mark.parametrize("dtype", [*TYPES, bool])
def test_moves_and_reductions(dtype):
    def fn(x, ids):
        moved = (
            x.T.reshape(-1),
            jnp.concatenate([x, x[::-1]], 1),
            jnp.pad(x, 1, constant_values=1),
        )
        least = x.dtype.type(dtype is not bool and np.iinfo(dtype).min)
        pooled = lax.reduce_window(x, least, lax.max, (2, 3), (1, 2), "SAME")
        extremes = (x.max(1), x.min(), x.argmax(1), x.argmin(0), pooled)
        indexed = (x[ids], x.at[ids[1:]].set(x[1]), x[ids].sum(0, np.int32))
        added = x if dtype is bool else x.at[ids].add(x[:4]).at[ids].subtract(x[1])
        return moved, extremes, indexed, added, x.sum(0, dtype), x.sum(dtype=np.int32), x.cumsum(1)

    assert_as_jax(fn, words((5, 21), dtype), np.int32([3, 0, 3, 4]))


def test_every_cast():
    types = (*TYPES, bool, np.float32)
    floats = [1.01 * 255, 255.9, -0.9, -1, 127.9, 128, -129, 2**31, -(2**31), np.nan, np.inf, -0.0]
    x = np.append(np.float32(floats), awkward_floats(np.random.default_rng(0), 88))
    arguments = [*(words(100, dtype) for dtype in types[:-1]), x]
    pairs = list(itertools.permutations(range(len(types)), 2))
    got = assert_as_jax(lambda *xs: {(i, j): xs[i].astype(types[j]) for i, j in pairs}, *arguments)
    assert got[4, 2][0] == 255


@pytest.mark.parametrize("dtype", [np.int32, np.int8])
@pytest.mark.pod
def test_sums_on_a_pod(dtype):
    def fn(x):
        return lax.psum(x, "i"), lax.psum_scatter(x, "i"), lax.pmax(x, "i"), lax.psum(x > 0, "i")

    x = words((3, 3, 30), dtype)
    with pmap(fn, "i", "3", config=POD) as on_pod:
        for ours, theirs in zip(on_pod(x), jax.vmap(fn, axis_name="i")(x), strict=True):
            assert_same_bits(ours, theirs)
