import pytest

import tpugen
from tests.common import CONFIGS
from tpugen.runtime.device import connect
from tpugen.runtime.driver import Driver
from tpugen.spec import isa
from tpugen.spec.encoding import decode, format_of
from tpugen_cosim.programs.faulty_programs import faulty_programs, one_bit_faults
from tpugen_cosim.programs.random_programs import random_program


def test_random_programs_vary_every_field_of_every_instruction():
    config = CONFIGS["8x8"]
    ops = [op for seed in range(20) for op in decode(random_program(config, seed).code, config)]
    assert {type(op) for op in ops} == set(isa.INSTRUCTIONS)
    for kind in isa.QUEUED:
        for field in format_of(kind, config).fields:
            if kind is not isa.ReadWeights or field.name not in ("wait", "signal"):
                values = {getattr(op, field.name) for op in ops if type(op) is kind}
                assert len(values) > 1, (kind, field.name)


@pytest.mark.parametrize("name", CONFIGS)
def test_the_golden_model_faults_as_the_rtl_must(name):
    driver = Driver(connect("golden", CONFIGS[name]))
    for faulty in (*faulty_programs(CONFIGS[name]), *one_bit_faults(CONFIGS[name])):
        with pytest.raises(tpugen.DeviceFault) as caught:
            driver.execute(faulty.binary)
        assert (caught.value.cause, caught.value.index) == (faulty.cause, faulty.index), faulty.name
    driver.device.close()
