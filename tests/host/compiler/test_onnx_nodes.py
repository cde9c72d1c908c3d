"""The `onnx` package's own tests of each operator in docs/operators.md, compiled and run."""

import functools
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import tpugen
from tests.common import TRAIN, large
from tests.onnx_page import FLOAT_PRODUCTS, LIMITS, PAGE, RECURRENT
from tpugen import Config
from tpugen.compiler.frontends.onnx.reader import RULES

# A refusal's words, and the words that state its limit: in the operator's row, or for all of them.
IN_THE_ROW = {
    "3 dimensions, not 1 or 2": ("One or two dimensions", "The same"),
    "indices of its maxima": ("No indices of maxima",),
    "must be nearest or linear": ("Not cubic; no crop, antialiasing or kept aspect ratio",),
    "statistics must be constants": ("Constant statistics",),
    "it must not train": ("Dropout only for inference",),
    "training_mode must be a constant": ("Dropout only for inference",),
    "to float8_e8m0fnu": ("No Cast to float8e8m0",),
    **{
        f"cast float32 to {kind}": ("nor from a float to an integer of 4",)
        for kind in ("int", "uint")
    },
    "its axes must be a constant": ("Constant axes", "Constant bounds", "Constant widths"),
    "its weights must be constants": ("Constant weights",),
    "sequence_lens must be a constant": ("whole sequences",),
    "no clip and no peepholes": ("No peepholes",),
    "its starts must be a constant": ("Constant bounds",),
    "its pads must be a constant": ("Constant widths",),
}
FOR_ALL = {
    "not known in advance": "An operand that sets a shape must be a constant",
    "a tensor must have from 1 to": "No tensor may be empty",
    "all zeros, which gives no range": "Samples that give no range are refused: an input of zeros",
    "is text": "Inputs and outputs are tensors of numbers",
    "is not a tensor": "Inputs and outputs are tensors of numbers",
}
QUANTISED_PRODUCTS = ("QLinearConv", "QLinearMatMul", "MatMulInteger", "ConvInteger")
CORRECTIONS = {"CAST", "RESHAPE", "SUB", "MUL", "SCALE_SUMS"}  # for computed scales and zero points
SLOW_ELEMENTS = 20_000


@functools.cache
def node_tests():
    """By operator."""
    cases = {}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for case in load_model_tests(kind="node"):
            if len(case.model.graph.node) == 1 and "_expanded" not in case.name:
                cases.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return cases


def array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else value


def is_stated(op, message):
    return any(
        words in message and any(limit in LIMITS[op] for limit in limits)
        for words, limits in IN_THE_ROW.items()
    ) or any(words in message and limit in PAGE for words, limit in FOR_ALL.items())


def run(tpu, case, path, computed):
    """Only the first `computed` operands are inputs. Gives the program and its outputs."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    names = [value.name for value in model.graph.input]
    inputs = dict(zip(names, map(array, case.data_sets[0][0]), strict=True))
    for name in names[computed:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))
    onnx.save(model, path)
    calibrates = model.graph.node[0].op_type in FLOAT_PRODUCTS and not tpu.config.bf16
    program = tpugen.compile(path, tpu.config, calibration=inputs if calibrates else None)
    outputs = tpu.run(program, inputs).outputs
    return program, list(outputs.values()) if isinstance(outputs, dict) else [outputs]


def assert_right(op, case, outputs, config):
    given, expected = (list(map(array, values)) for values in case.data_sets[0])
    if op == "MatMul" and config.bf16:  # its few sums may cancel, and leave only the rounding
        expected = [np.matmul(*(x.astype(ml_dtypes.bfloat16).astype(np.float32) for x in given))]
    for ours, y in zip(outputs, expected, strict=True):
        assert (ours.dtype, ours.shape) == (y.dtype, y.shape), case.name
        if "float" not in y.dtype.name and not op.startswith("QLinear"):
            np.testing.assert_array_equal(ours, y, case.name)
            continue
        slack = 1 if op.startswith("QLinear") else 1e-5
        if op == "MatMul" and not config.bf16:  # a step of each operand, times the other
            a, b = (np.abs(x).max() for x in given)
            slack = a * b * given[0].shape[-1] ** 0.5 / 100
        elif op in RECURRENT and not config.bf16:  # two steps of the gates' sums, as int8
            slack = 2 * np.abs(np.tensordot(*given[:2], (-1, -1))).max() / 127
        elif op in FLOAT_PRODUCTS and op != "MatMul":
            slack = 1e-2 * np.abs(y).max()
        np.testing.assert_allclose(
            ours.astype(float), y.astype(float), 1e-3, slack, True, case.name
        )


def test_the_page_lists_every_operator():
    assert set(LIMITS) == {name.removeprefix("com.microsoft.") for name in RULES}


@pytest.mark.parametrize(
    ("device", "config"),
    [
        ("golden", Config()),
        ("golden", Config.preset("train")),
        large("rtl", Config()),
        large("rtl", TRAIN),
    ],
    ids=["golden-default", "golden-train", "rtl-default", "rtl-train"],
)
def test_each_is_right_or_meets_a_stated_limit(device, config, tmp_path, pytestconfig):
    """With all its operands computed, and again with all but the first as constants.

    A quick run takes the first form that compiles, leaves out the largest, and on `train` takes a
    quarter of the cases. The quantised products take both forms, which compile differently.
    """
    everything = device == "rtl" or pytestconfig.getoption("--all-seeds")
    right, on_device = set(), set()
    with tpugen.open(device, config) as tpu:
        for op in (op for op in LIMITS if op in RULES):  # ONNX Runtime's own have no such tests
            for number, case in enumerate(node_tests()[op]):
                operands = case.data_sets[0][0]
                is_slow = np.size(operands[0]) > SLOW_ELEMENTS or (config.bf16 and number % 4)
                if is_slow and op in right and not everything:
                    continue
                for computed in sorted({len(operands), 1}, reverse=True):
                    try:
                        program, outputs = run(tpu, case, tmp_path / "m.onnx", computed)
                    except tpugen.InputError as error:
                        assert is_stated(op, str(error)), f"{case.name}: {error}"
                        continue
                    assert_right(op, case, outputs, config)
                    right.add(op)
                    on_device |= set() if program.host_ops else {op}
                    if not everything and op not in QUANTISED_PRODUCTS:
                        break
    assert right == set(LIMITS) & set(RULES)
    assert len(on_device) > (55 if config.bf16 else 5), right - on_device


def test_the_quantised_products_run_on_the_mxu(tmp_path):
    with tpugen.open("rtl") as tpu:
        for op in QUANTISED_PRODUCTS:
            for case in node_tests()[op]:
                program, outputs = run(tpu, case, tmp_path / "m.onnx", computed=9)
                assert set(program.host_ops) <= CORRECTIONS
                assert tpu.counters.macs >= program.macs > 0
                assert_right(op, case, outputs, tpu.config)
