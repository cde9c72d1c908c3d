"""Every TFLite operator, drawn at random and on every byte, against the model's own runtime."""

import re

import numpy as np
import pytest

import tpugen
from tests import tflite_draws
from tests.common import EDGE, ROOT, TRAIN, large
from tests.tflite_layout_draws import DRAWS
from tests.tflite_models import Model, assert_same
from tpugen.compiler.frontends.tflite import sequences
from tpugen.compiler.frontends.tflite.reader import RULES

OPERANDS = {
    **dict.fromkeys((tflite_draws.unary, tflite_draws.cast), 1),
    **dict.fromkeys((tflite_draws.quantize, tflite_draws.dequantize), 1),
    **dict.fromkeys((tflite_draws.binary, tflite_draws.compare), 2),
    **dict.fromkeys((tflite_draws.prelu, tflite_draws.select), 2),
}
ON_BYTES = [
    (op, kind)
    for op, (draw, kinds) in DRAWS.items()
    for kind in kinds
    if draw in OPERANDS and kind.lower().endswith("int8")
]
CORES = {"train": TRAIN, "edge": EDGE}
WIDE = tpugen.Config(rows=32, cols=32, buffer_bytes=1 << 20)  # for the golden model's speed


def test_every_operator_is_drawn_and_documented():
    table = (ROOT / "docs/operators.md").read_text().split("\n\n")[2]
    cells = re.findall(r"^\| ([^|]*)\|", table, re.MULTILINE)[2:]
    documented = {op for cell in cells for op in re.findall(r"\b[A-Z][A-Z]\w+", cell)}
    assert documented == {*DRAWS, *sequences.RULES} == set(RULES)


@pytest.mark.parametrize(
    ("device", "core"),
    [("golden", "default"), large("rtl", "default"), *(large("golden", core) for core in CORES)],
)
@pytest.mark.parametrize("op", DRAWS)
def test_random_options_and_open_batches(op, device, core, seeds, oracle, tmp_path):
    draw, kinds = DRAWS[op]
    with tpugen.open(device, CORES.get(core)) as tpu:
        for seed in seeds(4 * len(kinds)):
            kind = kinds[seed % len(kinds)]
            model = Model(f"{op} {device} {core} {seed}", kind.lower())
            model.batch = model.random.randint(1, 3)
            draw(model, op)
            expected = model.expected(oracle if kind.isupper() else None)
            assert_same(model.outputs(tpu, tmp_path), expected, f"{kind} {seed}")


def every_byte(model, count):
    """One input of all 256 values, or two that make all their pairs."""
    values = np.arange(256).astype(model.dtype)
    columns = np.meshgrid(*[values] * count) if count > 1 else [values[None]]
    return [model.input(column.shape, values=column) for column in columns]


@pytest.mark.parametrize(("op", "kind"), ON_BYTES)
def test_every_byte(op, kind, seeds, oracle, tmp_path):
    draw, _ = DRAWS[op]
    with tpugen.open("golden", WIDE) as tpu:
        for seed in seeds(8 if OPERANDS[draw] == 2 else 16):
            model = Model(f"{op} {seed}", kind.lower())
            draw(model, op, *every_byte(model, OPERANDS[draw]))
            expected = model.expected(oracle if kind.isupper() else None)
            assert_same(model.outputs(tpu, tmp_path), expected, seed)


def test_every_quotient_at_any_scale(seeds, oracle, tmp_path):
    """Under half a step the right one is 0, and TFLite Micro's shift may be undefined in C++."""
    with tpugen.open("golden") as tpu:
        for seed in seeds(16):
            model = Model(seed)
            x, y = every_byte(model, 2)
            tflite_draws.nonzero(model, y, y.quantization.zero_points[0])
            way = model.op("DIV", x, y, way=model.way(), activation="NONE").quantization
            above, below = (
                (model.samples[t.name].astype(int) - t.quantization.zero_points)
                * t.quantization.scales
                for t in (x, y)
            )
            (expected,) = model.expected(oracle)
            expected[np.abs(above / below / way.scales) < 0.4999] = way.zero_points[0]
            assert_same(model.outputs(tpu, tmp_path), [expected], seed)
