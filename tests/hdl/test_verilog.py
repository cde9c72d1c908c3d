import os
import subprocess
import sys

import pytest

from tests.common import CONFIGS, ROOT
from tpugen_cosim.sources import core_verilog
from tpugen_cosim.toolchain import verilator


def test_verilog_is_the_same_on_every_run_and_holds_no_path(tmp_path):
    command = [sys.executable, "-m", "tpugen", "verilog", "-o", "top.v"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True)
    text = (tmp_path / "top.v").read_text()
    assert text == core_verilog(CONFIGS["8x8"]).read_text()
    assert "module tpugen_top(" in text
    assert not any(trace in text for trace in (str(ROOT), sys.prefix, str(tmp_path), ".py"))


@pytest.mark.parametrize("config", CONFIGS)
def test_verilog_passes_verilators_lint(config, tmp_path):
    verilator().run("--lint-only", core_verilog(CONFIGS[config]), cwd=tmp_path)
