"""Networks for ImageNet, and the largest array."""

import numpy as np
import pytest

import tpugen
from benchmarks.models import random_input
from benchmarks.resnet50 import Builder
from tests.common import ROOT, int8s, run_model
from tpugen import Config

pytestmark = pytest.mark.large
LARGE = Config(rows=32, cols=32)


@pytest.mark.parametrize(("side", "reached"), [(8, 0.86), (16, 0.69)])
def test_mobilenet_v2_is_exact_and_as_busy_as_it_has_been(side, reached, models, oracle):
    path, config = models / "large/mobilenet_v2_224.tflite", Config(rows=side, cols=side)
    x = random_input(program := tpugen.compile(path, config))
    with tpugen.open("rtl", config) as tpu:
        result = tpu.run(program, x)
    expected = oracle(path.read_bytes(), x)[program.graph.outputs[0]]
    np.testing.assert_array_equal(result.outputs, expected)
    assert result.utilization >= reached


def test_mobilenet_v2_is_exact_from_a_boards_sdram(models, oracle):
    path = models / "large/mobilenet_v2_224.tflite"
    with tpugen.open("board-sim", board="ulx3s-85f") as tpu:
        x = random_input(program := tpugen.compile(path, tpu.config))
        outputs = tpu.run(program, x).outputs
    np.testing.assert_array_equal(outputs, oracle(path.read_bytes(), x)[program.graph.outputs[0]])


def test_resnet_50_keeps_a_large_array_busy_at_batch_8():
    result = tpugen.estimate(ROOT / "examples/topologies/resnet50.csv", LARGE, batch=8)
    assert result.utilization >= 0.9


@pytest.mark.parametrize(
    ("shape", "channels", "side"),
    [((8, 28, 28, 512), 128, 1), ((8, 14, 14, 256), 256, 3), ((8, 7, 7, 512), 2048, 1)],
)
def test_its_layers_take_the_modelled_cycles_on_the_rtl(shape, channels, side, oracle, tmp_path):
    net = Builder(shape)
    layer, path, x = net.conv(net.input, channels, side), tmp_path / "layer.tflite", int8s(shape)
    path.write_bytes(net.file(layer))
    with tpugen.open("rtl", LARGE) as tpu:
        result = tpu.run(tpugen.compile(path, LARGE), x)
    np.testing.assert_array_equal(result.outputs, oracle(path.read_bytes(), x)[layer.name])
    modelled = tpugen.estimate(path, LARGE).cycles
    print(f"{result.counters.cycles:,} cycles, {modelled:,} modelled, {result.utilization:.1%}")
    assert result.counters.cycles == pytest.approx(modelled, rel=0.01)


def test_kws_runs_whole_on_tpu_v1(models, cli):
    report = run_model(models / "kws", cli, "--preset", "tpu-v1", samples=1)
    print(f"{report['cycles']:,} cycles")
    assert report["config"]["rows"] == 256 and report["host_ops"] == ["SOFTMAX"]
