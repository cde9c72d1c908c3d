from benchmarks.scaling import measure
from tpugen import Config

BLOCK = ["a, 28, 28, 1, 1, 512, 128, 1", "b, 30, 30, 3, 3, 128, 512, 1"]


def test_four_times_the_layers_cost_no_more_than_in_proportion():
    """Quadratic growth would give 16, so a busy machine cannot blur the two."""
    few, many = (measure(BLOCK * count, Config(rows=64, cols=64)) for count in (4, 16))
    assert many.macs == 4 * few.macs and many.instructions < 5 * few.instructions
    assert many.compile_seconds < 8 * few.compile_seconds
    assert many.model_seconds < 8 * few.model_seconds
    assert 0 < many.mebibytes < 8 * few.mebibytes
