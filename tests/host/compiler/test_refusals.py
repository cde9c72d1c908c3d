import dataclasses
import random

import numpy as np
import pytest

import tpugen
from examples.tflite_writer import write_tflite
from tests.common import DIGITS
from tests.networks import Network
from tpugen.compiler.graph.ir import Quantization


def compiled(content, tmp_path):
    (tmp_path / "m.tflite").write_bytes(content)
    return tpugen.compile(tmp_path / "m.tflite")


def test_every_unsupported_operator_is_named(tmp_path):
    network = Network(0)
    for op in ("RFFT2D", "TANH", "CUMSUM", "RFFT2D"):
        network.node(op, [network.last], network.last.shape, network.last.quantization)
    with pytest.raises(tpugen.InputError, match=r": CUMSUM 't3', RFFT2D 't1'\. Export"):
        tpugen.compile(network.save(tmp_path))


@pytest.mark.parametrize(
    ("tensor", "change", "cause"),
    [
        ("t0", {"quantization": None}, "CONV_2D 't2'.*'t0' has no quantisation scale; convert"),
        ("t0", {"dtype": "float32"}, "'t0' is float32, not int8"),
        ("t0", {"dtype": "int16"}, "'t0' must be int8, or int16 with a zero point of 0"),
        ("t0", {"quantization": Quantization((0.0,), (0,))}, "not a positive number"),
        ("t0", {"shape": (1, 8, 8, 5)}, "differ in channels"),
        ("t0", {"shape": (1, 1 << 20, 1 << 20, 4)}, "268,435,456 elements"),
        ("t1", {"quantization": Quantization((0.1,), (300,))}, "zero point outside int8"),
        ("t1", {"data": None}, "no earlier operator makes its input 't1'"),
        ("t2", {"quantization": Quantization((1e-30,), (0,))}, r"the limit is 2\^30"),
    ],
)
def test_a_bad_tensor_is_named(tensor, change, cause, tmp_path):
    network = Network(0, (1, 8, 8, 4)).conv(6)
    network.tensors[tensor] = dataclasses.replace(network.tensors[tensor], **change)
    with pytest.raises(tpugen.InputError, match=cause):
        compiled(write_tflite(network.graph), tmp_path)


def test_a_wrong_stored_shape_is_not_used(oracle, tmp_path):
    network = Network(0, (1, 8, 8, 4)).conv(6)
    expected = oracle(write_tflite(network.graph), x := network.sample())["t2"]
    network.tensors["t2"] = dataclasses.replace(network.tensors["t2"], shape=(1, 9, 9, 6))
    with tpugen.open("golden") as tpu:
        outputs = tpu.run(tpugen.compile(network.save(tmp_path)), x).outputs
    np.testing.assert_array_equal(outputs, expected, strict=True)


def test_a_model_cut_anywhere_is_refused(tmp_path):
    content = DIGITS.read_bytes()
    for length in range(0, len(content) - 16, 37):
        with pytest.raises(tpugen.InputError, match=r"truncated|not a TFLite model"):
            compiled(content[:length], tmp_path)


def test_an_operator_too_large_for_the_host_is_refused_before_it_takes_the_memory(tmp_path):
    with pytest.raises(tpugen.InputError, match="the host takes at most 16,777,216"):
        tpugen.compile(Network(0, (1 << 15, 1 << 10)).softmax().save(tmp_path))


def test_a_corrupted_model_compiles_or_is_refused_but_never_crashes(seeds, tmp_path):
    pick, refused = random.Random(0), 0
    rounds = len(seeds(600))
    for _ in range(rounds):
        content = bytearray(DIGITS.read_bytes())
        for _ in range(3):
            content[pick.randrange(len(content))] = pick.choice([0, 1, 255, pick.randrange(256)])
        try:
            compiled(content, tmp_path)
        except tpugen.InputError:
            refused += 1
    assert rounds / 6 < refused < rounds
