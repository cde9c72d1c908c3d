"""What the flow makes of its tools' answers. Stand-ins play them; test_bitstream runs them."""

import gc
import json
import re
from pathlib import Path

import pytest

import tpugen
from tests.common import ROOT
from tpugen_hdl import ProcessingElement
from tpugen_hdl.verilog import convert
from tpugen_synth import BOARDS, flow, tools
from tpugen_synth.pll import Ecp5Pll

pytestmark = pytest.mark.filterwarnings("ignore:.*created but never used")
SYNTH = ("synth", "--board", "ulx3s-25f", "-o", "out")


@pytest.fixture(autouse=True)
def collect_unused_designs():
    """Amaranth warns when it frees them, which must be while this file's filter holds."""
    yield
    gc.collect()


class StandIns:
    def __init__(self):
        self.luts, self.fmax, self.broken, self.ran = 3, 61.0, None, []

    def run(self, tool, *arguments, folder):
        self.ran.append(tool)
        if tool == self.broken:
            raise tpugen.ToolError(f"{tool} failed")
        cells = {f"engine.buffer.{n}": {"type": "LUT4"} for n in range(self.luts)}
        steps = [{"delay": 1000 / self.fmax, "to": {"cell": "board.shell.sum_TRELLIS_FF_Q"}}]
        path = {"from": "posedge clk", "to": "posedge clk", "path": steps}
        name, content = {
            "yosys": ("top.json", {"modules": {"top": {"attributes": ["top"], "cells": cells}}}),
            "nextpnr-ecp5": (
                "timing.json",
                {"fmax": {"clk": {"achieved": self.fmax}}, "critical_paths": [path]},
            ),
            "ecppack": ("top.bit", self.fmax),
        }[tool]
        (folder / name).write_text(json.dumps(content))


def comment_of(top):
    return f"// {top.__doc__}\n"


@pytest.fixture
def stand_ins(monkeypatch):
    stand_ins = StandIns()
    monkeypatch.setattr(tools, "run", stand_ins.run)
    monkeypatch.setattr(
        flow, "convert", lambda top: comment_of(top) + convert(ProcessingElement(8, 32))
    )
    return stand_ins


def test_missed_timing_fails_and_spoils_no_earlier_bitstream(stand_ins, cli):
    status, out, _ = cli(*SYNTH)
    assert status == 0 and "Fmax 61.0 MHz meets 60 MHz" in out and "16.39 ns  sum" in out
    stand_ins.fmax = 59.9
    status, out, _ = cli(*SYNTH, "--json")
    assert (status, json.loads(out)["bitstream"], json.loads(out)["luts"]) == (1, None, 3)
    assert not Path("out/failed/tpugen.bit").exists()
    assert Path("out/tpugen.bit").read_text() == "61.0"


def test_a_tool_that_fails_leaves_no_bitstream(stand_ins, cli):
    stand_ins.broken = "nextpnr-ecp5"
    status, _, err = cli(*SYNTH)
    assert status == 1 and "nextpnr-ecp5 failed" in err and "out/failed" in err
    assert not list(Path().rglob("*.bit"))


@pytest.mark.parametrize("name", ["board.v", "report.json", "tpugen.bit", "failed/netlist.v"])
def test_a_file_that_synth_did_not_write_is_not_replaced(name, stand_ins, cli):
    Path("out/failed").mkdir(parents=True)
    Path("out", name).write_text("mine")
    status, _, err = cli(*SYNTH)
    assert (status, stand_ins.ran) == (2, []) and f"out/{name} was not written by" in err
    assert Path("out", name).read_text() == "mine"


def test_too_many_luts_are_refused_before_place_and_route(stand_ins, cli):
    stand_ins.luts = 25_000
    status, _, err = cli(*SYNTH, "--array", "2x8")
    assert status == 2 and re.search("25,000 LUTs, and the chip has 24,288; 4x4 .* fits", err)
    assert stand_ins.ran == ["yosys"]


def test_flash_hands_the_bitstream_to_the_loader(stand_ins, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, err = cli(*SYNTH, "--flash")
    assert (status, stand_ins.ran) == (1, []) and "apt install openfpgaloader" in err
    assert "apt install openfpgaloader" in cli("doctor")[1]

    loader = tmp_path / "openFPGALoader"
    loader.write_text('#!/bin/sh\necho "$@" > arguments\n')
    loader.chmod(0o700)
    assert cli(*SYNTH, "--flash")[0] == 0
    assert Path("arguments").read_text() == f"-b ulx3s {Path.cwd()}/out/tpugen.bit\n"
    loader.write_text("#!/bin/sh\nexit 3\n")
    assert cli(*SYNTH, "--flash")[0] == 1


def test_the_board_that_the_docs_add_builds(stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_ins.fmax = 80.0
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/boards.md").read_text(), re.DOTALL)[1], {})
    assert len(list(Path().rglob("tpugen.bit"))) == 1


@pytest.mark.parametrize(("oscillator", "clock"), [(25, 75), (25, 60), (100, 75)])
def test_the_pll_makes_the_clock_within_its_range(oscillator, clock):
    pll = Ecp5Pll(oscillator, clock)
    assert 400 <= oscillator * pll.feedback == clock * pll.output <= 800


def test_a_baud_rate_that_the_clock_cannot_make_is_refused():
    assert BOARDS["ulx3s-85f"].at_baud(115_200).divisor == 651
    with pytest.raises(tpugen.InputError, match="the nearest is 2857143"):
        BOARDS["ulx3s-25f"].at_baud(2_926_000)
