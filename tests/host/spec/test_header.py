import os
import subprocess

from tpugen_cosim.toolchain import verilator

USER = """
#include "tpu.h"
#include "tpu.h"
_Static_assert(TPUGEN_REG_COMMAND == 8 && TPUGEN_REG_CYCLES_HIGH == 0x104, "the core's registers");
_Static_assert(TPUGEN_REG_WEIGHTS_LOW == 0x60, "the shell's");
_Static_assert(TPUGEN_COMMAND_RESET == 4 && TPUGEN_EVENT_FAULT == 2, "bits");
_Static_assert(TPUGEN_CAUSE_COMPLETION_TIMEOUT == 11, "causes");
_Static_assert(TPUGEN_COLS == 2 && TPUGEN_WEIGHT_PITCH == 8 && TPUGEN_ID == 0x74707567, "facts");
"""


def test_the_c_header_compiles_and_has_the_register_map(cli, tmp_path):
    status, out, _ = cli(
        "verilog", "--array", "1x2", "--host", "uart", "-o", "tpu.v", "--header", "tpu.h"
    )
    assert status == 0 and "tpu.v and tpu.h" in out
    assert "  output wire tx," in (tmp_path / "tpu.v").read_text()
    (tmp_path / "user.c").write_text(USER)
    command = [
        "cc",
        "-std=c11",
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Werror",
        "-fsyntax-only",
        "user.c",
    ]
    subprocess.run(command, env=os.environ | verilator().environment, check=True)
