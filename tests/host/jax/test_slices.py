"""Functions on slices of a pod: futures, moves over the links, one order, and failures."""

import functools
import gc
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh
from jax.sharding import PartitionSpec as P

import tpugen
from examples.pod import pipeline
from tests.common import POD, large
from tests.floats import assert_same_bits
from tpugen import Cause, Config, DeviceError, DeviceFault, InputError
from tpugen.jax import jit, pmap
from tpugen.runtime.golden_fabric import GoldenFabric
from tpugen.runtime.places import Place

pytestmark = pytest.mark.pod
DEVICES = ["golden", "rtl"]


def whole(*shape):
    """Floats that add up exactly, in any order."""
    return np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)


@pytest.fixture(params=DEVICES)
def pod(request):
    with tpugen.open_pod("3x2", request.param, POD, spares=1) as pod:
        yield pod


@pytest.fixture
def host_moves(monkeypatch):
    """Has the name of each read and write of a tensor by the host."""
    seen = []
    for name in ("read", "write"):
        method = getattr(Place, name)
        monkeypatch.setattr(Place, name, lambda *own, n=name, m=method: seen.append(n) or m(*own))
    return seen


def test_a_call_returns_before_it_has_run(monkeypatch):
    start, may_start = GoldenFabric.start, threading.Event()
    monkeypatch.setattr(
        GoldenFabric, "start", lambda *own, warm: may_start.wait(20) and start(*own, warm=warm)
    )
    with tpugen.open_pod("2", "golden", POD) as pod:
        y = jit(lambda x: x + 1, pod[1])(jit(lambda x: x * 2, pod[0])(whole(5)))
        assert y.shape == (5,) and not y.is_ready()
        may_start.set()
        assert y.block_until_ready().is_ready()
    assert_same_bits(y, whole(5) * 2 + 1)


def test_results_cross_the_links_in_any_layout(pod, host_moves):
    mesh = AbstractMesh((2, 2), ("a", "b"))
    steps = [
        jit(lambda x: x + 1, pod[2, 1]),
        pmap(lambda x: x * lax.axis_index("i"), "i", pod[:, 0], out_axes=1),
        jit(
            jax.shard_map(
                lambda x: x - lax.psum(x, "b"),
                mesh=mesh,
                in_specs=P("a", None, "b"),
                out_specs=P("a", None, "b"),
            ),
            pod[1:],
        ),
        pmap(lambda x: x.sum(0), "i", pod[0], in_axes=None),
        pmap(lambda x: lax.psum(x, "i"), "i", pod[1], out_axes=None),
        jit(jnp.transpose, pod[2, 0]),
    ]
    x = whole(3, 4, 300)
    got = functools.reduce(lambda x, step: step(x), steps, x).block_until_ready()
    assert host_moves == ["write"] * (1 + 3)  # the first argument, and the ranks of three chips
    y = ((x + 1) * np.arange(3)[:, None, None]).swapaxes(0, 1)
    expected = -np.roll(y, 150, axis=2).sum(0) * 2
    assert_same_bits(got + 0.0, np.float32(expected.T) + 0.0)


def test_results_outlast_later_calls_on_their_chip_and_the_host_sees_none(pod, host_moves):
    first, second = jit(lambda x: x * 2, pod[0, 0]), jit(lambda x: x + 1, pod[2, 1])
    firsts = jax.block_until_ready([first(whole(40) + n) for n in range(4)])
    again = first(firsts[3])
    results = jax.block_until_ready([second(y) for y in (*firsts, again)])
    assert host_moves == ["write"] * 4
    expected = [(whole(40) + n) * 2 + 1 for n in range(4)] + [(whole(40) + 3) * 4 + 1]
    assert_same_bits(np.stack(results), np.stack(expected))


def test_a_donated_table_stays_in_place_and_earlier_calls_still_get_it(pod, host_moves):
    add = jit(lambda table, ids: table.at[ids].add(1), pod[0, 0], donate_argnums=0)
    total = jit(lambda table: table.sum(0), pod[1, 1])
    table, ids, totals = whole(9, 3), jnp.array([4, 1]), []
    for _ in range(3):
        table = add(table, ids)
        totals.append(total(table))
    jax.block_until_ready([table, totals])
    assert host_moves == ["write"] * 2
    assert_same_bits(np.stack(totals), np.stack([whole(9, 3).sum(0) + 2 * n for n in (1, 2, 3)]))
    last = add(table, ids).block_until_ready()
    assert last[4, 0] == whole(9, 3)[4, 0] + 4
    with pytest.raises(DeviceError, match="donated"):
        np.asarray(table)


def test_memory_is_used_again(pod):
    first, second = jit(lambda x: x * 2, pod[0, 0]), jit(lambda x: x + 1, pod[0, 1])
    for n in range(12):
        assert second(first(whole(9)))[0] == whole(9)[0] * 2 + 1
        jit(lambda x, n=n: x + n, pod[0, 0])(whole(9)).block_until_ready()
        gc.collect()
    assert len(pod.controller.switch.members[0].areas) <= 3


SMALL = pipeline.Sizes(tokens=4, width=12, hidden=120)


@pytest.mark.large
def test_a_pipeline_is_within_a_tenth_of_its_ideal_schedule():
    with tpugen.open_pod("4", "rtl") as pod:
        outcome = pipeline.pipeline(pod, pipeline.Sizes())
    assert outcome.error < 2**-6 and outcome.ideal <= outcome.cycles <= 1.1 * outcome.ideal


def test_stages_overlap_when_each_is_called_for_all_batches_in_turn():
    with tpugen.open_pod("2", "rtl", POD) as pod:
        first, second = (jit(block, pod[n]) for n, block in enumerate(pipeline.blocks(SMALL)[:2]))
        batches = whole(6, SMALL.tokens, SMALL.width)
        for x in batches[:2]:
            second(first(x)).block_until_ready()
        start = pod.cycles
        jax.block_until_ready([second(y) for y in [first(x) for x in batches]])
        assert pod.cycles - start < (len(batches) + 3) * first.counters.cycles


@pytest.mark.parametrize("device", DEVICES)
def test_experts_on_other_slices_match_the_cpu(device):
    with tpugen.open_pod("4", device, POD) as pod:
        assert pipeline.mixture(pod, pipeline.Sizes(8, 12, 24)).error < 2**-6


@pytest.mark.parametrize(
    ("device", "orders"), [("golden", 100), ("rtl", 5), large("golden", 1000), large("rtl", 1000)]
)
def test_two_clients_on_overlapping_slices_never_deadlock(device, orders):
    def mix(x):
        return lax.psum(x, "i") + lax.all_gather(x, "i").max(0)

    def expected(x, calls):
        return functools.reduce(
            lambda x, _: np.broadcast_to(x.sum(0) + x.max(0), x.shape), range(calls), x
        )

    with tpugen.open_pod("3x2", device, POD) as pod, ThreadPoolExecutor(2) as clients:
        slices = [(pod[:2], pod[::2]), (pod[1:], pod[:2, ::-1])]
        functions = [[pmap(mix, "i", own) for own in pair] for pair in slices]
        x = whole(4, 6)
        for seed in range(orders):
            pick = random.Random(seed)
            turns = pick.sample([0, 0, 1, 1], 4)
            gates = [threading.Event() for _ in range(5)]

            def client(number, turns=turns, gates=gates, seed=seed):
                y, own = x + number, random.Random(2 * seed + number)
                for turn in (turn for turn, whose in enumerate(turns) if whose == number):
                    assert gates[turn].wait(60)
                    y = own.choice(functions[number])(y)
                    if own.random() < 0.2:
                        y.block_until_ready()
                    gates[turn + 1].set()
                return np.asarray(y)

            jobs = [clients.submit(client, number) for number in range(2)]
            gates[0].set()
            for number, job in enumerate(jobs):
                assert_same_bits(job.result(60), expected(x + number, 2))


@pytest.mark.parametrize(("device", "after"), [("golden", 0), large("rtl", 0), ("rtl", 900)])
def test_a_failed_chip_fails_what_depends_on_it_and_nothing_else(device, after):
    """The ring of the other three goes through it, as does the way from the first to the last."""
    with tpugen.open_pod("4x2", device, POD, spares=1) as pod:
        total = functools.partial(pmap, lambda x: lax.psum(x, "i"), "i")
        with_it, round_it, double = (
            total(pod[1]),
            total(pod[::2, 0]),
            jit(lambda x: x * 2, pod[3, 1]),
        )
        own, x = jit(lambda x: x + 1, pod[1, 0]), whole(2, 1500)
        jax.block_until_ready([double(with_it(x)), double(round_it(x)), stranded := own(x)])
        pod.fail(2, after=after)
        doomed, safe = with_it(x), round_it(x)
        for future in (doomed, double(doomed), double(stranded), stranded):
            with pytest.raises(DeviceError, match="chip 2 has failed"):
                np.asarray(future)
        assert_same_bits(double(safe), np.stack([x.sum(0) * 2] * 2))
        pod.replace(2)
        assert_same_bits(with_it(x), safe)


def test_a_fault_names_its_chip_and_spares_the_others(pod):
    strict = pmap(lambda ids: lax.psum(ids, "i"), "i", pod[2])
    strict(whole(2, 3)).block_until_ready()
    member = pod.controller.switch.members[5]
    (area,) = member.areas
    member.device.write_memory(
        tpugen.Memory.WEIGHTS, area.rows.start * POD.cols, bytes(len(area.rows) * POD.cols)
    )
    broken, sound = (
        strict(whole(2, 3)),
        pmap(lambda x: lax.psum(x, "i"), "i", pod[:2])(jnp.arange(4.0)),
    )
    with pytest.raises(DeviceFault) as caught:
        broken.block_until_ready()
    assert (caught.value.cause, caught.value.chip) == (Cause.ILLEGAL_INSTRUCTION, 5)
    assert sound.tolist() == [6] * 4


def test_closing_waits_for_calls_and_keeps_their_results():
    with tpugen.open_pod("2", "rtl", POD) as pod:
        double = jit(lambda x: x * 2, pod[0])
        y = double(double(whole(500)))
    assert_same_bits(y, whole(500) * 4)
    with pytest.raises(DeviceError, match="closed"):
        double(whole(500))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pod: pod[3], "a slice of a 3x2 pod"),
        (lambda pod: pod[0, 0, 0], "each of its 2 axes"),
        (lambda pod: pod[1:1], "not empty"),
        (lambda pod: pod["a"], "an index or a range"),
        (lambda pod: jit(abs, pod[0])(1.0), "needs one chip, and its slice is 2"),
        (lambda pod: jit(abs, pod), "or a slice such as"),
        (lambda pod: pmap(abs, "i", pod[0])(whole(3)), "must have 2 elements"),
        (lambda pod: tpugen.open_pod("2", "golden", Config(bf16=1, links=2))[0], "sparse=1"),
    ],
)
def test_refusals(call, message):
    with tpugen.open_pod("3x2", "golden", POD) as pod, pytest.raises(InputError, match=message):
        call(pod)
