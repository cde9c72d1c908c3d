from tests.common import CONFIGS
from tpugen_cosim.sources import core_verilog
from tpugen_hdl import UnifiedBuffer
from tpugen_hdl.verilog import TOP, convert
from tpugen_synth.yosys import ecp5_cells


def test_the_default_core_keeps_within_its_block_rams_and_dsps():
    cells = ecp5_cells(core_verilog(CONFIGS["8x8"]).read_text(), TOP)
    assert 32 < cells["DP16KD"] <= 60 and 64 <= cells["MULT18X18D"] <= 100


def test_the_unified_buffer_is_block_ram():
    cells = ecp5_cells(convert(UnifiedBuffer(65536, 8, matrix_width=8, latency=4), TOP), TOP)
    assert (cells["DP16KD"], cells["TRELLIS_DPR16X4"]) == (32, 0)
    assert cells["LUT4"] < 2000 and cells["TRELLIS_FF"] < 2000
