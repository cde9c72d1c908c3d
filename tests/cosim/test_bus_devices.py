"""The devices that are bus shells. The regression's benches test the shells in depth."""

import numpy as np
import pytest

import tpugen
from benchmarks import dma
from tests.common import CONFIGS, DIGITS, ROOT, SAMPLES, int8s, run_model
from tpugen.spec import registers

pytestmark = pytest.mark.system
STALLS = {"latency": 9, "stall_percent": 30, "seed": 5}
ROUGH_PCIE = STALLS | {"latency": 60, "reorder": True}
SHELLS = [
    *((name, {}) for name in ("axi", "wishbone", "pcie", "pcie:ultrascale", "pcie:litepcie")),
    *(
        ("axi", {"bus_bits": bits, "shared_port": shared})
        for bits in (32, 128)
        for shared in (0, 1)
    ),
    ("axi", {"shared_port": 1}),
    ("wishbone", {"bus_bits": 64}),
]


@pytest.fixture(params=["axi", "pcie"])
def name(request):
    return request.param


def roughly(name, config=None):
    tpu = tpugen.open(name, config)
    tpu.device.set_timing(**(ROUGH_PCIE if name.startswith("pcie") else STALLS))
    return tpu


@pytest.mark.large
def test_kws_is_exact(name, models, cli):
    assert run_model(models / "kws", cli, "--device", name, samples=1)["device"] == name


@pytest.mark.large
@pytest.mark.parametrize(("name", "settings"), SHELLS, ids=str)
def test_kws_is_exact_under_stalls_and_reordering(name, settings, models):
    program = tpugen.compile(models / "kws/model.tflite", tpugen.Config(**settings))
    with roughly(name, program.config) as tpu:
        result = tpu.run(program, np.load(models / "kws/inputs.npy")[1:2])
    np.testing.assert_array_equal(result.outputs, np.load(models / "kws/expected.npy")[1:2])


def test_a_small_network_is_exact_under_stalls_and_reordering(name):
    with roughly(name) as tpu:
        result = tpugen.check(tpu, tpugen.compile(DIGITS), np.load(SAMPLES)[7:8])
    assert result.outputs.argmax() == 7


@pytest.mark.parametrize("name", ["wishbone", "pcie:ultrascale"])
def test_the_other_devices_multiply(name):
    a, b = int8s((4, 7)), int8s((7, 5), seed=1)
    with roughly(name, CONFIGS["cramped"]) as tpu:
        np.testing.assert_array_equal(tpu.matmul(a, b), a.astype(np.int32) @ b)


def test_an_unknown_adapter_is_refused():
    with pytest.raises(tpugen.InputError, match="did you mean 'ultrascale'"):
        tpugen.open("pcie:ultrascale+")


def test_a_long_dma_nearly_fills_the_tlp_streams():
    cycles = dma.measure()
    assert all(0.85 <= dma.share(count) < 32 / 34 for count in cycles.values())
    assert dma.table(cycles) in (ROOT / "docs/performance.md").read_text()


@pytest.mark.large
def test_a_device_outlives_bad_settings_and_a_reset(name):
    a, b = int8s((4, 7)), int8s((7, 5), seed=1)
    with tpugen.open(name, CONFIGS["cramped"]) as tpu:
        with pytest.raises(tpugen.InputError, match="stall_percent 0 to 90"):
            tpu.device.set_timing(stall_percent=100)
        for _ in range(2):
            np.testing.assert_array_equal(tpu.matmul(a, b), a.astype(np.int32) @ b)
            tpu.reset()
        tpu.device.write_memory(tpugen.Memory.WEIGHTS, 3, b"abcdef")
        assert tpu.device.read_memory(tpugen.Memory.WEIGHTS, 6, 3) == b"def"
    with pytest.raises(tpugen.DeviceError, match="closed"):
        tpu.matmul(a, b)


def test_a_read_outside_memory_ends_the_simulation_and_says_why(name):
    with tpugen.open(name) as tpu:
        tpu.matmul(int8s((1, 1)), int8s((1, 1)))
        tpu.device.write_register(registers.WINDOW_LOW.offset, 0)
        tpu.device.write_register(registers.COMMAND.offset, registers.Command.START)
        with pytest.raises(tpugen.DeviceError, match="the RTL left its memory"):
            tpu.device.wait_for_interrupt()
            tpu.device.read_registers(0, 1)
