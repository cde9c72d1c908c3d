"""The whole flow on the smallest ECP5 board."""

import contextlib
import io
import json

import pytest

from tpugen.cli import main
from tpugen_synth import BOARDS, fit
from tpugen_synth.families import family_of

pytestmark = pytest.mark.bitstream
BOARD = BOARDS["ulx3s-25f"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder")
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(["synth", "--board", BOARD.name, "-o", str(folder), "--json"]) == 0
    return folder, json.loads(out.getvalue())


def test_the_bitstream_meets_its_clock(built):
    folder, report = built
    assert report == json.loads((folder / "report.json").read_text())
    assert report["fmax_mhz"] >= report["clock_mhz"] == BOARD.clock_mhz
    assert [clock["mhz"] for clock in report["other_clocks"] if clock["mhz"] == 50] == [50]
    assert report["critical_path"][-1]["ns"] == pytest.approx(1000 / report["fmax_mhz"], abs=0.1)
    assert report["bitstream"] == str(folder / "tpugen.bit")
    assert b"LFE5U-25F" in (folder / "tpugen.bit").read_bytes()[:100]


def test_buffers_are_in_block_ram_and_multipliers_in_dsps(built):
    blocks = built[1]["blocks"]
    assert blocks["mxu"]["dsps"] == 16
    assert blocks["activation"]["dsps"] == 8 + 1  # its lane's, and one to count a chunk's rows
    assert blocks["unified buffer"]["brams"] == 8


def test_the_model_that_refuses_large_cores_is_near_what_yosys_made(built):
    modelled = fit.estimate(family_of(BOARD), BOARD.config)
    for name, count in vars(modelled).items():
        assert count == pytest.approx(built[1][name], rel=0.1), name
