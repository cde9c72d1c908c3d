"""An estimate, which samples its loops, against the model of every instruction, and the RTL."""

import math
import random

import numpy as np
import pytest

import tpugen
from benchmarks.scaling import RESNET50
from tests.common import int8s
from tpugen import Config
from tpugen.analysis import measures
from tpugen.analysis.topology import topology_graph
from tpugen.analysis.topology_file import Convolution, Gemm
from tpugen.analysis.workloads import read_workload
from tpugen.compiler.plan.sampling import EVERY_LAP, laps
from tpugen.program import compile_graph
from tpugen.timing import simulate

EXACT = ("macs", "array_active", "weight_bytes")


def assert_near(modelled, whole, note=""):
    for name in ("cycles", "host_read_bytes", "host_write_bytes"):
        assert getattr(modelled, name) == pytest.approx(getattr(whole, name), rel=0.01), (
            name,
            note,
        )
    assert [getattr(modelled, n) for n in EXACT] == [getattr(whole, n) for n in EXACT], note


@pytest.mark.parametrize("counts", [(1000,), (7, 1, 300), (2, 3), (10**9, 50)])
def test_the_laps_that_are_kept_stand_for_all(counts):
    kept = dict(laps(counts, 100, 450))
    assert sum(kept.values()) == math.prod(counts) and len(kept) <= 3 * 3 * 15
    assert kept[(0,) * len(counts)] == kept[tuple(count - 1 for count in counts)] == 1
    assert len(list(laps(counts[-1:], 100, EVERY_LAP))) == counts[-1]


def drawn(seed):
    """Layers too large for a small buffer, on any memories."""
    draw = random.Random(seed)
    side = draw.choice([4, 8, 8, 16])
    settings = {"rows": side, "cols": side, "buffer_bytes": draw.choice([4096, 8192, 16384])}
    settings |= draw.choice([{}, {"weight_bandwidth": 19 * side}, {"shared_port": 1}])
    settings |= draw.choice([{}, {"host_bandwidth": 250}, {"host_latency": 100}, {"lanes": 1}])
    if draw.random() < 0.3:
        m, k = draw.choice([(3, 3000), (2000, 40), (300, 300)])
        return Config(**settings), [Gemm("g", m * side // 8, draw.choice([60, 200, 333]), k)]
    size, channels, layers = draw.choice([5, 7]) * side, draw.choice([3, 16, 40]), []
    for number in range(draw.choice([1, 2, 3])):
        taps, filters = draw.choice([(1, 16), (1, 48), (3, 24), (3, 1)])
        name, padded = f"{number}{'DP' * (filters == 1)}", size + taps - 1
        layers.append(Convolution(name, padded, padded, taps, taps, channels, filters, 1))
        channels = channels if filters == 1 else filters
    return Config(**settings), layers


def test_a_sketch_takes_the_cycles_of_the_whole_program(seeds):
    sampled = 0
    for seed in seeds(32):
        config, layers = drawn(seed)
        graph = topology_graph(layers)
        (sketch,), (whole,) = (
            compile_graph(graph, config, sketch=s).binaries for s in (True, False)
        )
        modelled = simulate(sketch.code, config, times=sketch.times).counters
        assert_near(modelled, simulate(whole.code, config, watch=True).counters, seed)
        sampled += sketch.instructions < whole.instructions
    assert sampled >= len(seeds(32)) / 2


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weight_bandwidth": 170},
        {"weight_bandwidth": 430},  # for 12 rows, a little too slow
        {"weight_latency": 700},
        {"bursts_in_flight": 2},
        {"bursts_in_flight": 5, "weight_latency": 90},  # rows come in clumps
        {"shared_port": 1, "host_bandwidth": 333},
    ],
    ids=str,
)
def test_skipped_passes_and_groups_take_the_rtls_cycles(settings):
    with tpugen.open("rtl", Config(**settings)) as tpu:
        for m, k, n in ((1, 2000, 200), (11, 1500, 100), (20, 40, 320)):
            a, b = int8s((m, k)), int8s((k, n), seed=1)
            np.testing.assert_array_equal(tpu.matmul(a, b), a.astype(int) @ b)
            result = tpugen.estimate((m, k, n), tpu.config)
            assert_near(result.counters, tpu.counters, m)
            assert m > 1 or result.cost.skipped > result.cycles / 2


def test_resnet50_is_a_few_thousand_instructions_and_mostly_skipped():
    """What makes it quick, in figures that a busy machine cannot blur."""
    (sketch,) = compile_graph(read_workload(RESNET50).graph, Config(), sketch=True).binaries
    timing = simulate(sketch.code, Config(), times=sketch.times)
    followed = max(stop for spans in timing.activity.units.values() for _, stop in spans)
    assert sketch.instructions < 4000 and followed < timing.counters.cycles / 25


@pytest.mark.large
@pytest.mark.parametrize("side", [8, 32])
def test_resnet50_takes_the_rtls_cycles(side):
    config = Config(rows=side, cols=side)
    measured = tpugen.Counters(**measures.simulated(read_workload(RESNET50), config))
    assert_near(tpugen.estimate(RESNET50, config).counters, measured)


def test_tensors_beyond_the_windows_addresses_still_cross_the_hosts_port():
    m, k, n = 1 << 28, 64, 8
    counters = tpugen.estimate((m, k, n), Config.preset("train")).counters
    assert counters.host_read_bytes == pytest.approx(m * k, rel=0.02)
    assert counters.host_write_bytes >= m * n and counters.weight_write_bytes == 0
