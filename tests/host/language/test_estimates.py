import csv
import json

import pytest

import tpugen
from tests.common import DIGITS, ROOT
from tpugen.analysis.serving import Serving
from tpugen.compiler.frontends.language.files import is_language_model
from tpugen.compiler.plan.allocation import SHARED
from tpugen.program import compile_graph
from tpugen.timing import simulate

LLM = tpugen.Config.preset("llm")
SIZES = {"model_type": "llama", "num_hidden_layers": 6, "hidden_size": 256, "vocab_size": 1000}
SIZES |= {"intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
WEIGHTS = 6 * 256 * (2 * 256 + 2 * 128 + 3 * 512) + 256 * 1000


@pytest.fixture
def model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SIZES))
    return tmp_path


def test_three_layers_stand_for_all(model):
    result = tpugen.estimate(model, context=1)
    graph = Serving.read(model, None, 1, 1, None).graph()
    (binary,) = compile_graph(graph, LLM, deployment=SHARED).binaries
    assert result.cycles == pytest.approx(simulate(binary.code, LLM).counters.cycles, rel=0.005)
    assert result.macs == graph.macs == WEIGHTS + 6 * 2 * 16 * 256
    assert result.language.memory_cycles == (2 * WEIGHTS + 6 * 2 * 128 * 2) // 8
    assert result.language.tokens_per_second == pytest.approx(50e6 / result.cycles)
    assert result.language.first_token_ms == pytest.approx(result.cycles / 50e3)
    assert "layers.1-4.mlp" in [layer.name for layer in result.layers]


def test_the_roofline_turns_where_it_says(model):
    (model / "config.json").write_text(json.dumps(SIZES | {"num_hidden_layers": 1}))
    one = tpugen.estimate(model, context=1)
    ridge = one.language.ridge_batch
    assert ridge == 17  # two bytes a weight at 8 bytes a cycle, against 64 MACs; and the caches
    below, above = (tpugen.estimate(model, context=1, batch=n) for n in (ridge // 2, 2 * ridge))
    assert below.cycles < 1.5 * one.cycles and above.cycles > 2 * one.cycles


def test_a_pod_splits_the_model(model):
    heads = {"num_hidden_layers": 1, "num_attention_heads": 8, "num_key_value_heads": 4}
    (model / "config.json").write_text(json.dumps(SIZES | heads))
    one, four = (tpugen.estimate(model, context=1, weights="int8", pod=p) for p in (None, "2x2"))
    assert four.macs == one.macs // 4 and four.counters.sent_bytes and four.config.links
    assert 2 < four.language.tokens_per_second / one.language.tokens_per_second < 4


def test_the_commands(cli, model):
    (model / "config.json").write_text(json.dumps(SIZES | {"num_hidden_layers": 1}))
    status, out, _ = cli("estimate", model / "config.json", "--context", 1, "--array", "16x16")
    assert status == 0 and all(w in out for w in ("first token", "tokens a second", "roofline"))
    flags = "--context", 1, "--weights", "fp8", "--vary", "weight_bandwidth=100,200", "-o", "out"
    assert "Tokens/s" in cli("sweep", model, *flags)[1]
    with (model / "out/results.csv").open() as file:
        slow, fast = (float(row["tokens_per_second"]) for row in csv.DictReader(file))
    assert fast == pytest.approx(2 * slow, rel=0.05)
    assert "from 1 to its length of 2,048" in cli("estimate", model, "--context", 2049)[2]
    assert "also the input" in cli("estimate", model, "--timeline", model / "config.json")[2]
    assert "only for language models" in cli("estimate", DIGITS, "--weights", "int8")[2]


def test_a_mistyped_file_is_not_taken_for_a_name_on_the_hub(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert is_language_model("owner/model-1.5b")
    paths = ("examples/nothing", "nothing/model.tflite", "a/b.onnx", "a/b.csv", "a/b/c", "model")
    assert not any(map(is_language_model, paths))
