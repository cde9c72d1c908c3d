"""Loops and branches against JAX on the CPU."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tpugen
from tests.common import TRAIN, large
from tests.floats import BF16
from tpugen import Config, InputError
from tpugen.compiler.frontends.jax.reader import read_jaxpr
from tpugen.compiler.graph import codec, meanings
from tpugen.compiler.graph.ir import check_structure
from tpugen.jax import jit, pmap


def eighths(shape, seed=0):
    """bf16 holds them, so a product differs from JAX's only by the order of its sum."""
    return np.random.default_rng(seed).integers(-16, 17, shape).astype(np.float32) / 8


def running(x, **options):
    return lax.scan(lambda c, v: (c / 2 + v, c * v), x[0], x, **options)


def recurrent(w, x):
    return lax.scan(lambda h, v: (jnp.round(h @ w + v).clip(-4, 4), h), x[0], x)


def doubled_until(limit, x):
    return lax.while_loop(lambda c: c[1].sum() < limit, lambda c: (c[0] + 1, c[1] * 2), (0, x * x))


def chosen(x):
    branches = [jnp.sin, lambda v: v, jnp.ones_like, lambda v: v * x[0]]
    return [lax.switch(x[0].astype(int) * 0 + n, branches, x) for n in range(-1, 5)]


def filled(x):
    return lax.fori_loop(
        0, len(x), lambda i, y: lax.dynamic_update_slice(y, x[None, -1 - i] * i, (i, 0)), x
    )


def noisy(x):
    def step(key, v):
        key, own = jax.random.split(key)
        return key, v + jax.random.normal(own)

    return lax.scan(step, jax.random.key(0), x)[1]


def many_strides(x):
    """More than the sequencer has scalars."""
    stacks = [x[:, :size] + size for size in range(1, 8)]
    return lax.scan(lambda c, vs: (c + sum(v.sum() for v in vs), [v * c for v in vs]), 0.0, stacks)


def looked_up(table, x):
    ids = (jnp.abs(x) * 8).astype(int)
    return lax.scan(lambda c, own: (c + table[own].sum(0), table[own[0]]), table[0], ids)


def walked(x):
    def step(carry):
        place, total = carry
        return place + 2, total + lax.dynamic_index_in_dim(x, place, keepdims=False)

    return lax.while_loop(lambda carry: carry[0] < len(x), step, (0, x[0]))


def narrow(x):
    def step(carry, v):
        small, flag, short = carry
        return (small * 3 + v.astype(np.int8), flag ^ (v > 0), short + v.astype(BF16)), carry

    return lax.scan(step, (x[0].astype(np.int8), x[0] > 0, x[0].astype(BF16)), x)


def hashed(x):
    def step(h, v):
        shifts = (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
        left, right, signed = (shift(h, v) for shift in shifts)
        return (left ^ right) + (signed & 85 | v), (left, right, signed)

    whole = (x * 20).astype(int)
    return [lax.scan(step, whole[0].astype(t) * 3, whole.astype(t)) for t in ("i4", "i1", "u1")]


def counted(x):
    """Some indices lie outside."""

    def step(table, v):
        ids = (v * 4).astype(int)
        return table.at[ids].add(v), table.at[ids].get(mode="fill", fill_value=7)

    return lax.scan(step, x[0], x)


def deep(levels):
    return lambda x: lax.fori_loop(0, 2, lambda i, c: deep(levels - 1)(c), x) if levels else x + 1


# A function, and the shapes of its arguments.
CASES = {
    "scan": (running, (6, 5)),
    "reverse": (lambda x: running(x, reverse=True), (6, 5)),
    "one step": (running, (1, 3)),
    "scalars": (running, (7,)),
    "nested": (lambda x: lax.scan(lambda c, v: running(v + c), x[0, 0], x), (3, 4, 2)),
    "products": (recurrent, (4, 4), (5, 4)),
    "constant weights": (lambda x: recurrent(eighths((4, 4), 9), x), (5, 2, 4)),
    "gradient": (jax.grad(lambda x: sum(y.sum() for y in running(x))), (6, 3)),
    "swapped carries": (
        lambda a, b: lax.scan(lambda c, _: ((c[1], c[0], c[0] + c[2]), c[1]), (a, b, a), length=5),
        (3,),
        (3,),
    ),
    "constant and repeated results": (
        lambda x: lax.scan(lambda c, v: ((v, v, 1.0), (c[0], c[0], 2.0, c[2])), (x[0],) * 3, x),
        (4,),
    ),
    "constant xs": (lambda x: lax.scan(lambda c, n: (c + n, c > n), x, np.arange(5)), (3,)),
    "no steps": (lambda x: (running(jnp.stack([x]))[0], lax.fori_loop(3, 3, jnp.add, x)), (2,)),
    "empty carry": (lambda x: lax.scan(lambda c, v: ((c[0], v), c), (x[:0], x[0]), x), (3,)),
    "fori_loop": (lambda x: lax.fori_loop(2, 9, lambda i, c: c / 2 + i, x), (3,)),
    "computed count": (lambda x: lax.fori_loop(0, (x < 9).sum(), lambda i, c: c + i, x), (5,)),
    "indexing by the counter": (filled, (4, 3)),
    "while": (lambda x: doubled_until(1000, x), (4,)),
    "no trips": (lambda x: doubled_until(-1, x), (4,)),
    "computed limit": (lambda x, y: doubled_until(100 + y, x), (4,), ()),
    "while under vmap": (jax.vmap(lambda x: doubled_until(50, jnp.abs(x) + 0.125)), (3, 2)),
    "cond": (lambda x: [lax.cond(s * x.sum() > 0, jnp.abs, jnp.sin, x) for s in (1, -1)], (6,)),
    "gradient of cond": (jax.grad(lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.exp, x).sum()), (3,)),
    "switch": (chosen, (3,)),
    "cond in a scan": (
        lambda x: lax.scan(lambda c, v: (lax.cond(v > 0, jnp.add, jnp.minimum, c, v), c), 0.0, x),
        (9,),
    ),
    "many strides": (many_strides, (3, 7)),
    "many strides, nested": (lambda x: lax.map(many_strides, x), (2, 3, 7)),
    "a table in a scan": (looked_up, (17, 3), (4, 5)),
    "a computed slice": (walked, (7, 3)),
    "narrow carries": (narrow, (6, 5)),
    "a product as the carry": (
        lambda w, x: lax.fori_loop(0, 3, lambda i, h: jax.nn.relu(h @ jnp.sign(w)), jnp.sign(x)),
        (5, 5),
        (6, 5),
    ),
    "bits": (hashed, (5, 8)),
    "scatters": (counted, (3, 6)),
    "six deep": (deep(6), (2,)),
    "scan in a branch": (
        lambda x: lax.cond(x[0, 0] > 0, running, lambda v: running(-v), x),
        (4, 3),
    ),
    "while in a scan": (lambda x: lax.map(lambda v: doubled_until(40, v * v + 1), x), (3, 2)),
    "remainder": (lambda x: lax.fori_loop(0, 5, lambda i, c: c + i % 2, x), (3,)),
    "random keys": (noisy, (4,)),
}


def arguments_of(shapes):
    return [eighths(shape, seed) for seed, shape in enumerate(shapes)]


def assert_same(got, expected):
    for ours, theirs in zip(*map(jax.tree.leaves, (got, expected)), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        slack = 0 if ours.dtype.kind in "iub" else 1e-5
        np.testing.assert_allclose(np.float64(ours), np.float64(theirs), slack, slack)


@pytest.mark.parametrize("name", CASES)
def test_the_meanings_in_numpy_of_a_graph_that_was_stored(name):
    fn, *shapes = CASES[name]
    arguments = arguments_of(shapes)
    graph, _ = read_jaxpr(jax.make_jaxpr(fn)(*arguments))
    stored = codec.decode(json.loads(json.dumps(codec.encode(graph, bytes.hex))), bytes.fromhex)
    check_structure(stored)
    assert str(stored) == str(graph)
    expected = [leaf for leaf in jax.tree.leaves(jax.jit(fn)(*arguments)) if leaf.size]
    assert_same(meanings.run(stored, arguments), expected)


@pytest.mark.parametrize(("device", "config"), [("golden", None), large("rtl", TRAIN)])
@pytest.mark.parametrize("name", CASES)
def test_equals_jax(name, device, config):
    fn, *shapes = CASES[name]
    with jit(fn, device, config) as on_device:
        assert_same(on_device(*arguments_of(shapes)), jax.jit(fn)(*arguments_of(shapes)))


@pytest.mark.parametrize(
    "name", ["nested", "switch", "products", "while in a scan", "cond in a scan", "many strides"]
)
def test_on_the_rtl(name):
    test_equals_jax(name, "rtl", TRAIN)


def test_stacks_and_carries_larger_than_the_buffer():
    x = eighths((3, TRAIN.buffer_bytes // 3))
    with jit(running, "golden", TRAIN) as on_device:
        assert_same(on_device(x), running(x))


def test_the_size_of_a_scan_does_not_depend_on_its_steps():
    def counting(steps):
        return lambda x: lax.fori_loop(0, steps, lambda i, c: c + (i & 3), x)

    x = np.int32([1, 2])
    short, long = (jit(counting(steps), "golden").compile(x) for steps in (10, 10_000))
    sizes = [(len(b.code), len(b.constants)) for p in (short, long) for b in p.binaries]
    assert sizes[:1] == sizes[1:]
    with tpugen.open("golden", long.config) as tpu:
        assert_same(tpu.run(long, x).outputs, jax.jit(counting(10_000))(x))


def test_nor_on_the_length_of_what_it_scans():
    shapes = (jax.ShapeDtypeStruct((steps, 4), np.float32) for steps in (10_000, 40_000))
    short, long = (jit(running, "golden").compile(x).binaries[0] for x in shapes)
    assert len(short.code) == len(long.code)


def test_one_branch_runs():
    def fn(flag, x):
        return lax.cond(flag, lambda v: v @ v, lambda v: v + 1, x)

    with jit(fn, "golden") as on_device:
        for flag in (True, False):
            assert_same(on_device(flag, x := eighths((8, 8))), fn(flag, x))
            assert bool(on_device.counters.macs) == flag


def test_what_nothing_reads_leaves_the_loop():
    def fn(x, unread):
        def step(carry, v):
            return (carry[0] + v[0], jnp.sin(carry[1]) + unread), jnp.exp(v[1])

        return lax.scan(step, (x[0], x[1]), (x, x + 1))[0][0]

    (scan,) = (
        n for n in read_jaxpr(jax.make_jaxpr(fn)(eighths(4), 1.0))[0].nodes if n.op.subgraphs
    )
    assert (len(scan.inputs), [str(node.op) for node in scan.op.body.nodes]) == (2, ["ADD"])


def test_collectives_and_the_rank_in_a_scan():
    def fn(x):
        def step(c, v):
            return lax.psum(c * v, "i") / 4 + lax.axis_index("i"), lax.all_gather(c, "i")

        return lax.scan(step, x[0], x)

    x = eighths((4, 3, 5))
    with tpugen.open_pod("2x2", "golden", Config.preset("pod")) as pod:
        assert_same(pmap(fn, "i", pod)(x), jax.vmap(fn, axis_name="i")(x))


@pytest.mark.parametrize("fn", [filled, walked])
def test_indexing_without_the_sparse_core(fn):
    with jit(fn, "golden", Config(**TRAIN.core | {"sparse": 0})) as on_device:
        assert_same(on_device(x := eighths((4, 3))), fn(jnp.asarray(x)))


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (
            lambda x: lax.fori_loop(0, 2000, lambda i, c: lax.lgamma(c), x),
            "lgamma at .*test_control",
        ),
        (lambda x: lax.while_loop(lambda c: c[0] < 9, lax.digamma, x), "digamma at"),
    ],
)
def test_refusals(fn, message):
    with pytest.raises(InputError, match=message):
        jit(fn, "golden")(eighths(2))


def test_a_narrow_constant_that_a_loop_transposes_is_a_left_operand():
    a = jnp.asarray(np.arange(12).reshape(4, 3), jnp.bfloat16)

    def function(xs):
        def step(_, x):
            return None, jnp.matmul(a.T, x, preferred_element_type=jnp.float32)

        return jax.lax.scan(step, None, xs)[1]

    xs = jnp.asarray(np.arange(16).reshape(2, 4, 2), jnp.bfloat16)
    with jit(function, device="golden") as ours:
        np.testing.assert_array_equal(ours(xs), function(xs))
