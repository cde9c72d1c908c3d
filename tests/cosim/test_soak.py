import sys

import pytest

from tpugen.golden import machine
from tpugen_cosim.signoff import soak
from tpugen_cosim.sources import simulated_verilog

SEEDS = range(3, 80, len(soak.CONFIGS))  # all on 4×4, whose tracing build other tests share


@pytest.mark.parametrize("kind", soak.CASES)
def test_a_short_soak(kind):
    results = [soak.run_case(kind, seed) for seed in SEEDS]
    assert [text for passed, text in results if not passed] == []


def test_a_failure_gives_a_command_that_replays_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "clamp", lambda values, low, high: values * 0)
    passed, text = soak.run_case("random", 3)
    assert not passed and "seed 3 fails" in text
    monkeypatch.setattr(sys, "argv", text.partition(" -m ")[2].split())
    with pytest.raises(SystemExit, match="True"):
        soak.main()
    assert "host memory differs" in capsys.readouterr().out
    assert (tmp_path / "random-3.fst").stat().st_size > 10_000


def test_it_resumes_and_runs_on_a_dask_cluster(tmp_path, capsys):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        assert soak.soak("random", range(3, 4), tmp_path, cluster.scheduler_address)
    assert "1 equal the golden model" in capsys.readouterr().out
    (kept,) = tmp_path.iterdir()
    kept.write_text('{"tally": {"FAIL": 1}, "failures": ["as it was kept"]}')
    assert not soak.soak("random", range(3, 4), tmp_path)
    assert "as it was kept" in capsys.readouterr().out


def test_no_register_of_a_simulated_core_has_a_first_value():
    registers = [
        line
        for line in simulated_verilog(soak.CONFIGS[0]).read_text().splitlines()
        if line.startswith(("  reg ", "  output reg "))
    ]
    assert len(registers) > 1000 and not any("=" in line for line in registers)
