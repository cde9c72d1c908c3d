"""CMEM: what the compiler puts there, what that saves, and when it is filled again."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import tpugen
from benchmarks import cmem as benchmark
from tests.common import DIGITS, POD, SAMPLES, int8s, large
from tests.floats import BF16, assert_same_bits
from tpugen import Config, InputError
from tpugen.compiler.graph.builder import matmul_graph
from tpugen.compiler.graph.ir import Tensor
from tpugen.jax import jit, pmap
from tpugen.program import compile_graph
from tpugen.timing import simulate
from tpugen_cosim.shapes import SHAPES
from tpugen_hdl import generate

pytestmark = pytest.mark.pod
SLOW = dataclasses.replace(POD, weight_bandwidth=25, weight_latency=64)  # half a byte a cycle


def product(config, k, n, seed=1):
    b = int8s((k, n), seed)
    return compile_graph(matmul_graph(1, Tensor("b", b.shape, "int8", data=b)), config), b


def assert_right(tpu, program, b):
    a = int8s((1, len(b)))
    np.testing.assert_array_equal(tpu.run(program, a).outputs, a.astype(np.int32) @ b)
    return tpu.counters


@pytest.mark.parametrize(
    "config", [SLOW, large(dataclasses.replace(SHAPES["cached"], weight_bandwidth=50))]
)
def test_weights_that_fit_are_read_once_and_the_rest_in_every_run(config):
    cycles = []
    with tpugen.open("rtl", config) as tpu:
        for n in (60, config.cmem_bytes // 60):
            program, b = product(config, 100, n)
            first, later = (assert_right(tpu, program, b) for _ in range(2))
            assert first.weight_bytes == later.weight_bytes + first.cmem_write_bytes >= b.nbytes
            assert (later.weight_bytes == 0) == (n == 60) and later.cmem_write_bytes == 0
            assert n == 60 or later.cmem_read_bytes > 0.7 * config.cmem_bytes
            assert simulate(program.binaries[0].code, config).counters.cycles == pytest.approx(
                later.cycles, rel=0.02
            )
            assert tpugen.estimate((1, 100, n), config).cycles == pytest.approx(
                later.cycles, rel=0.05
            )
            cycles.append(later.cycles)
    assert (
        tpugen.estimate((1, 100, 60), dataclasses.replace(config, cmem_bytes=0)).cycles
        > 1.5 * cycles[0]
    )


@pytest.mark.parametrize("device", ["golden", "rtl"])
def test_it_is_filled_again_after_another_program_or_a_reset(device):
    programs = [product(POD, 30, 20, seed) for seed in (1, 2)]
    with tpugen.open(device, POD) as tpu:
        filled = [assert_right(tpu, *programs[n]).weight_bytes > 0 for n in (0, 0, 1, 0, 0)]
        tpu.reset()
        assert [*filled, assert_right(tpu, *programs[0]).weight_bytes > 0] == [1, 0, 1, 1, 0, 1]


def test_a_saved_network_equals_tflite_micro(oracle, tmp_path):
    tpugen.compile(DIGITS, SLOW).save(tmp_path / "p.tpu")
    with tpugen.open("rtl", SLOW) as tpu:
        result = tpugen.check(tpu, tpugen.compile(DIGITS, SLOW), np.load(SAMPLES)[:2])
        assert all(reference.used for reference in result.references)
        again = tpu.run(tpugen.load(tmp_path / "p.tpu"), np.load(SAMPLES)[:2])
    assert_same_bits(again.outputs, result.outputs)
    assert again.counters.weight_bytes == 0 < again.counters.cmem_read_bytes


@pytest.mark.large
def test_a_model_that_fits_is_half_as_fast_again(models):
    folder, cycles = models / "anomaly", []
    for config in (dataclasses.replace(benchmark.CACHED, cmem_bytes=0), benchmark.CACHED):
        with tpugen.open("rtl", config) as tpu:
            result = tpu.run(
                tpugen.compile(folder / "model.tflite", config), np.load(folder / "inputs.npy")[:3]
            )
        assert_same_bits(result.outputs, np.load(folder / "expected.npy")[:3])
        cycles.append(result.counters.cycles)
    assert cycles[0] >= 1.5 * cycles[1] and result.counters.weight_bytes == 0


@pytest.mark.parametrize(
    ("config", "sizes"),
    [(POD, (5000, 32, 480)), large(benchmark.FOR_EMBEDDINGS, (1_000_000, 128, 1024))],
)
def test_gathered_rows_reach_a_dense_layer_with_no_write_outside(config, sizes):
    counters, (_, width, indices) = benchmark.look_up(config, *sizes), sizes
    assert (counters.weight_write_bytes, counters.host_write_bytes) == (0, indices * 8 * 4)
    assert counters.cmem_write_bytes >= indices * width * 2


def test_small_tables_lie_in_it():
    table, ids = np.arange(400, dtype=np.float32).reshape(100, 4), np.array([7, 99, 3])

    def function(x, ids):
        return jnp.asarray(table)[ids] + (x * 2).at[ids].add(1)[ids[::-1]]

    with jit(function, config=POD) as on_device:
        for _ in range(2):
            assert_same_bits(on_device(table, ids), function(jnp.asarray(table), ids))
    counters = on_device.counters
    assert counters.rows_fetched and (counters.weight_bytes, counters.weight_write_bytes) == (0, 0)
    assert on_device.estimate(table, ids).cycles == pytest.approx(counters.cycles, rel=0.05)


@pytest.mark.parametrize("device", ["golden", "rtl"])
def test_the_two_cores_of_a_chip_keep_one_copy_of_the_weights(device):
    """They would not fit in either core's CMEM alone. Between calls, one core does other work."""
    w, x = int8s((99, 300)).astype(BF16), int8s((2, 2, 99), 1).astype(BF16)

    def layer(x):
        return jnp.dot(x, w, preferred_element_type="float32")

    with tpugen.open_pod("1:2", device, POD) as pod:
        both, alone, traffic = pmap(layer, "i", pod[:]), jit(layer, pod[0, 1]), []
        for function, given in (
            (both, x),
            (both, x),
            (alone, x[0]),
            (alone, x[0]),
            (both, x),
            (both, x),
        ):
            assert_same_bits(function(given), np.float32(given) @ np.float32(w))
            traffic.append(function.counters.weight_bytes)
        modelled = both.estimate(x).cycles
    assert w.nbytes > SLOW.cmem_bytes
    # The code, the inputs and the results of a slice's programs cross the weight port too.
    assert traffic[1] == traffic[5] < traffic[3] - (w.nbytes - SLOW.cmem_bytes) / 2
    assert device == "golden" or modelled == pytest.approx(both.counters.cycles, rel=0.05)


def test_a_sweep_varies_its_size(tmp_path):
    settings, sizes = {"weight_bandwidth": 100}, [0, 16384, 65536, 131072]
    rows = tpugen.sweep(
        [(1, 256, 256)], tmp_path / "s", settings=settings, vary={"cmem_bytes": sizes}
    )
    for column, sign in (
        ("cycles", -1),
        ("weight_bytes", -1),
        ("area_mm2", 1),
        ("cmem_read_bytes", 1),
    ):
        assert (sign * np.diff([row[column] for row in rows]) > 0).all(), column


def test_it_costs_nothing_when_it_is_off():
    small = {"rows": 1, "cols": 1}
    assert "cmem" not in generate(Config(**small)).split("module", 1)[1].lower()
    assert "cmem" in generate(Config(**small, cmem_bytes=4096)).split("module", 1)[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cmem_bytes": 5000}, "multiple of 4096"),
        ({"cmem_bytes": 4096, "offset_bits": 20}, "offset_bits=32"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        Config(**settings)
