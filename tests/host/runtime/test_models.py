import pytest

from tests.common import run_model

BUDGETS = {"kws": 70_000, "vww": 190_000, "resnet8": 220_000, "anomaly": 39_000}
MACS = {"kws": 2_656_768, "vww": 7_489_664, "resnet8": 12_501_632, "anomaly": 264_192}


@pytest.mark.parametrize("name", BUDGETS)
def test_a_model_is_exact_and_within_its_cycles(name, models, cli):
    report = run_model(models / name, cli)
    assert report["macs"] == MACS[name]
    assert MACS[name] / 64 < report["cycles"] <= BUDGETS[name]
    assert report["utilization"] == pytest.approx(MACS[name] / 64 / report["cycles"])
    assert report["host_ops"] == ([] if name == "anomaly" else ["SOFTMAX"])
    kinds = ("array_active", "weight_stall", "weight_shift", "other")
    assert sum(report["counters"][kind] for kind in kinds) == report["cycles"]


@pytest.mark.parametrize("array", ["3x5", "4x4", "16x8"])
def test_kws_is_exact_on_other_arrays(array, models, cli):
    config = run_model(models / "kws", cli, "--array", array)["config"]
    assert f"{config['rows']}x{config['cols']}" == array
