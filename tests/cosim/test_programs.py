import pytest

import tpugen
from tests.common import CONFIGS
from tpugen.runtime.device import connect
from tpugen.runtime.driver import Driver
from tpugen.spec import isa
from tpugen.spec.encoding import decode, format_of
from tpugen_cosim.programs.assembly import golden_outcome, outcome
from tpugen_cosim.programs.faulty_programs import faulty_programs
from tpugen_cosim.programs.random_programs import random_program


@pytest.mark.parametrize("name", CONFIGS)
def test_random_programs_equal_golden_on_the_native_simulator(name):
    config = CONFIGS[name]
    with tpugen.open("rtl", config) as tpu:
        for seed in range(200):
            tpu.device.set_timing(latency=1 + seed % 70, stall_percent=seed % 3 * 35, seed=seed)
            binary = random_program(config, seed)
            assert outcome(Driver(tpu.device), binary) == golden_outcome(binary, config), seed


def test_random_programs_vary_every_field_of_every_instruction():
    config = CONFIGS["8x8"]
    ops = [op for seed in range(20) for op in decode(random_program(config, seed).code, config)]
    assert {type(op) for op in ops} == set(isa.INSTRUCTIONS)
    for kind in isa.QUEUED:
        for field in format_of(kind, config).fields:
            if kind is not isa.ReadWeights or field.name not in ("wait", "signal"):
                values = {getattr(op, field.name) for op in ops if type(op) is kind}
                assert len(values) > 1, (kind, field.name)


@pytest.mark.parametrize("device", ["golden", "rtl"])
@pytest.mark.parametrize("name", CONFIGS)
def test_faults_have_the_same_cause_and_index_on_every_device(name, device):
    driver = Driver(connect(device, CONFIGS[name]))
    for faulty in faulty_programs(CONFIGS[name]):
        with pytest.raises(tpugen.DeviceFault) as caught:
            driver.execute(faulty.binary)
        assert (caught.value.cause, caught.value.index) == (faulty.cause, faulty.index), faulty.name
    driver.device.close()
