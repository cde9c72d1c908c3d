"""`tpugen.jax.pmap` against JAX on the CPU, where `vmap` stands for the chips."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tpugen
from examples.pod import experts, train
from tests.common import POD, large
from tests.floats import BF16, assert_same_bits
from tpugen import Config, InputError
from tpugen.jax import pmap

pytestmark = pytest.mark.pod
PRESET = Config.preset("pod")


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def on_the_cpu(function, *arguments, in_axes=0):
    return jax.vmap(function, in_axes, axis_name="i")(*arguments)


# A function, and the shape of its argument on each of n chips.
COLLECTIVES = {
    "psum": (lambda x: lax.psum(x, "i"), lambda n: (n, 1100 // n)),
    "all_gather": (lambda x: lax.all_gather(x, "i"), lambda n: (1100 // n,)),
    "psum_scatter": (lambda x: lax.psum_scatter(x, "i"), lambda n: (n, 1100 // n)),
    "all_to_all": (lambda x: lax.all_to_all(x, "i", 0, 0), lambda n: (n, 600 // n)),
}
CASES = COLLECTIVES | {
    "uneven sums": (lambda x: lax.psum((x * 2, x), "i"), lambda n: (7, 5)),
    "a mean and the original": (lambda x: lax.pmean(x, "i") + x, lambda n: (n, 3)),
    "extremes": (lambda x: (lax.pmax(x, "i"), lax.pmin(x, "i")), lambda n: (3,)),
    "whole sums": (lambda x: lax.psum((x * 9).astype(jnp.int32), "i"), lambda n: (5,)),
    "constants": (lambda x: lax.psum(1, "i") * x + lax.psum(jnp.ones(2), "i"), lambda n: (2,)),
    "tiled all_gather": (
        lambda x: lax.all_gather(x > 0, "i", axis=1, tiled=True),
        lambda n: (2, 3),
    ),
    "tiled psum_scatter": (
        lambda x: lax.psum_scatter(x + 1, "i", scatter_dimension=1, tiled=True) * 2,
        lambda n: (3, 2 * n),
    ),
    "tiled all_to_all": (
        lambda x: lax.all_to_all(x.astype(BF16), "i", 1, 0, tiled=True),
        lambda n: (3, 2 * n),
    ),
    "turned all_to_all": (lambda x: lax.all_to_all(x, "i", 1, 0), lambda n: (3, n)),
    "one side in the buffer": (lambda x: lax.all_gather(x * 2, "i").max(0), lambda n: (1200 // n,)),
    "ranks": (lambda x: (x * lax.axis_index("i"), lax.axis_index("i")), lambda n: (2,)),
    "a shift": (
        lambda x: lax.ppermute(x, "i", [(k, (k + 1) % len(x)) for k in range(len(x))]),
        lambda n: (n,),
    ),
    "a gradient": (jax.grad(lambda x: (lax.all_gather(x, "i") ** 2).sum()), lambda n: (4,)),
    "under vmap": (jax.vmap(lambda x: lax.psum(x, "i")), lambda n: (3, 2)),
}


@pytest.mark.parametrize("shape", ["3x2", large("1"), large("5"), large("2x1x3:2")])
@pytest.mark.parametrize("name", CASES)
def test_equals_jax(name, shape):
    function, shape_for = CASES[name]
    config = Config(**POD.core | {"links": 8})
    with tpugen.open_pod(shape, "golden", config) as pod:
        x = normal(pod.chips, *shape_for(pod.chips))
        got = pmap(function, "i", pod)(x)
    for ours, theirs in zip(*map(jax.tree.leaves, (got, on_the_cpu(function, x))), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(np.float64(ours), np.float64(theirs), atol=1e-5, strict=True)


@pytest.mark.parametrize("shape", ["2x2", "2x2x2", "4x4", "3:2"])
@pytest.mark.parametrize("config", [POD, large(PRESET)], ids=["3x2", "8x8"])
def test_collectives_on_the_rtl_equal_golden_in_the_modelled_cycles(shape, config):
    with tpugen.open_pod(shape, "rtl", config) as pod:
        for function, shape_for in COLLECTIVES.values():
            x, parallel = normal(pod.chips, *shape_for(pod.chips)), pmap(function, "i", pod)
            got, counters = parallel(x), parallel.counters
            assert_same_bits(got, pmap(function, "i", shape, device="golden", config=config)(x))
            np.testing.assert_allclose(got, on_the_cpu(function, x), atol=1e-5)
            assert counters.sent_bytes >= x[0].nbytes
            assert parallel.estimate(x).cycles == pytest.approx(counters.cycles, rel=0.05)


@pytest.mark.large
def test_a_large_all_reduce_nears_the_bound_of_all_four_links():
    with tpugen.open_pod("4x4") as pod:
        parallel, x = pmap(COLLECTIVES["psum"][0], "i", pod), normal(pod.chips, 1 << 18)
        np.testing.assert_allclose(parallel(x)[-1], x.sum(0), atol=1e-5)
    bound = 2 * (pod.chips - 1) / pod.chips * x[0].nbytes / (4 * PRESET.link_bytes)
    assert bound >= 0.8 * parallel.counters.cycles
    assert parallel.estimate(x).cycles == pytest.approx(parallel.counters.cycles, rel=0.05)


def test_the_model_follows_an_all_to_all_that_crowds_a_ring():
    with pmap(COLLECTIVES["all_to_all"][0], "i", "8", config=POD) as parallel:
        x = normal(8, 8, 400)
        assert_same_bits(parallel(x), x.swapaxes(0, 1))
    assert parallel.estimate(x).cycles == pytest.approx(parallel.counters.cycles, rel=0.05)


# Each gives the function, and its results from the stacked operands of one group.
GROUPED = {
    "psum": (lax.psum, lambda x: [x.sum(0)] * len(x)),
    "pmax": (lax.pmax, lambda x: [x.max(0)] * len(x)),
    "all_gather": (lax.all_gather, lambda x: [x] * len(x)),
    "psum_scatter": (
        functools.partial(lax.psum_scatter, tiled=True),
        lambda x: np.split(x.sum(0), len(x)),
    ),
    "all_to_all": (
        functools.partial(lax.all_to_all, split_axis=0, concat_axis=0, tiled=True),
        lambda x: [part.reshape(x[0].shape) for part in np.split(x, len(x), axis=1)],
    ),
}
LINES, SCATTERED, UNEQUAL = [[0, 2, 4], [1, 3, 5]], [[5, 0, 3], [2, 1, 4]], [[0, 4], [1, 2, 3], [5]]


def assert_right_in_each_group(parallel, name, groups):
    x = normal(6, 6, 100)
    got = np.asarray(parallel(x))
    for group in groups:
        np.testing.assert_allclose(got[group], GROUPED[name][1](x[group]), atol=1e-5)
    return x


@pytest.mark.parametrize("groups", [LINES, SCATTERED, [[0, 5], [3, 1], [2, 4]]], ids=str)
def test_axis_index_groups(groups):
    with tpugen.open_pod("3x2", "rtl", POD) as pod:
        for name, (collective, _) in GROUPED.items():
            parallel = pmap(
                functools.partial(collective, axis_name="i", axis_index_groups=groups), "i", pod
            )
            x = assert_right_in_each_group(parallel, name, groups)
            assert parallel.estimate(x).cycles == pytest.approx(
                parallel.counters.cycles, rel=0.05
            ), name


@pytest.mark.parametrize("name", ["psum", "pmax"])
def test_groups_of_several_sizes(name):
    function = functools.partial(GROUPED[name][0], axis_name="i", axis_index_groups=UNEQUAL)
    assert_right_in_each_group(
        pmap(function, "i", "3x2", device="golden", config=POD), name, UNEQUAL
    )


def test_collectives_with_other_partners_follow_each_other():
    def function(x):
        x = lax.psum(x, "i", axis_index_groups=SCATTERED)
        x = lax.all_gather(x * lax.axis_index("i"), "i", axis_index_groups=[[0, 5], [3, 1], [2, 4]])
        return lax.psum(x, "i")

    x = normal(6, 300)
    with pmap(function, "i", "3x2", config=POD) as parallel:
        assert_same_bits(parallel(x), pmap(function, "i", "3x2", device="golden", config=POD)(x))


@pytest.mark.parametrize(
    ("config", "words", "shape"),
    [(POD, 4096, (16, 96, 40)), large(PRESET, 1 << 16, (128, 512, 128))],
)
def test_a_collective_runs_beside_the_products_that_do_not_wait_for_it(config, words, shape):
    x, a, b = normal(4, words), normal(4, *shape[:2]), normal(*shape[1:])
    b, cycles = b.astype(BF16), []
    with tpugen.open_pod("2x2", "rtl", config) as pod:
        for function in (
            lambda x, a: lax.psum(x, "i"),
            lambda x, a: a @ b,
            lambda x, a: (a @ b, lax.psum(x, "i")),
        ):
            parallel = pmap(function, "i", pod)
            for _ in range(1 + bool(config.cmem_bytes)):
                got = parallel(x, a.astype(BF16))
            cycles.append(parallel.counters.cycles)
    np.testing.assert_allclose(got[1][0], x.sum(0), atol=1e-5)
    np.testing.assert_allclose(
        np.float32(got[0]), np.float32(a.astype(BF16)) @ np.float32(b), rtol=0.01, atol=0.01
    )
    assert cycles[2] < sum(cycles[:2]) - 0.6 * min(cycles[:2])
    assert parallel.estimate(x, a.astype(BF16)).cycles == pytest.approx(cycles[2], rel=0.05)


def test_axes_may_be_shared_or_moved():
    def function(scale, pair, *, shift):
        return pair[0] * scale + pair[1] + shift, lax.psum(shift, "i")

    arguments, shift = (2.0, (normal(3, 4), normal(3))), normal(4)
    options = {"in_axes": (None, (1, None)), "out_axes": (1, None), "config": POD}
    got, total = pmap(function, "i", device="golden", **options)(*arguments, shift=shift)
    np.testing.assert_allclose(got, 2 * normal(3, 4) + normal(3)[:, None] + shift, atol=1e-6)
    assert total == pytest.approx(shift.sum())


def test_data_parallel_steps_follow_one_chip_in_jax():
    random, layers = np.random.default_rng(0), train.first_layers()
    x, labels = random.random((4, 4, 64), np.float32), random.integers(0, 10, (4, 4))
    # In bf16 already, so that no ReLU near zero goes the other way.
    x, layers = jax.tree.map(lambda a: a.astype(BF16).astype(np.float32), (x, layers))
    first = ours = theirs = (layers, jax.tree.map(jnp.zeros_like, layers))
    axes = {"in_axes": (None, 0, 0), "out_axes": None}
    alone = jax.vmap(train.step, **axes, axis_name="chips")
    with pmap(train.step, "chips", **axes, config=POD) as parallel:
        ours = parallel(ours, x, labels)
        assert parallel.estimate(first, x, labels).cycles == pytest.approx(
            parallel.counters.cycles, rel=0.05
        )
    theirs = alone(theirs, x.reshape(1, 16, 64), labels.reshape(1, 16))
    for start, got, expected in zip(*map(jax.tree.leaves, (first, ours, theirs)), strict=True):
        assert np.linalg.norm(got - expected) < 0.03 * np.linalg.norm(expected - start)


@pytest.mark.large
def test_four_chips_train_as_well_as_one_and_three_times_as_fast():
    four, one = (train.train(shape, steps=25) for shape in ("2x2", "1"))
    assert four.accuracy == pytest.approx(one.accuracy, abs=0.01) and one.accuracy > 0.9
    assert one.cycles >= 3 * four.cycles


@pytest.mark.parametrize(("device", "config"), [("golden", PRESET), large("rtl", PRESET)])
def test_a_mixture_of_experts_equals_jax(device, config):
    arguments = experts.arguments_for(4)
    with pmap(experts.layer, "chips", in_axes=experts.IN_AXES, device=device, config=config) as moe:
        got = moe(*arguments)
    assert experts.error_against_jax(got, arguments) < 2**-7
    assert 0.5 < (got != 0).any(-1).mean() < 1  # some tokens find their expert full
    if moe.counters.cycles:
        assert moe.estimate(*arguments).cycles == pytest.approx(moe.counters.cycles, rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pmap(abs, "i", "2x2x2x2"), "up to three axes"),
        (lambda: pmap(abs, "i", config=Config.preset("train")), "needs 4 links"),
        (lambda: pmap(abs, "i", config=Config()), "the pod preset"),
        (lambda: pmap(abs, "i", device="serial")(normal(4)), "are golden, rtl"),
        (lambda: pmap(abs, "i")(normal(3)), "must have 4 elements"),
        (lambda: pmap(abs, "i")(1.0), "in_axes=None"),
        (lambda: pmap(abs, "i", in_axes=(0, 0))(normal(4)), "a prefix"),
        (lambda: pmap(abs, "i", in_axes="i")(normal(4)), "whole numbers"),
        (lambda: pmap(abs, "i", out_axes=2)(normal(4)), "out_axes"),
        (lambda: jax.grad(pmap(abs, "i"))(normal(4)), "outermost"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()
