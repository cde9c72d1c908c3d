import os
import re
import subprocess
import sys

import pytest

from tests.common import CONFIGS, ROOT, large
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


@pytest.mark.parametrize("config", ["8x8", large("cramped")])
@pytest.mark.parametrize("host", ["pcie", "axi"])
def test_the_shells_pass_verilators_lint(host, config, tmp_path):
    verilator().run("--lint-only", core_verilog(CONFIGS[config], host), cwd=tmp_path)


def test_the_axi_ports_have_their_conventional_names_and_directions():
    top = core_verilog(CONFIGS["8x8"], "axi").read_text().partition("endmodule")[0]
    ports = {name: way for way, name in re.findall(r"^  (input|output) .*?(\w+);", top, re.M)}
    assert {name for name in ports if "_axi_" not in name} == {"aclk", "aresetn", "irq"}
    for name, direction in ports.items():
        if match := re.fullmatch(r"([ms])_axi_(?:host_|weights_)?(aw|ar|w|b|r)(\w+)", name):
            from_master = (match[2] in ("aw", "ar", "w")) != (match[3] == "ready")
            assert (direction == "output") == (from_master == (match[1] == "m")), name
