import dataclasses
import functools
from collections import Counter

import numpy as np
import pytest

import tpugen
from tests.common import CONFIGS, int8s
from tests.networks import Network
from tpugen import Config
from tpugen.compiler.emit import trials
from tpugen.compiler.plan import packing, ranking

KINDS = ("conv", "conv", "depthwise", "average_pool", "max_pool", "residual")


def narrow_network(seed):
    """Few channels, and a width with many divisors, so that most layers have several forms."""
    pick = Network(seed).random
    network = Network(seed, (pick.choice([1, 1, 2]), pick.randint(1, 14), 12, pick.randint(1, 4)))
    for kind in pick.choices(KINDS, k=2):
        given = {"channels": pick.randint(1, 4)} if kind == "conv" else {}
        given |= {} if kind == "residual" else {"stride": (pick.randint(1, 3), 1 + seed % 4 // 3)}
        getattr(network, kind)(**given)
    return network


@pytest.mark.parametrize(
    ("device", "config"),
    [("rtl", CONFIGS["8x8"]), ("rtl", CONFIGS["cramped"]), ("golden", Config(rows=24, cols=24))],
    ids=str,
)
def test_every_form_equals_tflite_micro(device, config, oracle, tmp_path, monkeypatch):
    seen = Counter()

    def kind(layer, form):
        folded = form[-1].target.shape[-1] > layer.target.shape[-1]
        moves = "gathered" if packing.passed_on(form) else form[0].source != layer.source
        return layer.depthwise, folded, moves

    @functools.cache
    def only_one_form(layer, config):
        others = list(packing.forms(layer, config))[1:]
        if not others:
            return [(layer,)]
        form = min(others, key=lambda form: seen[kind(layer, form)])
        seen[kind(layer, form)] += 1
        return [form, (layer,)][: 1 + (config is CONFIGS["cramped"])]  # where it may not fit

    monkeypatch.setattr(ranking, "forms", only_one_form)
    monkeypatch.setattr(trials, "_SHORT_CYCLES", 0)
    monkeypatch.setattr(trials, "_outline", lambda kernel, scratch: kernel)
    with tpugen.open(device, config) as tpu:
        for seed in range(60):
            network = narrow_network(seed)
            path, x = network.save(tmp_path), network.sample()
            expected = oracle(path.read_bytes(), x)[network.last.name]
            outputs = tpu.run(tpugen.compile(path, config), x).outputs
            np.testing.assert_array_equal(outputs, expected, f"{seed=}")
    strips, depthwise_fold = (False, False, True), (True, True, False)
    gathered = {(False, folded, "gathered") for folded in (False, True)}
    assert {*seen} >= {strips, depthwise_fold, (False, True, False), (False, True, True), *gathered}


@pytest.mark.parametrize(
    ("shape", "kind", "given", "least"),
    [
        ((1, 40, 24, 1), "conv", {"channels": 32, "window": (8, 2)}, 0.85),  # 0.25 without strips
        ((1, 40, 48, 8), "conv", {"channels": 2, "window": (3, 3)}, 0.45),  # 0.25 without a fold
        ((1, 60, 48, 2), "depthwise", {"window": (3, 3)}, 0.28),  # 0.09 without a fold
    ],
)
def test_narrow_layers_fill_the_array(shape, kind, given, least, tmp_path):
    network = Network(0, shape)
    network.random.choice = lambda options: options[0]  # no dilation or depth multiplier
    getattr(network, kind)(stride=(1, 1), padding="SAME", **given)
    with tpugen.open("rtl") as tpu:
        program = tpugen.compile(network.save(tmp_path))
        counters = tpu.run(program, network.sample()).counters
    assert program.macs / (64 * counters.array_active) > least


@pytest.mark.parametrize(
    ("side", "shape", "window", "stride", "reads"),
    [
        (8, (1, 32, 32, 16), 3, 1, 1.3),  # for each vector of outputs
        (8, (1, 32, 32, 16), 3, 2, 4.4),  # each input is read once
        (8, (1, 32, 32, 16), 5, 1, 5.7),
        (16, (1, 28, 28, 16), 3, 1, 1.35),
        (16, (1, 28, 28, 16), 5, 1, 3.6),
        (16, (1, 28, 28, 16), 5, 2, 5.1),
        (16, (1, 28, 28, 8), 3, 1, 1.35),  # two pixels in a vector
    ],
)
def test_a_depthwise_pass_takes_whole_lines(side, shape, window, stride, reads, oracle, tmp_path):
    network, config = Network(0, shape), Config(rows=side, cols=side)
    network.random.choice = lambda options: options[0]
    slide = {"window": (window, window), "stride": (stride, stride), "padding": "SAME"}
    wide = {"window": (3, 3), "stride": (1, 1), "padding": "SAME"}  # which hides the transfers
    skipped = network.conv(shape[3], **wide).last
    network.depthwise(**slide).conv(shape[3], **wide)
    path, x = network.save(tmp_path), network.sample()
    with tpugen.open("rtl", config) as tpu:
        outputs = tpu.run(tpugen.compile(path, config), x).outputs
    np.testing.assert_array_equal(outputs, oracle(path.read_bytes(), x)[network.last.name])
    layer = tpugen.estimate(path, config).layers[1]
    assert layer.counters.array_active / (skipped.size / stride**2 / side) < reads


@pytest.mark.parametrize("multiplier", [2, 3, 4])
def test_a_depth_multiplier_uses_the_line_buffer_too(multiplier, oracle, tmp_path):
    network = Network(0, (1, 16, 16, 16))
    network.random.choice = lambda options: multiplier if options == [1, 1, 1, 2] else options[0]
    path = network.depthwise(window=(3, 3), stride=(1, 1), padding="SAME").save(tmp_path)
    with tpugen.open("rtl") as tpu:
        result = tpu.run(tpugen.compile(path), x := network.sample())
    assert (result.outputs == oracle(path.read_bytes(), x)[network.last.name]).all()
    assert result.counters.array_active < 3.5 * result.outputs.size / 8  # 9, as a dense layer


@pytest.mark.parametrize("shape", [(1, 3, 16, 20), (2, 2, 9, 7), (1, 4, 5, 13)])
def test_planes_become_channels_a_run_of_pixels_at_a_time(shape, tmp_path):
    network, order = Network(0, shape), (0, 2, 3, 1)
    axes = network._tensor((4,), None, np.array(order, np.int32))
    x = network.sample()
    network.node(
        "TRANSPOSE", [network.last, axes], x.transpose(order).shape, network.last.quantization
    )
    with tpugen.open("rtl") as tpu:
        result = tpu.run(tpugen.compile(network.save(tmp_path)), x)
    np.testing.assert_array_equal(result.outputs, x.transpose(order))
    assert result.counters.array_active < 0.7 * x.size


def test_a_slow_host_is_spared_the_short_reads_of_strips(models):
    def host_bytes(**settings):
        config = dataclasses.replace(Config(), **settings)
        return tpugen.estimate(models / "resnet8/model.tflite", config).counters.host_read_bytes

    assert host_bytes(host_latency=1000) < host_bytes() / 2


def test_a_large_multiply_keeps_the_array_busy():
    a, b = int8s((512, 512)), int8s((512, 512), seed=1)
    with tpugen.open("rtl") as tpu:
        assert (tpu.matmul(a, b) == a.astype(float) @ b).all()
    assert 512**3 / (64 * tpu.counters.cycles) >= 0.95
