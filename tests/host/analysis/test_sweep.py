import csv
import html.parser
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import pytest

import tpugen
from tests.common import DIGITS
from tests.liberty import FLIP_FLOP_AREA, GATE_NS, small_library
from tpugen import Config
from tpugen.analysis.findings import pareto_front
from tpugen.jobs import workers
from tpugen.jobs.job import Job
from tpugen.physical.area import area_of
from tpugen.spec.config import PARAMETERS
from tpugen_synth import BOARDS


def results(folder):
    with Path(folder, "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class Page(html.parser.HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(Path(folder, "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_each_row_has_its_configuration_and_its_figures_or_its_reason(cli):
    flags = ("--arrays", "2x2,8x4", "--vary", "lanes=1,4", "--set", "weight_latency=50")
    status, out, _ = cli("sweep", DIGITS, "--gemm", "9x20x7", *flags, "-o", "out")
    assert status == 0 and "6 of 8 points succeeded" in out
    rows = results("out")
    assert [row["model"] for row in rows] == ["digits"] * 4 + ["gemm 9x20x7"] * 4
    for row, workload in zip(rows, [DIGITS] * 4 + [(9, 20, 7)] * 4, strict=True):
        if (row["cols"], row["lanes"]) == ("2", "4"):
            assert row["cycles"] == "" and "lanes must be at most cols" in row["error"]
        else:
            config = Config(**{name: int(row[name]) for name in PARAMETERS})
            assert (config.weight_latency, row["error"], row["cycles_from"]) == (50, "", "model")
            assert int(row["cycles"]) == tpugen.estimate(workload, config).cycles
    page = Page("out")
    assert page.tags.count("svg") == 7 and page.tags.count("details") == 2 + 6
    assert all(link.startswith("#") for link in page.links)


def test_a_sweep_in_which_every_point_fails_is_a_failure(cli):
    assert cli("sweep", DIGITS, "--arrays", "300x1", "-o", "out")[0] == 1
    assert "rows must be from 1 to 256" in results("out")[0]["error"]


def test_names_stay_text(tmp_path):
    name, layer = "=1+1 <img src=x> $\\q$", "</td><script>alert(1)</script>"
    (tmp_path / f"{name}.csv").write_text(f"{layer},4,4,4\n")
    tpugen.sweep([tmp_path / f"{name}.csv"], tmp_path)
    assert results(tmp_path)[0]["model"] == f"'{name}"
    page = Page(tmp_path)
    assert not {"script", "img"} & set(page.tags)
    assert layer in page.texts and page.texts.count(name) == 6 + 3  # legends and tables


def test_the_rtl_is_measured(tmp_path):
    (row,) = tpugen.sweep([(20, 30, 10)], tmp_path, arrays=["4x4"], rtl=True)
    assert (row["error"], row["cycles_from"]) == (None, "rtl")
    assert row["cycles"] == pytest.approx(row["model_cycles"], rel=0.02)
    assert row["array_active"] == 20 * 8 * 3


@pytest.mark.large
def test_the_area_is_measured_on_an_ecp5_and_in_a_library(tmp_path):
    (cells := tmp_path / "a library.lib").write_text(small_library())
    (row,) = tpugen.sweep([(20, 30, 10)], tmp_path, arrays=["1x1"], area=cells)
    assert row["error"] is None
    for name in ("luts", "ffs", "dsps", "brams"):
        assert row[name] == pytest.approx(row[f"model_{name}"], rel=0.1), name
    assert 0.9 * row["model_ffs"] * FLIP_FLOP_AREA < row["cell_area"] < 1e6
    assert 5 * GATE_NS < row["delay_ns"] < 200 * GATE_NS
    assert row["macro_bits"] == pytest.approx(area_of(Config(rows=1, cols=1)).memory_bits, rel=0.01)


def test_a_board_that_is_too_small_leaves_the_cycles(tmp_path):
    (row,) = tpugen.sweep([DIGITS], tmp_path, arrays=["8x8"], board="ulx3s-25f")
    assert "DSPs, and the chip has 28" in row["error"]
    assert row["cycles"] and row["fmax_mhz"] is None and row["fits_board"] is False


def test_the_fastest_point_that_fits_is_named(cli):
    flags = ("--arrays", "2x2,4x4,8x8", "--preset", "small", "--memory", "ulx3s-25f")
    status, out, _ = cli("sweep", DIGITS, *flags, "-o", "out")
    assert status == 0 and "The fastest point of digits that fits ulx3s-25f is 4x4." in out
    assert [row["fits_board"] for row in results("out")] == ["True", "True", "False"]
    assert "speed, of those that fit ulx3s-25f" in Page("out").texts


def test_the_report_says_what_made_it_and_what_varies(cli):
    command = ("sweep", DIGITS, "--arrays", "8x8,16x16", "--vary", "host_latency=8,99", "-o", "a b")
    assert cli(*command)[0] == 0
    texts = [text.replace("\u200b", "") for text in Page("a b").texts]
    assert shlex.join(["tpugen", *map(str, command)]) in texts
    assert f"Made by tpugen {metadata.version('tpugen')} " in "".join(texts)
    assert {"host_latency, cycles", "buffer_bytes, bytes", "lanes"} <= set(texts)  # two scale
    assert {"DEPTHWISE_CONV_2D", "1×8×8×16", "16×3×3×1"} <= set(texts)
    assert "leaves to the host, and out of its figures: SOFTMAX." in texts
    tpugen.sweep([(2, 3, 4)], "python", arrays=["2x2"])
    call = "tpugen.sweep(workloads=[(2, 3, 4)], folder='python', arrays=['2x2'])"
    assert call in Page("python").texts


def test_a_change_of_plan_is_shown_and_the_energy_objective_does_not_make_it(models, tmp_path):
    kws, vary = [models / "kws/model.tflite"], {"weight_bandwidth": [75, 600]}
    slow, fast = tpugen.sweep(kws, tmp_path, vary=vary)
    assert (slow["plan"], fast["plan"]) == (1, 2) and fast["weight_bytes"] > slow["weight_bytes"]
    gain = f"{fast['weight_bytes'] / slow['weight_bytes'] - 1:+.1%}"
    assert {"Changes of plan", "weight_bandwidth=600", gain} <= set(Page(tmp_path).texts)
    sparing = tpugen.sweep(kws, tmp_path, vary=vary, optimize="energy")
    assert sparing[1]["energy_uj"] < min(fast["energy_uj"], sparing[0]["energy_uj"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("module a; endmodule", "cells.lib has no cell with an area"),
        ("library (a) { cell (b) { area : 1; } }", "cells.lib has no flip-flop"),
    ],
)
def test_a_library_that_is_of_no_use_is_refused_at_once(text, cause, cli):
    Path("cells.lib").write_text(text)
    status, _, err = cli("sweep", DIGITS, "--area", "cells.lib", "-o", "out")
    assert status == 2 and cause in err and not Path("out").exists()


def test_a_workload_may_follow_the_area_flag(cli):
    out = cli("sweep", "--area", DIGITS, "--arrays", "300x1", "-o", "out")[1]
    assert "digits" in out and "0 of 1 points" in out


def test_a_sweep_can_name_a_boards_memory(tmp_path):
    product, board = (1, 256, 64), BOARDS["ulx3s-85f"]
    (row,) = tpugen.sweep([product], tmp_path, memory=board.name)
    assert board.memory_settings.items() <= row.items() and row["board"] is None
    least = 256 * 64 * board.clock_mhz / row["host_bandwidth"]  # to read the weights
    assert tpugen.estimate(product).cycles < least < row["cycles"] < 1.1 * least


# A job has its own process group, and hears Ctrl-C even if the tests run in the background.
# It is a launcher, as no Python may run in a fork of a process that has JAX's threads.
AS_IN_A_TERMINAL = """
import os, signal, sys
os.setsid()
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""


def test_an_interrupted_sweep_resumes(tmp_path):
    arrays = ",".join(f"{n}x{n}" for n in range(3, 19))
    command = [sys.executable, "-m", "tpugen", "sweep", "--gemm", "64x400x400", "--arrays", arrays]
    command += ["-o", tmp_path, "--json"]
    launched = [sys.executable, "-c", AS_IN_A_TERMINAL, *command]
    with subprocess.Popen(launched, stderr=subprocess.PIPE) as process:
        while not any(tmp_path.glob("points/[!.]*.json")):
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 130 and not (tmp_path / "results.csv").exists()
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("points/*")}

    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["rows"]
    assert len(kept) < len(rows) == 16 and all(row["cycles"] for row in rows)
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def test_an_edited_workload_is_not_resumed(tmp_path):
    for size in (4, 5):
        (tmp_path / "t.csv").write_text(f"a,{size},1,1\n")
        assert tpugen.sweep([tmp_path / "t.csv"], tmp_path)[0]["macs"] == size


def test_a_killed_process_fails_only_its_own_job():
    jobs = [Job("killed", lambda: os.kill(os.getpid(), signal.SIGKILL))]
    jobs += [Job(str(n), lambda n=n: {"n": n}) for n in range(4)]
    outcomes = {job.key: outcome for job, outcome in workers.locally(jobs)}
    assert "was killed" in str(outcomes.pop("killed"))
    assert outcomes == {str(n): {"n": n} for n in range(4)}


def test_workers_leave_ctrl_c_to_the_sweep():
    def interrupted():
        os.kill(os.getpid(), signal.SIGINT)
        return {"blocked": signal.SIGINT in signal.sigpending()}

    outcomes = workers.locally([Job(str(n), interrupted) for n in range(4)])
    assert [outcome for _, outcome in outcomes] == [{"blocked": True}] * 4


@pytest.mark.system
def test_a_dask_cluster_gives_the_same_rows(tmp_path):
    from distributed import LocalCluster

    files = [DIGITS, (30, 200, 40)]
    arrays = ["4x4", "16x16", "64x64", "0x1"]
    rows = tpugen.sweep(files, tmp_path / "local", arrays=arrays)
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        assert tpugen.sweep(files, tmp_path / "dask", arrays=arrays, scheduler=address) == rows
    assert sum(bool(row["cycles"]) for row in rows) == 6


def test_the_pareto_front_leaves_out_what_is_beaten():
    places = [("a", 1, 9), ("a", 2, 9), ("a", 3, 4), ("a", 3, 5), ("a", 4, 6), ("b", 5, 20)]
    rows = [{"model": m, "pod": None, "area": a, "latency_us": us} for m, a, us in places]
    assert pareto_front(rows, lambda row: row["area"]) == [rows[0], rows[2], rows[5]]
