"""The golden model's floating point against numpy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

from tests.floats import BF16, assert_same_bits, every, flush, narrowed, product, rounded
from tpugen.golden import floats
from tpugen.spec.formats import ENCODINGS, Format
from tpugen_cosim.programs.float_cases import awkward_floats, awkward_pairs

A, B = awkward_pairs(np.random.default_rng(0), 1_000_000)


def test_the_cases_are_hard_ones():
    with np.errstate(all="ignore"):
        a, b = flush(A).astype(float), flush(B).astype(float)
        error = np.abs((a + b) - flush(a + b))
        kinds = {
            "NaN": np.isnan(A),
            "infinity": np.isinf(A),
            "minus zero": A.view(np.uint32) == 1 << 31,
            "subnormal": (A != 0) & (a == 0),
            "tie": error == np.abs(np.spacing(flush(a + b))) / 2,
            "cancellation": (a != 0) & (a + b == 0),
            "underflow": (a * b != 0) & (flush(a * b) == 0),
            "overflow": np.isfinite(a * b) & np.isinf(flush(a * b)),
        }
    assert all(kind.sum() > 1000 for kind in kinds.values()), {n: k.sum() for n, k in kinds.items()}


def test_sums_and_products():
    assert_same_bits(floats.add(A, B), rounded(np.add, A, B))
    assert_same_bits(floats.multiply(A, B), rounded(np.multiply, A, B))


@pytest.mark.parametrize("format", [Format.INT8, *ENCODINGS], ids=lambda format: format.name)
def test_every_code_widens(format):
    codes = every(format.dtype)
    assert_same_bits(floats.widen(codes.view(np.int8), format), flush(codes))


@pytest.mark.parametrize("format", ENCODINGS, ids=lambda format: format.name)
def test_narrowing(format):
    values = np.concatenate([A, flush(every(BF16))])
    assert_same_bits(
        floats.narrow(values, format).view(format.dtype), narrowed(values, format.dtype)
    )


@pytest.mark.parametrize("format", ENCODINGS, ids=lambda format: format.name)
def test_narrowing_that_saturates(format):
    largest = float(ml_dtypes.finfo(format.dtype).max)
    expected = narrowed(np.where(np.isinf(A), A, flush(A).clip(-largest, largest)), format.dtype)
    assert_same_bits(floats.narrow(A, format, saturate=True).view(format.dtype), expected)


def test_a_column_adds_from_the_top():
    a, b = flush(narrowed(awkward_floats(np.random.default_rng(1), 3000), BF16)).reshape(2, 5, -1)
    zeros = np.full((300, 300), -0.0, np.float32)
    assert_same_bits(floats.add_passes(zeros, a.T[None], b[None]), product(a.T, b, rows=5))


@pytest.mark.parametrize("shape", [(1, 1, 64, 1), (3, 1, 64, 2), (5, 7, 33, 16), (1, 40, 256, 3)])
@pytest.mark.parametrize("scale", [1, 2.0**-56, 2.0**-62, 2.0**62])
def test_so_it_does_for_ordinary_numbers_and_those_near_either_end(shape, scale):
    (passes, outputs, rows, cols), dice = shape, np.random.default_rng(2)
    a, b = (dice.normal(0, scale, s) for s in ((outputs, passes * rows), (passes * rows, cols)))
    a, b = (flush(narrowed(x.astype(np.float32), BF16)) for x in (a, b))
    x, tiles = a.reshape(outputs, passes, rows).swapaxes(0, 1), b.reshape(passes, rows, cols)
    zeros = np.full((outputs, cols), -0.0, np.float32)
    assert_same_bits(floats.add_passes(zeros, x.copy(), tiles), product(a, b, rows=rows))
