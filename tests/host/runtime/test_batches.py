"""Runs of many samples: in batches, and on several simulators."""

import json

import numpy as np
import pytest

import tpugen
from tests.common import DIGITS, SAMPLES, int8s, run_model
from tests.networks import Network, random_network
from tpugen.compiler.graph.batching import stacked_graph
from tpugen.runtime.tpu import Tpu
from tpugen_cosim.rtl_device import RtlDevice


def test_run_batches_a_model_that_waits_for_its_weights(models, cli):
    alone, together = (run_model(models / "anomaly", cli, *f) for f in (["--batch", 1], []))
    assert (alone["batch"], alone["batch_cycles"], together["batch"]) == (1, None, 11)
    assert together["counters"] == alone["counters"]  # of one inference
    assert together["batch_cycles"] < 1.5 * alone["cycles"]


def test_a_model_that_keeps_the_array_busy_is_not_compiled_again(models):
    program = tpugen.compile(models / "resnet8/model.tflite")
    assert tpugen.batched(program, 10).batch == 1
    assert tpugen.batched(program, 10) is program  # so that any state stays its own


def test_a_batch_of_convolutions_loads_each_tile_once(oracle, tmp_path):
    counters, config = [], tpugen.Config(weight_bandwidth=100)
    for batch in (1, 6):
        network = Network(0, (batch, 3, 3, 32))
        network.random.choice = lambda options: options[0]
        slide = {"window": (3, 3), "stride": (1, 1), "padding": "SAME"}
        path, x = network.conv(32, **slide).save(tmp_path), network.sample()
        with tpugen.open("rtl", config) as tpu:
            result = tpu.run(tpugen.compile(path, config), x)
        assert (result.outputs == oracle(path.read_bytes(), x)[network.last.name]).all()
        counters.append(result.counters)
    assert counters[1].weight_bytes == counters[0].weight_bytes
    assert counters[1].macs == 6 * counters[0].macs


def test_batches_give_each_samples_own_results(seeds, oracle, tmp_path):
    sizes = set()
    with tpugen.open("rtl") as tpu:
        for seed in seeds(8):
            network = random_network(seed)
            path, x = network.save(tmp_path), int8s((6, *network.input.shape), seed)
            result = tpu.run(tpugen.batched(tpugen.compile(path), 6, batch=3), x)
            expected = [oracle(path.read_bytes(), one)[network.last.name] for one in x]
            np.testing.assert_array_equal(result.outputs, expected, f"{seed=}")
            sizes.add(result.batch)
    assert sizes == {1, 3}  # in which the second batch is not full


@pytest.mark.parametrize("axis", [0, 1])
def test_an_operator_along_the_first_axis_keeps_a_model_from_batches(axis, tmp_path):
    network = Network(0, (1, 1, 8))
    axes = network._tensor((1,), None, np.array([axis], np.int32))
    network.node(
        "MEAN", [network.last, axes], (1, 1, 8), network.last.quantization, {"keep_dims": True}
    )
    graph = tpugen.compile(network.save(tmp_path)).graph
    assert (stacked_graph(graph, 4) is None) == (axis == 0)


def test_one_sample_runs_alone_and_a_saved_program_has_no_batch(tmp_path):
    program, x = tpugen.batched(tpugen.compile(DIGITS), 10), np.load(SAMPLES)
    with tpugen.open("rtl") as tpu:
        many, one = tpugen.check(tpu, program, x), tpu.run(program, x[:1])
    assert (many.batch, one.batch) == (9, 1) and (many.outputs[:1] == one.outputs).all()
    assert many.batch_cycles / 9 < many.counters.cycles == one.counters.cycles
    program.save(tmp_path / "digits.tpu")
    assert tpugen.load(tmp_path / "digits.tpu").batch == 1


def test_a_timeline_is_of_one_inference_and_a_bad_batch_is_refused(cli):
    run = ("run", DIGITS, "--input", SAMPLES)
    assert json.loads(cli(*run, "--timeline", "t.json", "--json")[1])["batch"] == 1
    for flags in (("--batch", 0), ("--batch", 2, "--timeline", "t.json")):
        status, _, error = cli(*run, *flags)
        assert status == 2 and "--batch" in error


@pytest.mark.parametrize(
    ("cores", "stalls", "shares"), [(3, 0, [1, 2, 2]), (1, 0, [5]), (3, 9, [5])]
)
def test_samples_spread_over_the_cores(cores, stalls, shares, models, monkeypatch):
    taken = {}

    def in_turn(tpu, program, each, real=Tpu._in_turn):
        taken[tpu.device] = len(each)
        return real(tpu, program, each)

    monkeypatch.setattr("loky.cpu_count", lambda: cores)
    monkeypatch.setattr(Tpu, "_in_turn", in_turn)
    folder = models / "anomaly"
    with tpugen.open("rtl") as tpu:
        tpu.device.set_timing(stall_percent=stalls)
        result = tpu.run(
            tpugen.compile(folder / "model.tflite"), np.load(folder / "inputs.npy")[:5]
        )
        assert all(twin._child._process.poll() for twin in taken.keys() - {tpu.device})
    np.testing.assert_array_equal(result.outputs, np.load(folder / "expected.npy")[:5])
    assert sorted(taken.values()) == shares and all(isinstance(d, RtlDevice) for d in taken)
