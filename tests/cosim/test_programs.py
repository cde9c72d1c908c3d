import pytest

import tpugen
from tests.common import CONFIGS
from tpugen.runtime.device import connect
from tpugen.runtime.driver import Driver
from tpugen.spec import isa
from tpugen.spec.encoding import decode, format_of
from tpugen_cosim.programs.faulty_programs import faulty_programs, one_bit_faults
from tpugen_cosim.programs.random_programs import random_program
from tpugen_cosim.shapes import SHAPES


@pytest.mark.parametrize("name", ["8x8", "train"])
def test_random_programs_vary_every_field_of_every_instruction(name):
    config = SHAPES[name]
    ops = [op for seed in range(20) for op in decode(random_program(config, seed).code, config)]
    assert {type(op) for op in ops} == set(isa.instructions(config))
    for kind in isa.instructions(config):
        for field in format_of(kind, config).fields:
            touches_nothing = kind in (isa.ReadWeights, isa.SetStream, isa.SetBundle)
            has_one_value = not field.width or kind is isa.CheckConfig  # any other is a fault
            if not has_one_value and not (touches_nothing and field.name in ("wait", "signal")):
                values = {getattr(op, field.name) for op in ops if type(op) is kind}
                assert len(values) > 1, (kind, field.name)


@pytest.mark.parametrize("name", [*CONFIGS, "pod3x2", "bf16", "cached", "edge3x2"])
def test_the_golden_model_faults_as_the_rtl_must(name):
    driver = Driver(connect("golden", SHAPES[name]))
    for faulty in (*faulty_programs(SHAPES[name]), *one_bit_faults(SHAPES[name])):
        with pytest.raises(tpugen.DeviceFault) as caught:
            driver.execute(faulty.binary)
        assert (caught.value.cause, caught.value.index) == (faulty.cause, faulty.index), faulty.name
    driver.device.close()
