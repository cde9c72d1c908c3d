import dataclasses
import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.common import CONFIGS, DIGITS, ROOT, SAMPLES, large, system
from tpugen import Config
from tpugen_cosim.bench_runner import run_bench
from tpugen_cosim.benches import NAMES, names_for
from tpugen_cosim.native_bench import TESTS
from tpugen_cosim.shapes import SHAPES

INTEGER_NAMES = names_for(Config())
KINDS = dict.fromkeys(("wishbone", "ultrascale", "litepcie"), large) | {
    "axi": system,
    "pcie": system,
}
CRAMPED = ("native", "wishbone", "ultrascale")


@pytest.mark.parametrize(
    ("name", "config"),
    [
        *(KINDS.get(name, pytest.param)(name, "8x8") for name in INTEGER_NAMES),
        ("native", "cramped"),
        *(system(name, "cramped") for name in CRAMPED[1:]),
        *(large(name, "cramped") for name in INTEGER_NAMES if name not in CRAMPED),
        *(pytest.param(name, "pod3x2", marks=pytest.mark.pod) for name in ("native", "pod")),
        *(system("native", name) for name in ("edge3x2", "train3x2")),
        *(large(name, "pod3x2") for name in NAMES if name not in ("native", "pod")),
    ],
)
def test_bench(name, config):
    assert run_bench(name, SHAPES[config], seed=1) > 0


@pytest.mark.parametrize(
    ("name", "config", "settings"),
    [
        system("axi", "cramped", {"bus_bits": 128, "shared_port": 1}),
        large("axi", "cramped", {"bus_bits": 32}),
        large("axi", "wide", {}),
        large("axi", "wide", {"bus_bits": 32, "shared_port": 1}),
        large("axi", "pod3x2", {"bus_bits": 32, "shared_port": 1}),
        large("axi", "pod3x2", {"bus_bits": 128}),
        large("wishbone", "wide", {"bus_bits": 64}),
    ],
    ids=str,
)
def test_other_buses(name, config, settings):
    assert run_bench(name, dataclasses.replace(SHAPES[config], **settings), seed=1) > 0


@pytest.mark.large
@pytest.mark.parametrize(
    "config", ["1x1", "3x5", "4x4", "16x8", "bf16", "slow-train", "cached", "edge"]
)
def test_the_native_bench_on_other_shapes(config):
    assert run_bench("native", SHAPES[config], seed=2) == len(TESTS)


@pytest.mark.large
@pytest.mark.parametrize(
    ("config", "names"),
    [
        (Config(rows=2, cols=2, links=2, link_bytes=8, buffer_bytes=3000), ["native", "pod"]),
        (Config(rows=1, cols=13, bf16=1, sparse=1, links=4, link_bytes=8), ["native", "pod"]),
    ],
    ids=["links without floats", "words of twelve bytes"],
)
def test_the_options_one_without_another(config, names):
    assert all(run_bench(name, config, seed=3) for name in names)


@pytest.mark.parametrize("config", ["1x1", "16x8"])
def test_the_array_at_its_extremes(config):
    assert run_bench("mxu", CONFIGS[config], seed=2) == 2


@pytest.mark.parametrize("cols", [20, large(256)])
def test_rows_of_several_words(cols):
    assert run_bench("weight_rows", Config(cols=cols), seed=2) == 1


@pytest.fixture
def broken(tmp_path):
    """Runs a command on 4×4, with a PE that subtracts unless `edited` is false."""
    shutil.copytree(ROOT / "hdl", tmp_path / "hdl")
    pe = tmp_path / "hdl/tpugen_hdl/matrix/pe.py"
    pe.write_text(pe.read_text().replace("self.sum_in + product", "self.sum_in - product"))

    def tpugen(*arguments, edited=True):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "hdl")} if edited else None
        command = [sys.executable, "-m", "tpugen", *arguments, "--array", "4x4", "--json"]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return tpugen


@pytest.mark.large
def test_an_edit_to_the_rtl_is_built_though_the_cache_has_the_old(broken):
    run = ("run", DIGITS, "--input", SAMPLES, "--check")
    assert broken(*run, edited=False).returncode == 0
    checked = broken(*run)
    assert checked.returncode == 1 and "CONV_2D 'stem' is the first layer" in checked.stderr


@pytest.mark.large
def test_the_regression_reports_a_broken_pe(broken, tmp_path):
    regressed = broken("regress", "--junit", "results.xml")
    failed = {name for name, good in json.loads(regressed.stdout)["benches"].items() if not good}
    assert (regressed.returncode, failed) == (1, {"pe", "mxu", "core", "native", "pcie", "axi"})
    cases = list(ElementTree.parse(tmp_path / "results.xml").iter("testcase"))
    failures = {case.get("name") for case in cases if case.find("failure") is not None}
    assert len(cases) == len(INTEGER_NAMES) and failures == {
        f"test_bench[{name}]" for name in failed
    }
