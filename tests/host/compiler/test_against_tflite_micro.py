import numpy as np
import pytest

import tpugen
from tests.common import CONFIGS, int8s
from tests.networks import LAYERS, Network, random_network


def assert_equals_oracle(tpu, path, x, oracle, note=""):
    expected = oracle(path.read_bytes(), x)
    for keep_layers in (True, False):
        program = tpugen.compile(path, tpu.config, keep_layers=keep_layers)
        result = tpu.run(program, x)
        if keep_layers:
            assert len(result.layers) == len(expected) - len(program.host_ops)
        for name, values in (result.layers | {program.graph.outputs[0]: result.outputs}).items():
            np.testing.assert_array_equal(values, expected[name], f"{name} {note}", strict=True)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("kind", LAYERS)
def test_random_single_layers(kind, config, seeds, oracle, tmp_path):
    first = 100 * list(CONFIGS).index(config)
    with tpugen.open("rtl", CONFIGS[config]) as tpu:
        for seed in seeds(40 if config == "8x8" else 8, first):
            network = getattr(Network(seed), kind)()
            assert_equals_oracle(tpu, network.save(tmp_path), network.sample(), oracle, f"{seed=}")


@pytest.mark.parametrize("config", CONFIGS)
def test_random_networks_under_random_stalls(config, seeds, oracle, tmp_path):
    first = 100 * list(CONFIGS).index(config)
    with tpugen.open("rtl", CONFIGS[config]) as tpu:
        for seed in seeds(12, first):
            tpu.device.set_timing(latency=1 + seed * 7 % 90, stall_percent=seed % 4 * 25, seed=seed)
            network = random_network(seed)
            assert_equals_oracle(tpu, network.save(tmp_path), network.sample(), oracle, f"{seed=}")


@pytest.mark.parametrize(
    ("name", "config"),
    [(name, "8x8") for name in ("kws", "vww", "resnet8", "anomaly")]
    + [("kws", config) for config in ("3x5", "4x4", "16x8", "cramped")],
)
def test_every_layer_of_a_real_model(name, config, models, oracle):
    shape = (1, *np.load(models / name / "inputs.npy").shape[1:])
    with tpugen.open("rtl", CONFIGS[config]) as tpu:
        assert_equals_oracle(tpu, models / name / "model.tflite", int8s(shape), oracle)


@pytest.mark.parametrize("value", [127, -128])
def test_average_pool_of_extremes(value, oracle, tmp_path):
    network = Network(0, (1, 8, 8, 3)).average_pool(window=(8, 8), stride=(8, 8), padding="VALID")
    with tpugen.open("rtl") as tpu:
        assert_equals_oracle(
            tpu, network.save(tmp_path), np.full((1, 8, 8, 3), value, "i1"), oracle
        )


@pytest.mark.parametrize("kind", ["average_pool", "max_pool"])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_pool_with_a_stride_larger_than_its_window(kind, padding, oracle, tmp_path):
    network = getattr(Network(1, (1, 23, 23, 5)), kind)(
        window=(2, 3), stride=(5, 11), padding=padding
    )
    with tpugen.open("rtl") as tpu:
        assert_equals_oracle(tpu, network.save(tmp_path), network.sample(), oracle)


def test_tensors_larger_than_the_buffer_spill_to_the_host(oracle, tmp_path):
    network = Network(2, (1, 70, 60, 3)).conv(20, window=(3, 3), stride=(1, 1), padding="SAME")
    assert network.last.nbytes > tpugen.Config().buffer_bytes
    network.add(network.last).depthwise(window=(3, 3), stride=(2, 2)).dense(5)
    with tpugen.open("rtl") as tpu:
        assert_equals_oracle(tpu, network.save(tmp_path), network.sample(), oracle)
        assert tpu.counters.host_write_bytes > tpugen.Config().buffer_bytes


def test_softmax_and_reshape_alone(oracle, tmp_path):
    with tpugen.open("golden") as tpu:
        for seed in range(150):
            network = Network(seed).reshape() if seed % 3 else Network(seed)
            path = network.softmax().save(tmp_path)
            assert_equals_oracle(tpu, path, network.sample(), oracle, f"{seed=}")


def test_multipliers_are_rounded_alike(oracle, tmp_path):
    """An error in a multiplier's last bits shows in only a few of a million values."""
    with tpugen.open("golden", tpugen.Config(rows=32, cols=32)) as tpu:
        for seed in range(30):
            network = Network(seed, (2000, 8)).dense(64)
            assert_equals_oracle(tpu, network.save(tmp_path), network.sample(), oracle, f"{seed=}")
