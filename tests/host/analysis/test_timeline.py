import itertools
import json
from pathlib import Path

import pytest

import tpugen
from tests.common import DIGITS, SAMPLES


def tracks(path):
    found = {}
    for event in json.loads(Path(path).read_text())["traceEvents"]:
        if event["ph"] == "X":
            start, length = event["args"]["cycle"], event["args"]["cycles"]
            found.setdefault(event["cat"], []).append((start, start + length, event["name"]))
    return found


def test_the_rtls_timeline_agrees_with_its_counters_and_with_the_model(cli):
    out = cli("run", DIGITS, "--input", SAMPLES, "--timeline", "rtl.json", "--json")[1]
    counters, measured = json.loads(out)["counters"], tracks("rtl.json")
    assert sum(b - a for a, b, _ in measured["array active"]) == counters["array_active"]
    assert 0 < counters["cycles"] - measured["STORE"][-1][1] < 20
    assert measured["MATRIX"][0][2] == "stem"
    for spans in measured.values():
        assert all(a[0] <= a[1] <= b[0] for a, b in itertools.pairwise(spans))

    cli("estimate", DIGITS, "--timeline", "model.json")
    assert tracks("model.json") == measured


def test_a_timeline_needs_a_watched_run(tmp_path):
    with tpugen.open("golden") as tpu, pytest.raises(tpugen.InputError, match="watch=True"):
        tpugen.save_timeline(tpu, tpugen.compile(DIGITS), tmp_path / "t.json")
    assert not any(tmp_path.iterdir())
