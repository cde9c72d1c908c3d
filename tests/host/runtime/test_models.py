import pytest

import tpugen
from tests.common import large, run_model

# For each side of the array: the cycles that we promise, and the fewest that we have reached.
CYCLES = {
    8: {
        "kws": (48_000, 43_667),
        "vww": (137_000, 135_165),
        "resnet8": (199_000, 197_625),
        "anomaly": (35_000, 34_763),
    },
    16: {
        "kws": (14_000, 13_171),
        "vww": (46_000, 45_531),
        "resnet8": (52_000, 51_043),
        "anomaly": (18_000, 17_717),
    },
    32: {
        "kws": (6_000, 5_157),
        "vww": (22_000, 21_932),
        "resnet8": (19_000, 16_188),
        "anomaly": (10_000, 9_320),
    },
}
MACS = {"kws": 2_656_768, "vww": 7_489_664, "resnet8": 12_501_632, "anomaly": 264_192}


@pytest.mark.parametrize("name", MACS)
@pytest.mark.parametrize("side", [8, large(16), large(32)])
def test_a_model_is_exact_and_within_its_cycles(name, side, models, cli):
    report = run_model(models / name, cli, "--array", f"{side}x{side}")
    (promised, reached), busy = CYCLES[side][name], MACS[name] / side**2
    assert report["macs"] == MACS[name]
    assert busy < report["cycles"] <= min(promised, 1.01 * reached)
    assert report["utilization"] == pytest.approx(busy / report["cycles"])
    assert report["host_ops"] == ([] if name == "anomaly" else ["SOFTMAX"])
    kinds = ("array_active", "weight_stall", "weight_shift", "other")
    assert sum(report["counters"][kind] for kind in kinds) == report["cycles"]


@pytest.mark.parametrize("name", MACS)
def test_the_cycle_model_keeps_the_promises_of_the_largest_array(name, models):
    config = tpugen.Config(rows=32, cols=32)
    assert tpugen.estimate(models / name / "model.tflite", config).cycles <= CYCLES[32][name][0]


@pytest.mark.parametrize("array", ["3x5", "4x4", "16x8"])
def test_kws_is_exact_on_other_arrays(array, models, cli):
    config = run_model(models / "kws", cli, "--array", array)["config"]
    assert f"{config['rows']}x{config['cols']}" == array
