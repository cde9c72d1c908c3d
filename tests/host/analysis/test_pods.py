"""Pods in estimates and sweeps."""

import csv
import json

import pytest

import tpugen
from benchmarks import pods as benchmark
from tests.common import DIGITS, POD, ROOT

pytestmark = pytest.mark.pod


def test_the_model_nears_the_bound_of_four_links_on_a_large_all_reduce():
    result = tpugen.estimate(("all_reduce", 1 << 20), pod="4x4")
    assert result.counters.sent_bytes == 2 * 15 * (1 << 20) // 16
    assert result.limiter == "links" and 0.8 < result.link_utilization / 4 < 60 / 64


def test_the_projections_in_the_docs_are_the_model_s():
    page = (ROOT / "docs/pods.md").read_text()
    for shape in benchmark.LARGE_PODS:
        assert benchmark.projection(shape, benchmark.PROJECTED[0]) in page


@pytest.mark.parametrize("preset", ["default", "train"])
def test_chips_share_a_batch(cli, preset):
    flags = ("--batch", 10, "--pod", "2x2", "--preset", preset, "--json")
    status, out, _ = cli("estimate", DIGITS, *flags)
    report = json.loads(out)
    assert (status, report["pod"], report["batch"]) == (0, "2x2", 10)
    assert report["cycles"] == tpugen.estimate(DIGITS, tpugen.Config.preset(preset), batch=3).cycles


def test_a_sweep_checks_pods_on_the_rtl(cli, tmp_path):
    flags = [word for name, n in POD.core.items() for word in ("--set", f"{name}={n}")]
    pods = ("--pods", "2x2,3", "--vary", "link_latency=8,64", "--rtl")
    assert cli("sweep", "--collective", "all_gather:2K", *pods, *flags, "-o", "s")[0] == 0
    rows = list(csv.DictReader((tmp_path / "s/results.csv").read_text().splitlines()))
    assert [(row["pod"], row["cycles_from"]) for row in rows] == [("2x2", "rtl")] * 2 + [
        ("3", "rtl")
    ] * 2
    assert int(rows[0]["cycles"]) < int(rows[1]["cycles"])
    for row in rows:
        assert int(row["model_cycles"]) == pytest.approx(int(row["cycles"]), rel=0.05)
    assert "pod=2x2" in (tmp_path / "s/report.html").read_text()


def test_a_timeline_shows_the_links(cli, tmp_path):
    flags = ("--collective", "all_to_all:4KiB", "--pod", "4", "--array", "4x4")
    status, out, _ = cli("estimate", *flags, "--timeline", "t.json")
    assert status == 0 and "4,096 bytes sent" in out
    assert '"cat": "LINK"' in (tmp_path / "t.json").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--collective all_reduce:1K", "needs a pod"),
        ("--collective all_reduce --pod 4", "NAME:BYTES"),
        ("--collective allreduce:4 --pod 4", "did you mean 'all_reduce'"),
        ("--collective all_reduce:0 --pod 4", "must have from 1"),
        ("--collective all_reduce:9999M --pod 4", "must have from 1"),
        ("--collective all_reduce:4 --pod 4x4 --preset train", "needs 4 links"),
        ("--collective all_reduce:4 --pod 4 --preset default", "--preset pod"),
        ("--collective all_to_all:1M --pod 16x16x16 --set buffer_bytes=32768", "too small"),
        ("--gemm 4x4x4 --pod big", "a pod is"),
        ("--gemm 4x4x4 --set link_bytes=8", "with 0 links"),
    ],
)
def test_refusals(cli, flags, message):
    status, out, err = cli("estimate", *flags.split())
    assert (status, out) == (2, "") and message in err
