"""Every ONNX operator in docs/operators.md, drawn at random, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import tpugen
from tests.common import TRAIN, large
from tests.onnx_draws import DRAWS, Draw
from tests.onnx_networks import between_scales
from tests.onnx_page import FLOAT_PRODUCTS, LIMITS, RECURRENT
from tests.oracle import onnx_runtime_outputs

# With a suitable axis, these can mix the samples of a batch, or need a batch of one size.
MAY_MIX = (
    *("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "Shape"),
    *("Softmax", "LogSoftmax", "QLinearSoftmax", "LayerNormalization", "Reshape", "Flatten"),
    *("Concat", "QLinearConcat", "Slice", "Gather", "Pad", "Resize"),
)
NOT_RUN = tuple(
    getattr(errors, name)
    for name in ("NotImplemented", "InvalidGraph", "InvalidArgument", "Fail", "RuntimeException")
)
QDQ_OPSETS = range(10, 28)  # in which ONNX Runtime has QuantizeLinear
ATTEMPTS = 40


def drawn(op, seed):
    """The seed's first draw that ONNX Runtime has a kernel for, and that gives no empty tensor."""
    for attempt in range(ATTEMPTS):
        draw = Draw(op, seed * ATTEMPTS + attempt)
        try:
            expected = onnx_runtime_outputs(*draw.model())
        except NOT_RUN:
            continue
        if all(y.size for y in expected.values()):
            return draw, expected
    raise AssertionError(f"ONNX Runtime runs no draw of {op}")


def outputs_of(tpu, op, model, inputs, path, calibration=None):
    onnx.save(model, path)
    try:
        result = tpu.run(tpugen.compile(path, tpu.config, calibration=calibration), inputs)
    except tpugen.InputError as error:
        assert "--shape" in str(error) and op in MAY_MIX, error
        shapes = {name: x.shape for name, x in inputs.items()}
        result = tpu.run(tpugen.compile(path, tpu.config, shapes=shapes), inputs)
    return list(result.outputs.values()) if isinstance(result.outputs, dict) else [result.outputs]


def check_on_bytes(tpu, draw, expected, path):
    """In the QDQ form, if it takes floats and gives them."""
    (model, inputs), (y, *others) = draw.model(), expected.values()
    names = [name for name, x in inputs.items() if x.dtype == np.float32]
    is_one_layer = len(model.graph.node) == 1 and not others and "Quantize" not in draw.op
    if draw.opset not in QDQ_OPSETS or y.dtype != np.float32 or not names or not is_one_layer:
        return
    names += ["c1"] * (draw.op in FLOAT_PRODUCTS and "c1" in draw.constants)
    model = between_scales(model, names, min(np.abs(y).max() / 120 + 0.01, 10))
    (ours,) = outputs_of(tpu, draw.op, model, inputs, path)
    steps = np.abs(ours.astype(int) - onnx_runtime_outputs(model, inputs)["bytes"])
    assert ours.shape == y.shape and steps.max() <= 1, onnx.printer.to_text(model)


def check(tpu, draw, expected, path, *, folded):
    model, inputs = draw.model(folded=folded)
    calibrates = draw.op in FLOAT_PRODUCTS and not (tpu.config.bf16 or folded)
    outputs = outputs_of(tpu, draw.op, model, inputs, path, inputs if calibrates else None)
    note = onnx.printer.to_text(model)
    for ours, y in zip(outputs, expected.values(), strict=True):
        assert (ours.dtype, ours.shape) == (y.dtype, y.shape), note
        if draw.op in FLOAT_PRODUCTS and not folded:  # its operands, of up to 4, are rounded
            slack = 0.02 * max(np.abs(y).max(), 16)
            np.testing.assert_allclose(ours, y, 0, slack, err_msg=note)
        elif y.dtype == np.float32 and "Cast" not in draw.op:
            np.testing.assert_allclose(ours, y, 1e-4, 2e-5, err_msg=note)
        elif draw.domain or draw.op.startswith("QLinear"):
            np.testing.assert_allclose(ours.astype(int), y.astype(int), 0, 1, err_msg=note)
        else:
            np.testing.assert_array_equal(ours, y, note)


def test_every_operator_on_the_page_is_drawn():
    """But for the recurrent ones, which test_sequences.py has."""
    assert DRAWS.keys() == LIMITS.keys() - set(RECURRENT)


@pytest.mark.parametrize("device", ["golden", large("rtl")])
def test_each_operator_equals_onnx_runtime(device, seeds, tmp_path, pytestconfig):
    """On computed inputs on both cores, on constants, and between scales."""
    everything = device == "golden" and pytestconfig.getoption("--all-seeds")
    with tpugen.open(device) as plain, tpugen.open(device, TRAIN) as train:
        for op, seed in itertools.product(DRAWS, seeds(20 if everything else 4)):
            draw, expected = drawn(op, seed)
            for tpu, folded in ((plain, False), (train, False), (plain, True)):
                check(tpu, draw, expected, tmp_path / "m.onnx", folded=folded)
            check_on_bytes(plain, draw, expected, tmp_path / "m.onnx")
