"""The C kernels, against TFLite Micro."""

import numpy as np
import pytest

import tpugen
from tests.host.firmware.system import from_c
from tests.tflite_models import Model
from tpugen.compiler.graph.ir import Quantization


def assert_exact(model, oracle, folder, on_host, shape=None):
    program = model.compiled(folder)
    assert on_host in program.host_ops
    (found,) = from_c(program, *model.samples.values())
    np.testing.assert_array_equal(found, model.expected(oracle, shape)[0], strict=True)
    np.testing.assert_array_equal(found, tpugen.open("golden").run(program, model.samples).outputs)


def test_softmax(oracle, seeds, tmp_path):
    for seed in seeds(200):
        m = Model(seed)
        # In a longer row with a large sum, TFLite Micro shifts by more bits than a word has.
        shape = (m.random.randint(1, 9), m.random.choice([1, 2, 10, 12, 100, 255]))
        x = m.input(shape, m.way(near=m.random.choice([0.001, 0.05, 0.05, 3, 200])))
        m.op("SOFTMAX", x, way=m.fixed_way(1 / 256, -128), beta=m.random.choice([1, 1, 0.3, 2.5]))
        assert_exact(m, oracle, tmp_path, "SOFTMAX", shape)


def test_a_softmax_in_float(oracle, seeds, tmp_path):
    """One exponential in two thousand differs from the nearest float, so it takes many."""
    for seed in seeds(20):
        m, shape = Model(seed, "float32"), (200, 40)
        m.op("SOFTMAX", m.input(shape, values=m.values(shape) * (1 + 9 * (seed % 2))), beta=0.7)
        assert_exact(m, oracle, tmp_path, "SOFTMAX", shape)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_arg_max_takes_the_first_of_equals_along_any_axis(dtype, oracle, tmp_path):
    for axis in (0, 1, -1):
        m, shape = Model(axis, dtype), (4, 7, 3)
        x = m.input(
            shape, values=m.values(shape) // 2 if dtype == "float32" else m.values(shape) // 64
        )
        m.op("ARG_MAX", x, [axis], dtype="int32", output_type=2)
        assert_exact(m, oracle, tmp_path, "ARG_MAX", tuple(np.delete(shape, axis)))


def test_quantize_from_floats_at_and_beside_every_tie(oracle, seeds, tmp_path):
    for seed in seeds(40):
        m = Model(seed)
        way = m.way()
        ties = (np.arange(-300, 300, dtype=np.float32) / 2) * np.float32(way.scales[0])
        values = np.stack([ties, np.nextafter(ties, 9999), np.nextafter(ties, -9999), ties * 1000])
        m.op("QUANTIZE", m.input(values.shape, values=values), dtype="int8", way=way)
        assert_exact(m, oracle, tmp_path, "QUANTIZE", values.shape)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_dequantize_and_a_new_scale_on_every_byte(dtype, oracle, seeds, tmp_path):
    for seed in seeds(20):
        for op, result in (("DEQUANTIZE", "float32"), ("QUANTIZE", "int8"), ("QUANTIZE", "uint8")):
            m = Model(seed, dtype)
            x = m.input((1, 256), values=np.arange(256).astype(dtype).reshape(1, 256))
            m.op(op, x, dtype=result, way=m.way(dtype=result))
            if (dtype, result) != ("uint8", "uint8"):  # which TFLite Micro lacks
                program = m.compiled(tmp_path)
                found, expected = from_c(program, *m.samples.values()), m.expected(oracle, (1, 256))
                np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_is_not_quantised(value, tmp_path):
    m = Model(0, "float32")
    m.op("QUANTIZE", m.input((1, 2)), dtype="int8", way=Quantization((0.5,), (0,)))
    assert from_c(m.compiled(tmp_path), np.float32([[1, value]])) == "TPU_NOT_FINITE"
