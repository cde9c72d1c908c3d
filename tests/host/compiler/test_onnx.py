import functools
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnxruntime.quantization import QuantType

import tpugen
from tests.common import CONFIGS, cosine
from tests.onnx_networks import KINDS, quantized_by_onnx_runtime, random_onnx_network
from tests.oracle import onnx_runtime_layers, onnx_runtime_outputs
from tpugen.compiler import kernels
from tpugen.compiler.frontends import onnx_operators, read_model


@functools.cache
def node_tests():
    """ONNX's own, by operator."""
    cases = {}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for case in load_model_tests(kind="node"):
            if len(case.model.graph.node) == 1 and "_expanded" not in case.name:
                cases.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return cases


def arrays(values):
    tensor = onnx.TensorProto
    return [
        onnx.numpy_helper.to_array(v) if isinstance(v, tensor) else np.asarray(v) for v in values
    ]


def test_onnxs_own_tests_of_its_quantised_products_on_the_rtl(tmp_path):
    with tpugen.open("rtl") as tpu:
        for op in ("QLinearConv", "QLinearMatMul", "MatMulInteger", "ConvInteger"):
            for case in node_tests()[op]:
                onnx.save(case.model, tmp_path / "m.onnx")
                program = tpugen.compile(tmp_path / "m.onnx")
                inputs, (expected,) = map(arrays, case.data_sets[0])
                names = (value.name for value in case.model.graph.input)
                result = tpu.run(program, dict(zip(names, inputs, strict=True)))
                assert not program.host_ops and result.counters.macs >= program.macs > 0
                assert (result.outputs.dtype, result.outputs.shape) == (
                    expected.dtype,
                    expected.shape,
                )
                steps = np.abs(result.outputs.astype(int) - expected).max()
                assert steps <= op.startswith("QLinear"), case.name


def test_onnxs_own_tests_of_each_float_operator():
    """Each is right, or is refused for one of the limits in the docs."""
    passed, refused = set(), []
    for op in onnx_operators.RULES.keys() - {"Shape", "Cast"}:
        for case in node_tests()[op]:
            model = onnx.ModelProto.FromString(case.model.SerializeToString())
            if not all(value.type.tensor_type.elem_type for value in model.graph.input):
                continue
            (x, *others), expected = map(arrays, case.data_sets[0])
            wanted = {"Equal": np.int32, "Where": bool}.get(op, np.float32)
            if x.dtype != wanted or not all(y.size for y in (x, *expected)):
                continue
            for value, data in zip(model.graph.input[1:], others, strict=True):
                model.graph.initializer.append(onnx.numpy_helper.from_array(data, value.name))
            try:
                graph = read_model(model.SerializeToString(), case.name)
            except tpugen.InputError as error:
                refused.append(f"{case.name}: {error}")
                continue
            values = {graph.inputs[0]: x}
            for node in graph.nodes:
                values[node.outputs[0]] = kernels.evaluate(graph, node, values)
            for name, y in zip(graph.outputs, expected, strict=True):
                np.testing.assert_allclose(values[name], y, 1e-3, 1e-5, err_msg=case.name)
            passed.add(op)
    limits = ("3 dimensions", "nearest or linear", "indices of its maxima", "for inference", "mask")
    assert [text for text in refused if not any(limit in text for limit in limits)] == []
    assert passed == onnx_operators.RULES.keys() - {"Shape", "Cast"}


def test_an_input_of_text_is_refused(tmp_path):
    (case,) = (case for case in node_tests()["Equal"] if case.name == "test_equal_string")
    onnx.save(case.model, tmp_path / "m.onnx")
    with pytest.raises(tpugen.InputError, match="the input 'x' is text"):
        tpugen.compile(tmp_path / "m.onnx")


@pytest.mark.parametrize("config", ["8x8", "cramped"])
def test_random_float_networks_are_calibrated(config, seeds, tmp_path):
    first = 100 * list(CONFIGS).index(config)
    with tpugen.open("rtl", CONFIGS[config]) as tpu:
        for seed in seeds(12, first):
            network = random_onnx_network(seed)
            samples = network.samples(17)
            program = tpugen.compile(network.save(tmp_path), tpu.config, calibration=samples[1:])
            (expected,) = onnx_runtime_outputs(network.model(), {"x": samples[:1]}).values()
            assert cosine(tpu.run(program, samples[:1]).outputs, expected) > 0.99, seed
            assert set(program.host_ops) <= {"QUANTIZE", "DEQUANTIZE", "LOGISTIC", "MUL"}, seed
            assert 0 < max(program.quantization_error.values()) < 0.15, seed


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_networks_that_onnx_runtime_quantised_are_within_a_step_a_layer(form, seeds, tmp_path):
    # In the QOperator form, it leaves a transposed convolution in float.
    kinds = [kind for kind in KINDS if form == "QDQ" or kind != "transposed_conv"]
    with tpugen.open("rtl") as tpu:
        for seed in seeds(16):
            network = random_onnx_network(seed, kinds)
            unsigned = form == "QOperator" or seed % 3 == 0
            path = quantized_by_onnx_runtime(
                network.save(tmp_path),
                samples := network.samples(4),
                form,
                activation_type=QuantType.QUInt8 if unsigned else QuantType.QInt8,
                weight_type=QuantType.QUInt8 if seed % 6 == 0 else QuantType.QInt8,
                per_channel=seed % 4 < 2,
            )
            model, inputs = onnx.load(path), {"x": samples[:1]}
            result = tpu.run(tpugen.compile(path, keep_layers=True), inputs)
            expected = onnx_runtime_layers(model, inputs, result.layers)
            assert len(expected) >= 3
            for name, values in expected.items():
                assert np.abs(result.layers[name].astype(int) - values).max() <= 1, (seed, name)
            np.testing.assert_array_equal(
                tpu.run(tpugen.compile(path), inputs).outputs, result.outputs
            )
