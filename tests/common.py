import json
from pathlib import Path

import numpy as np
import pytest

from tpugen_cosim.shapes import SHAPES

ROOT = Path(__file__).parents[1]
DIGITS = ROOT / "examples/digits/model.tflite"
LANGUAGE = ROOT / "tests/language"
MLP0 = ROOT / "examples/topologies/mlp0.csv"
SAMPLES = ROOT / "examples/digits/samples.npy"

# Each of these is a simulator to build, so tests keep to them.
CONFIGS = {name: SHAPES[name] for name in ("8x8", "1x1", "3x5", "4x4", "16x8", "cramped")}
TRAIN = SHAPES["train3x2"]
EDGE = SHAPES["edge3x2"]
POD = SHAPES["pod3x2"]  # it has every option but int4


def large(*values):
    """A case that only `make test-large` runs."""
    return pytest.param(*values, marks=pytest.mark.large)


def system(*values):
    """A case that `make test-systems` runs, as it needs a simulator of its own."""
    return pytest.param(*values, marks=pytest.mark.system)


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
