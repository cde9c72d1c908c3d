import pytest

from tests.common import run_model

# For each side of the array: the cycles that we promise, and the fewest that we have reached.
CYCLES = {
    8: {
        "kws": (62_000, 51_539),
        "vww": (168_000, 163_167),
        "resnet8": (208_000, 198_438),
        "anomaly": (37_000, 35_674),
    },
    16: {
        "kws": (24_000, 18_009),
        "vww": (75_000, 63_423),
        "resnet8": (57_000, 52_186),
        "anomaly": (20_000, 18_485),
    },
}
MACS = {"kws": 2_656_768, "vww": 7_489_664, "resnet8": 12_501_632, "anomaly": 264_192}


@pytest.mark.parametrize("name", MACS)
@pytest.mark.parametrize("side", CYCLES)
def test_a_model_is_exact_and_within_its_cycles(name, side, models, cli):
    report = run_model(models / name, cli, "--array", f"{side}x{side}")
    (promised, reached), busy = CYCLES[side][name], MACS[name] / side**2
    assert report["macs"] == MACS[name]
    assert busy < report["cycles"] <= min(promised, 1.01 * reached)
    assert report["utilization"] == pytest.approx(busy / report["cycles"])
    assert report["host_ops"] == ([] if name == "anomaly" else ["SOFTMAX"])
    kinds = ("array_active", "weight_stall", "weight_shift", "other")
    assert sum(report["counters"][kind] for kind in kinds) == report["cycles"]


@pytest.mark.parametrize("array", ["3x5", "4x4", "16x8"])
def test_kws_is_exact_on_other_arrays(array, models, cli):
    config = run_model(models / "kws", cli, "--array", array)["config"]
    assert f"{config['rows']}x{config['cols']}" == array
