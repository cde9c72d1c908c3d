"""`jax.shard_map` inside `jit`, against the same function on whole arrays on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh
from jax.sharding import PartitionSpec as P

from tests.common import POD
from tpugen import InputError
from tpugen.jax import jit

pytestmark = pytest.mark.pod
MESH = AbstractMesh((2, 2), ("data", "model"))


def small(*shape, seed=0):
    """Whole numbers, which bf16 holds exactly."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32)


def mlp(x, up, down):
    return jax.nn.relu(x @ up) @ down


@jax.shard_map(mesh=MESH, in_specs=(P("data"), P(None, "model"), P("model")), out_specs=P("data"))
def parallel_mlp(x, up, down):
    return lax.psum(mlp(x, up, down), "model")


@pytest.mark.parametrize(("device", "config"), [("golden", None), ("rtl", POD)])
def test_a_tensor_parallel_mlp_and_its_gradient(device, config):
    arguments = small(8, 6), small(6, 12, seed=1), small(12, 4, seed=2)

    def with_gradient(model):
        return lambda *given: (model(*given), jax.grad(lambda *x: model(*x).sum(), (1, 2))(*given))

    with jit(with_gradient(parallel_mlp), device, config) as on_pod:
        got, expected = on_pod(*arguments), with_gradient(mlp)(*arguments)
    jax.tree.map(np.testing.assert_array_equal, jax.device_get(got), expected)
    assert on_pod.counters.sent_bytes > 0


COLLECTIVES = {
    "psum": lambda x, axis: lax.psum(x, axis),
    "pmax": lambda x, axis: lax.pmax(x, axis),
    "all_gather": lambda x, axis: lax.all_gather(x, axis, tiled=True),
    "psum_scatter": lambda x, axis: lax.psum_scatter(x, axis, tiled=True),
    "all_to_all": lambda x, axis: lax.all_to_all(
        x.reshape(lax.axis_size(axis), -1), axis, 0, 0
    ).ravel(),
    "axis_index": lambda x, axis: x * lax.axis_index(axis),
    "ppermute": lambda x, axis: lax.ppermute(
        x, axis, [(n, (n + 1) % lax.axis_size(axis)) for n in range(lax.axis_size(axis))]
    ),
}


@pytest.mark.parametrize("sizes", [(4,), (3, 2), (2, 3, 2)])
def test_each_collective_on_each_axis(sizes):
    names, x = tuple("abc"[: len(sizes)]), small(*sizes, 12)

    def every(row):
        return [function(row, axis) for function in COLLECTIVES.values() for axis in names]

    def on_one_chip(part):
        return [result.reshape(*part.shape[:-1], -1) for result in every(part.ravel())]

    mesh, on_the_cpu = AbstractMesh(sizes, names), every
    for name in reversed(names):
        on_the_cpu = jax.vmap(on_the_cpu, axis_name=name)
    cut = {"in_specs": P(*names), "out_specs": P(*names), "check_vma": False}
    with jit(jax.shard_map(on_one_chip, mesh=mesh, **cut), "golden") as on_pod:
        jax.tree.map(np.testing.assert_array_equal, jax.device_get(on_pod(x)), on_the_cpu(x))


def test_a_mesh_of_four_axes_is_refused():
    mesh = AbstractMesh((2, 1, 1, 2), tuple("abcd"))
    with pytest.raises(InputError, match="one to three axes"):
        jit(jax.shard_map(jnp.sin, mesh=mesh, in_specs=P("a"), out_specs=P("a")), "golden")(
            small(4)
        )
