import numpy as np
import pytest

import tpugen
from tests.common import CONFIGS, DIGITS, SAMPLES, int8s
from tpugen.runtime.golden_device import GoldenDevice
from tpugen.spec import isa, registers

SHAPES = [(1, 1, 1), (4, 4, 4), (7, 33, 19), (600, 9, 3), (2, 5000, 2), (1, 3, 700)]


@pytest.mark.parametrize("config", CONFIGS)
def test_matmul_equals_numpy(config):
    pairs = [(int8s((m, k), seed=1), int8s((k, n), seed=2)) for m, k, n in SHAPES]
    pairs += [(np.full((3, 300), -128, "i1"), np.full((300, 17), v, "i1")) for v in (-128, 127)]
    pairs.append((int8s((9, 6)).T, int8s((18, 5))[::2]))
    with tpugen.open("rtl", CONFIGS[config]) as tpu:
        for a, b in pairs:
            expected = a.astype(np.int32) @ b.astype(np.int32)
            np.testing.assert_array_equal(tpu.matmul(a, b), expected, strict=True)
            assert tpu.counters.macs == a.size * b.shape[1]


@pytest.mark.parametrize(
    ("a", "b", "cause"),
    [
        (np.ones((2, 2)), int8s((2, 2)), "not float64"),
        (int8s((2, 3)), int8s((2, 3)), r"not \[2, 3\] and \[2, 3\]"),
        (int8s((0, 3)), int8s((3, 3)), "from 1 to"),
    ],
)
def test_matmul_refuses_what_it_cannot_multiply(a, b, cause):
    with tpugen.open("golden") as tpu, pytest.raises(tpugen.InputError, match=cause):
        tpu.matmul(a, b)


def test_outputs_are_stacked_as_the_samples_were():
    program, x = tpugen.compile(DIGITS), np.load(SAMPLES)
    with tpugen.open("golden") as tpu:
        all_ten = tpu.run(program, x).outputs
        assert all_ten.shape == (10, 10)
        np.testing.assert_array_equal(tpu.run(program, x[3:4]).outputs, all_ten[3:4])
        np.testing.assert_array_equal(tpu.run(program, x[:, None]).outputs, all_ten[:, None])
        np.testing.assert_array_equal(tpu.run(program, np.asfortranarray(x)).outputs, all_ten)


def test_cycles_do_not_depend_on_the_data_or_the_last_run():
    program, x = tpugen.compile(DIGITS), np.load(SAMPLES)
    with tpugen.open("rtl") as tpu:
        first = tpu.run(program, x[:1]).counters
        tpu.matmul(int8s((5, 5)), int8s((5, 5)))
        assert tpu.run(program, x[7:8]).counters == first


def test_a_program_for_another_array_is_refused_naming_both():
    program = tpugen.compile(DIGITS, tpugen.Config(rows=16, cols=16))
    with tpugen.open("rtl") as tpu, pytest.raises(tpugen.InputError, match=r"for 16x16 .* is 8x8"):
        tpu.run(program, np.load(SAMPLES))


def test_a_device_that_never_finishes_times_out_and_then_runs_right():
    a, b = int8s((9, 9)), int8s((9, 9), seed=1)
    with tpugen.open("rtl") as tpu:
        tpu.device.set_timing(stall_percent=100)
        with pytest.raises(tpugen.DeviceTimeout, match="BUSY=1, DISPATCHED=0"):
            tpu.matmul(a, b)
        tpu.device.set_timing()
        np.testing.assert_array_equal(tpu.matmul(a, b), a.astype(int) @ b)


def test_a_closed_device_says_so():
    with tpugen.open("rtl") as tpu:
        pass
    with pytest.raises(tpugen.DeviceError, match="closed"):
        tpu.matmul(int8s((1, 1)), int8s((1, 1)))


def test_a_device_of_another_instruction_set_is_refused():
    class Newer(GoldenDevice):
        def read_registers(self, offset, count):
            return [registers.MAGIC, isa.VERSION + 1]

    with pytest.raises(tpugen.DeviceError, match="generate it again"):
        tpugen.Tpu(Newer(tpugen.Config()))


def test_check_names_the_first_layer_that_differs():
    program = tpugen.compile(DIGITS)
    victim = program.graph.tensors["pointwise/weights"].data[:8, 0, 0].T.tobytes()

    class BadMemory(GoldenDevice):
        def write_memory(self, memory, offset, data):
            super().write_memory(memory, offset, data.replace(victim, bytes(len(victim))))

    with pytest.raises(tpugen.CheckError, match="CONV_2D 'pointwise' is the first layer"):
        tpugen.check(tpugen.Tpu(BadMemory(program.config)), program, np.load(SAMPLES))
