import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.common import CONFIGS, DIGITS, ROOT, SAMPLES
from tpugen import Config
from tpugen_cosim.bench_runner import run_bench
from tpugen_cosim.benches import NAMES


@pytest.mark.parametrize("config", ["8x8", "cramped"])
@pytest.mark.parametrize("name", NAMES)
def test_bench(name, config):
    assert run_bench(name, CONFIGS[config], seed=1) > 0


@pytest.mark.parametrize("config", ["1x1", "16x8"])
def test_the_array_at_its_extremes(config):
    assert run_bench("mxu", CONFIGS[config], seed=2) == 2


@pytest.mark.parametrize("cols", [20, 256])
def test_rows_of_several_words(cols):
    assert run_bench("weight_rows", Config(cols=cols), seed=2) == 1


def test_an_edit_to_the_rtl_is_built_and_caught(tmp_path):
    """With builds of the unedited RTL in the cache, a PE that subtracts must still fail."""
    shutil.copytree(ROOT / "hdl", tmp_path / "hdl")
    pe = tmp_path / "hdl/tpugen_hdl/matrix/pe.py"
    pe.write_text(pe.read_text().replace("self.sum_in + product", "self.sum_in - product"))
    edited = os.environ | {"PYTHONPATH": str(tmp_path / "hdl")}

    def tpugen(*arguments, env=None):
        command = [sys.executable, "-m", "tpugen", *arguments, "--array", "1x1", "--json"]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    run = ("run", DIGITS, "--input", SAMPLES, "--check")
    assert tpugen(*run).returncode == 0
    checked = tpugen(*run, env=edited)
    assert checked.returncode == 1 and "CONV_2D 'stem' is the first layer" in checked.stderr

    regressed = tpugen("regress", env=edited)
    failed = {name for name, good in json.loads(regressed.stdout)["benches"].items() if not good}
    assert (regressed.returncode, failed) == (1, {"pe", "mxu", "core", "pcie", "axi"})
