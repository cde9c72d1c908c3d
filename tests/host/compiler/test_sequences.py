"""State, recurrent layers, int16 and int4, against TFLite Micro and ONNX Runtime."""

import dataclasses

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

import tpugen
from benchmarks.models import SEQUENCE_MODELS, model_file
from tests import tflite_layout_draws, wide_draws
from tests.common import EDGE, ROOT, TRAIN, large
from tests.host.firmware import system
from tests.tflite_models import Model, assert_same
from tpugen.compiler.graph.ir import Quantization
from tpugen.runtime.references import interpreters

CONVERTED = ROOT / "tests/converted"
CORES = {
    "edge": EDGE,
    "default": tpugen.Config(),
    "train": TRAIN,
    "8x8": tpugen.Config.preset("edge"),
}
ON_THE_DEVICE = (
    *("MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU", "SOFTMAX"),
    *("RESIZE_BILINEAR", "MIRROR_PAD", "ARG_MAX", "ARG_MIN", "REDUCE_MIN"),
)
pytestmark = pytest.mark.usefixtures("oracle")


def steps_for(program, count):
    tensor = program.graph.tensors[program.graph.inputs[0]]
    values = np.random.default_rng(0).normal(size=(count, *tensor.shape))
    if tensor.is_real:
        return values.astype(tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    return np.clip(values * limits.max / 2.5, limits.min, limits.max).astype(tensor.dtype)


def by_tflite_micro(content, steps):
    """The last tensor that it makes, in each step."""
    run = interpreters.tflite_micro(content)
    return np.stack([list(run(*inputs).values())[-1] for inputs in steps])


def assert_steps(path, count, device, core):
    """In two runs, and then from the start again."""
    program = tpugen.compile(path, CORES[core])
    x = steps_for(program, count)
    expected = by_tflite_micro(path.read_bytes(), x[:, None])
    assert program.graph.state
    with tpugen.open(device, CORES[core]) as tpu:
        found = np.concatenate([tpu.run(program, part).outputs for part in (x[:2], x[2:])])
        np.testing.assert_array_equal(found.reshape(expected.shape), expected, strict=True)
        tpu.reset_state(program)
        np.testing.assert_array_equal(tpu.run(program, x[:2]).outputs, found[:2])
    return program


@pytest.mark.parametrize(
    ("name", "core"),
    [
        ("hey_jarvis", "default"),
        *(large(name, "8x8") for name in SEQUENCE_MODELS),
    ],
)
def test_published_models_over_200_steps(name, core, models):
    assert not assert_steps(model_file(name), 200, "rtl", core).host_ops


@pytest.mark.parametrize(("name", "core"), [("keyword_scrambled", "edge"), ("dtln", "8x8")])
def test_published_models_on_the_golden_model(name, core, models):
    assert not assert_steps(model_file(name), 4, "golden", core).host_ops


@pytest.mark.parametrize("name", ["streaming", "lstm"])
def test_converted_models_over_200_steps(name):
    assert not assert_steps(CONVERTED / f"{name}.tflite", 200, "rtl", "edge").host_ops


def test_a_core_without_a_vector_unit_shares_an_lstm_with_the_host():
    assert assert_steps(CONVERTED / "lstm.tflite", 6, "golden", "default").host_ops


@pytest.mark.parametrize("core", ["edge", large("8x8"), large("train"), large("default")])
@pytest.mark.parametrize(
    "name", ["cnn_16x8", "gates_16x8", "int4", "elementwise", "encoder", "gru", "lstm"]
)
def test_every_layer_of_a_converted_model_equals_tflite_micros(name, core):
    program = tpugen.compile(CONVERTED / f"{name}.tflite", CORES[core])
    with tpugen.open("rtl", CORES[core]) as tpu:
        result = tpugen.check(tpu, program, steps_for(program, 2))
    assert result.references[-1].detail.endswith("layers equal TFLite Micro's")
    assert core == "default" or not program.host_ops


def test_a_loop_that_gathers_its_steps_equals_litert_as_tflite_micro_cannot_run_it():
    program = tpugen.compile(CONVERTED / "gru_stack.tflite", EDGE)
    with tpugen.open("rtl", EDGE) as tpu:
        _, micro, litert = tpugen.check(tpu, program, steps_for(program, 5)).references
    assert not micro.used and litert.detail.endswith("equal LiteRT's") and not program.host_ops


@pytest.mark.parametrize("name", ["lstm_float", "lstm_loop", "gru_float"])
def test_float_layers_and_loops_agree_with_litert(name):
    program = tpugen.compile(CONVERTED / f"{name}.tflite", TRAIN)
    with tpugen.open("golden", TRAIN) as tpu:
        result = tpugen.check(tpu, program, steps_for(program, 3))
    assert "agree with LiteRT's in float" in result.references[-1].detail and not program.host_ops


def test_a_float_svdf_agrees_with_litert(tmp_path):
    m = Model(0, "float32")
    x, weights = m.input((2, 5)), [m.constant(m.values(s) / 8) for s in ((6, 5), (6, 4), (3,))]
    m.op("SVDF", x, *weights, m.variable((2, 24), "float32", None), rank=2, activation="RELU")
    program = m.compiled(tmp_path, TRAIN)
    with tpugen.open("golden", TRAIN) as tpu:
        result = tpugen.check(tpu, program, steps_for(program, 6))
    assert "agree with LiteRT's in float" in result.references[-1].detail and not program.host_ops


@pytest.mark.parametrize("name", ["lstm_float", "gru_float"])
def test_they_can_be_calibrated(name):
    path = CONVERTED / f"{name}.tflite"
    x, run = steps_for(tpugen.compile(path, TRAIN), 40), interpreters.litert(path.read_bytes())
    expected = np.stack([list(run(step).values())[-1] for step in x[:5]])
    with tpugen.open("golden", EDGE) as tpu:
        found = tpu.run(tpugen.compile(path, EDGE, calibration=x), x[:5]).outputs
    assert np.abs(found.reshape(expected.shape) - expected).max() < 0.05 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("device", "core"), [("golden", "edge"), ("golden", "default"), large("rtl", "edge")]
)
@pytest.mark.parametrize("op", wide_draws.DRAWS)
def test_random_int16_and_recurrent_operators(op, device, core, seeds, tmp_path):
    with tpugen.open(device, CORES[core]) as tpu:
        for seed in seeds(12):
            m = wide_draws.WideModel(f"{op} {device} {core} {seed}")
            shape = wide_draws.DRAWS[op](m, op)
            content = m.content({m.nodes[-1].outputs[0]: shape})
            steps = [list(m.samples.values())]
            steps += [[m.values(x.shape, x.dtype.name) for x in steps[0]] for _ in m.variables * 4]
            program = m.compiled(tmp_path, tpu.config)
            found = [tpu.run(program, dict(zip(m.samples, x, strict=True))).outputs for x in steps]
            assert_same(found, by_tflite_micro(content, steps), seed)
            assert core == "default" or not program.host_ops


@pytest.mark.parametrize("device", ["golden", large("rtl")])
@pytest.mark.parametrize("op", ON_THE_DEVICE)
def test_these_int8_operators_stay_on_the_device(op, device, seeds, oracle, tmp_path):
    draw, kinds = tflite_layout_draws.DRAWS[op]
    with tpugen.open(device, EDGE) as tpu:
        for seed in seeds(16):
            model = Model(f"{op} {device} {seed}")
            draw(model, op)
            expected = model.expected(oracle if "INT8" in kinds else None)
            assert_same(model.outputs(tpu, tmp_path), expected, seed)
            assert not model.compiled(tmp_path, EDGE).host_ops


@pytest.mark.parametrize("core", ["edge", large("8x8")])
def test_int4_weights_move_half_the_bytes_in_half_the_time(core, oracle, tmp_path):
    m, way = Model(0), Quantization((0.01,), (0,))
    weights = m.constant(m.numpy.integers(-8, 8, (24, 1200), np.int8), way, "int4")
    m.op("FULLY_CONNECTED", m.input((1, 1200)), weights, way=m.way(0.5), activation="NONE")
    config = dataclasses.replace(CORES[core], weight_bandwidth=CORES[core].cols * 20)
    with tpugen.open("rtl", config) as tpu:
        assert_same(m.outputs(tpu, tmp_path), m.expected(oracle, (1, 24)))
    packed, plain = (
        tpugen.estimate(tmp_path / "model.tflite", dataclasses.replace(config, int4=n))
        for n in (1, 0)
    )
    share = -(-config.rows // 2) / config.rows  # each tile starts a row
    assert tpu.counters.weight_bytes == pytest.approx(share * weights.size, rel=0.02)
    assert tpu.counters.cycles == pytest.approx(packed.cycles, rel=0.01)
    assert packed.cycles == pytest.approx(share * plain.cycles, rel=0.03)


def test_state_is_saved_with_a_program_and_c_can_reset_it(tmp_path):
    path = CONVERTED / "streaming.tflite"
    tpugen.compile(path).save(tmp_path / "model.tpu")
    program, machine = tpugen.load(tmp_path / "model.tpu"), system.System()
    x = steps_for(program, 8)
    assert machine.open() == "TPU_OK"
    model = system.Model(machine, program)
    for _ in range(2):
        found = [model.run(step)[0] for step in x]
        np.testing.assert_array_equal(found, by_tflite_micro(path.read_bytes(), x[:, None]))
        system.library().tpu_reset_state(model.state)


def test_a_check_in_mid_stream_says_why_it_has_no_runtime():
    program = tpugen.compile(CONVERTED / "streaming.tflite")
    with tpugen.open("golden") as tpu:
        first, second = (tpugen.check(tpu, program, steps_for(program, 3)) for _ in range(2))
    assert first.references[-1].used and "reset the state" in second.references[-1].detail


def _never_ends(model):
    loop = model.subgraphs[1]
    model.buffers[loop.tensors[loop.operators[0].inputs[1]].buffer].data = np.uint8([0, 0, 1, 0])
    model.subgraphs[2].operators, model.subgraphs[2].outputs = [], model.subgraphs[2].inputs


def _counts_by_its_input(model):
    loop = model.subgraphs[1]
    loop.operators[0].inputs = [loop.inputs[-1]] * 2


def _calls_itself(model):
    loop = next(op for op in model.subgraphs[0].operators if len(op.outputs) > 1)
    body = model.subgraphs[loop.builtinOptions.bodySubgraphIndex]
    body.operators = [schema.OperatorT()]
    vars(body.operators[0]).update(vars(loop), inputs=body.inputs, outputs=body.outputs[:-1])


def _has_a_peephole(model):
    inputs = model.subgraphs[0].operators[0].inputs.copy()
    inputs[9], model.subgraphs[0].operators[0].inputs = inputs[12], inputs


def _assigns_another_size(model):
    main = model.subgraphs[0]
    assign = next(op for op in main.operators if not len(op.outputs) and len(op.inputs))
    assign.inputs = [assign.inputs[0], main.inputs[0]]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("lstm_loop", _never_ends, "more than 4,096 turns"),
        ("lstm_loop", _counts_by_its_input, "must not depend on the model's inputs"),
        ("lstm_loop", _calls_itself, "may nest 8 deep"),
        ("lstm", _has_a_peephole, "no peephole"),
        ("streaming", _assigns_another_size, "must stay int8"),
    ],
)
def test_refusals(name, change, message, tmp_path):
    model = schema.ModelT.InitFromPackedBuf((CONVERTED / f"{name}.tflite").read_bytes(), 0)
    change(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (path := tmp_path / "model.tflite").write_bytes(builder.Output())
    with pytest.raises(tpugen.InputError, match=message):
        tpugen.compile(path, TRAIN)


def recurrent_onnx(path, kind, direction, has_state, **attributes):
    dice, gates, ways = (
        np.random.default_rng(1),
        {"LSTM": 4, "GRU": 3}[kind],
        1 + ("bi" in direction),
    )
    shapes = {"W": (ways, 5 * gates, 4), "R": (ways, 5 * gates, 5), "B": (ways, 10 * gates)}
    shapes |= dict.fromkeys(["h", "c"][: gates - 2] * has_state, (ways, 2, 5))
    arrays = {n: np.float32(dice.normal(0, 0.5, shape)) for n, shape in shapes.items()}
    inputs, outputs = (
        ["x", *list(shapes)[:3], "", *list(shapes)[3:]],
        ["y", "last", "cell"][: gates - 1],
    )
    node = helper.make_node(kind, inputs, outputs, hidden_size=5, direction=direction, **attributes)
    graph = helper.make_graph(
        [node],
        kind,
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (3, 2, 4))],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in arrays.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8), path
    )
    return path


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "options"), [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})], ids=str
)
def test_onnx_layers_agree_with_onnx_runtime(kind, options, direction, tmp_path):
    path = recurrent_onnx(tmp_path / "m.onnx", kind, direction, direction != "forward", **options)
    program = tpugen.compile(path, TRAIN)
    with tpugen.open("rtl" if "bi" in direction else "golden", TRAIN) as tpu:
        result = tpugen.check(tpu, program, steps_for(program, 1)[0])
    assert "agree with ONNX Runtime's in float" in result.references[-1].detail
    assert not program.host_ops


@pytest.mark.parametrize("options", [{"clip": 1.0}, {"activations": ["Relu", "Tanh", "Tanh"]}])
def test_onnx_layers_of_other_kinds_are_refused(options, tmp_path):
    with pytest.raises(tpugen.InputError, match="cannot compile LSTM 'y': it"):
        tpugen.compile(recurrent_onnx(tmp_path / "m.onnx", "LSTM", "forward", 0, **options), TRAIN)
