import subprocess
import sys

import pytest

import tpugen
from tests.common import CONFIGS
from tpugen_cosim.cache import cached

BUILDER = """
import time
from tpugen_cosim.cache import cached

def build(folder):
    print("built")
    time.sleep(1)
    (folder / "result").write_text("whole")

print((cached("thing", build) / "result").read_text())
"""


def test_processes_that_build_at_once_share_one_whole_build(tmp_path, monkeypatch):
    monkeypatch.setenv("TPUGEN_CACHE", str(tmp_path))
    command = [sys.executable, "-c", BUILDER]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert sorted(racer.communicate()[0] for racer in racers) == [
        "built\nwhole\n",
        *["whole\n"] * 2,
    ]


def test_an_interrupted_build_is_not_used(tmp_path, monkeypatch):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    monkeypatch.setenv("TPUGEN_CACHE", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        cached("thing", interrupted)
    folder = cached("thing", lambda folder: (folder / "whole").touch())
    assert (folder / "whole").exists() and not (folder / "half").exists()


def test_each_configuration_gets_its_own_hardware():
    for name in ("4x4", "8x8", "4x4"):
        with tpugen.open("rtl", CONFIGS[name]) as tpu:
            assert tpu.config == CONFIGS[name]  # as read from the core's registers
