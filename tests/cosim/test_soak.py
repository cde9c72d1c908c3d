import sys

import pytest

from tests.common import CONFIGS, large
from tpugen.golden import machine
from tpugen.spec.config import PRESETS, Config
from tpugen_cosim.signoff import cases, soak
from tpugen_cosim.sources import AS_GENERATED, simulated_verilog

# Other tests share this core's tracing build.
SEED = next(n for n in range(99) if soak.config_of("random", n) == CONFIGS["4x4"])


@pytest.mark.parametrize("case", [cases.random_case, cases.mutated_case])
def test_a_short_soak(case):
    assert all(case(CONFIGS["4x4"], seed, AS_GENERATED) for seed in range(5))


@pytest.mark.parametrize(
    ("kind", "seed"), [pytest.param("pods", 7, marks=pytest.mark.pod), large("boards", 0)]
)
def test_a_pod_and_a_board(kind, seed):
    passed, text = soak.run_case(kind, seed)
    assert passed, text


def test_the_soak_reaches_every_preset():
    drawn = {soak.config_of("random", seed) for seed in range(soak.KINDS["random"].cases // 3)}
    assert drawn >= set(map(Config.preset, PRESETS))


def test_a_failure_gives_a_command_that_replays_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "clamp", lambda values, low, high: values * 0)
    passed, text = soak.run_case("random", SEED)
    assert not passed and f"seed {SEED} fails" in text
    monkeypatch.setattr(sys, "argv", text.partition(" -m ")[2].split())
    with pytest.raises(SystemExit, match="True"):
        soak.main()
    assert "host memory differs" in capsys.readouterr().out
    assert (tmp_path / f"random-{SEED}.fst").stat().st_size > 10_000


def test_it_resumes_and_runs_on_a_dask_cluster(tmp_path, capsys):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        assert soak.soak("random", range(SEED, SEED + 1), tmp_path, cluster.scheduler_address)
    assert "1 equal the golden model" in capsys.readouterr().out
    (kept,) = tmp_path.iterdir()
    kept.write_text('{"tally": {"FAIL": 1}, "failures": ["as it was kept"]}')
    assert not soak.soak("random", range(SEED, SEED + 1), tmp_path)
    assert "as it was kept" in capsys.readouterr().out


def test_no_register_of_a_simulated_core_has_a_first_value():
    registers = [
        line
        for line in simulated_verilog(soak.CONFIGS[0]).read_text().splitlines()
        if line.startswith(("  reg ", "  output reg "))
    ]
    assert len(registers) > 1000 and not any("=" in line for line in registers)
