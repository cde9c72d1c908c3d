import json
from pathlib import Path

import numpy as np

from tpugen import Config

ROOT = Path(__file__).parents[1]
DIGITS = ROOT / "examples/digits/model.tflite"
MLP0 = ROOT / "examples/topologies/mlp0.csv"
SAMPLES = ROOT / "examples/digits/samples.npy"

# Each of these is a simulator to build, so tests keep to them.
CONFIGS = {
    "8x8": Config(),
    "1x1": Config(rows=1, cols=1),
    "3x5": Config(rows=3, cols=5),
    "4x4": Config(rows=4, cols=4),
    "16x8": Config(rows=16, cols=8),
    "cramped": Config(
        rows=5,
        cols=3,
        buffer_bytes=1000,
        accumulator_rows=14,
        lanes=1,
        weight_fifo_rows=5,
        dma_fifo_words=32,
        sum_latency=3,
        buffer_latency=3,
    ),
}


def int8s(shape, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, shape, np.int8)


def run_model(folder, cli, *flags, samples=None):
    """Asserts that a reference model gives its expected outputs, and returns the report."""
    np.save("x.npy", np.load(folder / "inputs.npy")[:samples])
    files = ("--input", "x.npy", "--output", "y.npy")
    status, out, _ = cli("run", folder / "model.tflite", *files, "--json", *flags)
    assert status == 0
    expected = np.load(folder / "expected.npy")[:samples]
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)
    return json.loads(out)


def cosine(a, b):
    return np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b))
