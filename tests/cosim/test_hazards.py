import pytest

from tests.common import int8s
from tpugen import Config
from tpugen.spec import isa
from tpugen.timing import simulate
from tpugen_cosim.programs.assembly import binary_of
from tpugen_cosim.testbed import Testbed


@pytest.mark.large
def test_a_float_accumulator_rests_after_a_pass_that_warms_up():
    """The first pass meets its row only with its second read, and the next pass at once."""
    config = Config(rows=6, cols=1, bf16=1)
    window = {"tile_lines": 2, "last_lines": 1, "lines": 2, "line_stride": 2, "outer_stride": 1}
    program = [
        isa.ReadHost(length=3),
        isa.ReadWeights(rows=isa.PARAMETER_ROWS + 3),
        isa.Sync(),
        isa.Matmul(depthwise=1, row_bytes=1, last_row=2, **window),
        isa.Activate(mode=isa.Mode.RAW, address=8),
        isa.Sync(),
        isa.WriteHost(host=8, address=8, length=4),
        isa.Halt(),
    ]
    binary = binary_of(program, config, int8s(16).tobytes(), int8s(12, seed=1).tobytes())
    with Testbed(config, 0) as bed:
        bed.must_equal_golden(binary)
        assert bed.driver.execute(binary).cycles == simulate(binary.code, config).counters.cycles
