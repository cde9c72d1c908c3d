"""The RISC-V system, whose firmware is the C runtime."""

import json

import numpy as np
import pytest

import tpugen
from benchmarks.baseline import run_on_cpu
from benchmarks.models import MODELS, model_file
from benchmarks.networks import ANDLA
from tests.common import CONFIGS, DIGITS, SAMPLES, int8s, large, run_model
from tests.host.firmware.test_damage import with_every_kernel
from tests.host.firmware.test_runtime import with_code
from tpugen.spec import isa
from tpugen_cosim.soc.machine import Machine, firmware, system_folder
from tpugen_cosim.soc.memories import in_system

pytestmark = pytest.mark.system
X = np.load(SAMPLES)
_CALLS_MAIN = b"""
#include <stddef.h>
#include "board.h"
int main(void);
uint32_t serve(uint32_t a, uint32_t b, uint32_t c) { return (void)a, (void)b, (void)c, main(); }
void invalidate(void *a, void *b, size_t c) { (void)a, (void)b, (void)c, invalidate_cache(); }
"""


@pytest.mark.parametrize("device", ["soc", large("soc:sram"), large("soc:bus")])
def test_it_classifies_digits_as_tflite_micro_does(device, cli, oracle):
    np.save("x.npy", X[6:8])
    status, out, _ = cli("run", DIGITS, "--input", "x.npy", "--device", device, "--check", "--json")
    report = json.loads(out)
    assert status == 0 and all(each["used"] for each in report["references"])
    assert 2000 < report["cycles"] < report["call_cycles"] < report["cycles"] + 25_000


def test_every_kernel_a_product_a_fault_and_a_reset(tmp_path):
    model, golden = with_every_kernel(), tpugen.open("golden")
    a, b = int8s((5, 9)), int8s((9, 7), seed=1)
    with tpugen.open("soc") as tpu:
        program = model.compiled(tmp_path, tpu.config)
        expected = golden.run(program, model.samples).outputs
        np.testing.assert_array_equal(tpugen.check(tpu, program, model.samples).outputs, expected)
        with pytest.raises(tpugen.DeviceFault, match="WINDOW_RANGE at instruction 0"):
            tpu.run(with_code(tpugen.compile(DIGITS), isa.ReadHost(host=1 << 30), isa.Halt()), X[0])
        for reset in (tpu.reset, tpu.device.reset):
            np.testing.assert_array_equal(tpu.matmul(a, b), a.astype(int) @ b)
            assert tpu.counters.macs == a.size * 7
            reset()
    with pytest.raises(tpugen.InputError, match="did you mean 'sram'"):
        tpugen.open("soc:ram")


def test_the_exported_main_passes_on_it_and_fails_on_a_wrong_answer(tmp_path):
    config = in_system(CONFIGS["8x8"], "sdram")
    files = tpugen.export(tpugen.compile(DIGITS, config), tmp_path)
    sources = {path.name: path.read_bytes() for path in files if path.suffix in (".c", ".h")}
    system, flags = (
        system_folder(config, "sdram"),
        ["-DTPU_REGISTERS=SYSTEM_TPU_REGISTERS", "-include", "system.h"],
    )
    # This system's CPU has a data cache that the core does not see.
    start = b"static const tpu_platform platform = {"
    hooked = b"void invalidate(void *, void *, size_t);\n%s.invalidate = invalidate," % start
    main = sources["main.c"].replace(start, hooked)
    sources |= {"main.c": main, "serve.c": _CALLS_MAIN}
    spoiled = sources["model_test.c"].replace(
        b"output_0[] = {\n    0x", b"output_0[] = {\n    1 ^ 0x"
    )
    for changed, result in (({}, 0), ({"model_test.c": spoiled}, 1)):
        machine = Machine(system, firmware(system, sources | changed, flags))
        assert machine.call(0) == result
        machine.close()


@pytest.mark.large
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("device", ["soc", "soc:sram"])
def test_the_mlperf_tiny_models_are_exact_and_beat_the_andla_from_on_chip_ram(
    device, name, models, cli
):
    cycles = run_model(models / name, cli, "--device", device, samples=2)["call_cycles"]
    published = int(ANDLA[1][list(MODELS).index(name)].replace(",", ""))
    assert device == "soc" or cycles < published


@pytest.mark.parametrize("steps", [6, large(200)])
def test_a_wake_word_takes_one_start_for_each_step(steps, models, oracle):
    with tpugen.open("soc") as tpu:
        program = tpugen.compile(model_file("hey_jarvis"), tpu.config)
        result = tpugen.check(tpu, program, int8s((steps, 3, 40)))
        assert tpu.device.call_cycles > result.counters.cycles > 0
    assert len(program.stages) == 1 and result.references[-1].detail.endswith("TFLite Micro's")


@pytest.mark.large
def test_the_plain_loops_equal_tflite_micro(models):
    graph = tpugen.compile(models / "kws/model.tflite").graph
    output, _ = run_on_cpu(graph, np.load(models / "kws/inputs.npy")[:1])
    np.testing.assert_array_equal(output, np.load(models / "kws/expected.npy")[:1])
