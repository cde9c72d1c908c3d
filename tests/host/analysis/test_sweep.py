import csv
import html.parser
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tpugen
from tests.common import DIGITS
from tpugen import Config
from tpugen.analysis import workers
from tpugen.analysis.measures import Job
from tpugen.analysis.plots import pareto_front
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
    assert page.tags.count("svg") == 5 and page.tags.count("details") == 6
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
    assert layer in page.texts and page.texts.count(name) == 5  # four legends and the table


def test_the_rtl_is_measured(tmp_path):
    (row,) = tpugen.sweep([(20, 30, 10)], tmp_path, arrays=["4x4"], rtl=True)
    assert (row["error"], row["cycles_from"]) == (None, "rtl")
    assert row["cycles"] == pytest.approx(row["model_cycles"], rel=0.02)
    assert row["array_active"] == 20 * 8 * 3


@pytest.mark.large
def test_the_area_is_measured(tmp_path):
    (row,) = tpugen.sweep([(20, 30, 10)], tmp_path, arrays=["1x1"], area=True)
    assert row["dsps"] >= 9 and row["brams"] >= 32 and row["luts"] > 1000


def test_a_board_that_is_too_small_leaves_the_cycles(tmp_path):
    (row,) = tpugen.sweep([DIGITS], tmp_path, arrays=["8x8"], board="ulx3s-25f")
    assert "DSPs, and the chip has 28" in row["error"]
    assert row["cycles"] and row["fmax_mhz"] is None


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
