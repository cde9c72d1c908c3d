"""The small models and their answers are `transformers`' own: `make language-answers`."""

import dataclasses
import json

import numpy as np
import pytest
from scipy.special import log_softmax

import tpugen
from tests.common import LANGUAGE, TRAIN, large
from tpugen.compiler.frontends.language.architecture import read_architecture
from tpugen.compiler.frontends.language.files import Files
from tpugen.compiler.frontends.language.formats import FORMATS
from tpugen.compiler.frontends.language.layers import CHOICES, LOGITS, POSITION, TOKENS, Step
from tpugen.compiler.frontends.language.network import Network
from tpugen.compiler.frontends.language.parameters import Checkpoint
from tpugen.compiler.graph import meanings
from tpugen.language import schedule
from tpugen.language.decoder import Decoder, predictions
from tpugen.runtime.device import Memory

SMALL = ("gpt2", "llama", "llama3")
LLM = tpugen.Config.preset("llm")


def answers(name):
    return json.loads((LANGUAGE / name / "answers.json").read_text())


def network(name, weights="bf16"):
    files = Files(LANGUAGE / name)
    sizes = read_architecture(files)
    return Network(sizes, Checkpoint(files, sizes, FORMATS[weights]))


@pytest.mark.parametrize("name", SMALL)
def test_the_tokens_are_those_of_transformers(name):
    expected, pieces = answers(name), []
    made = tpugen.generate(
        LANGUAGE / name, expected["prompt"], tokens=8, device="golden", on_text=pieces.append
    )
    assert (made.prompt_tokens, made.tokens) == (expected["prompt_tokens"], expected["tokens"])
    assert len(pieces) == 8 and "".join(pieces) == made.text == expected["text"].rstrip("\ufffd")
    assert made.cycles_per_token is made.prefill_cycles is None


@pytest.mark.system
def test_and_on_the_rtl_where_each_takes_its_estimate():
    expected = answers("llama")
    made = tpugen.generate(LANGUAGE / "llama", expected["prompt"], TRAIN, tokens=8)
    assert made.tokens == expected["tokens"]
    modelled = tpugen.estimate(LANGUAGE / "llama", TRAIN, context=len(made.prompt_tokens))
    assert made.cycles_per_token == pytest.approx([modelled.cycles] * 8, rel=0.01)
    assert made.prefill_cycles == pytest.approx(modelled.language.prefill_cycles, rel=0.02)


@pytest.mark.parametrize("name", SMALL)
def test_each_position_of_a_text_agrees_over_two_batches(name):
    expected = answers(name)
    rows = 2 * -(-len(expected["top"]) // 2)
    config = tpugen.Config.preset(
        "llm", rows=32, cols=32, accumulator_rows=rows, buffer_bytes=1 << 22
    )
    with tpugen.open("golden", config) as tpu:
        choices, chances = predictions(network(name), expected["read"], tpu)
    np.testing.assert_allclose(chances, expected["log_chances"], atol=0.04)
    if name == "llama":
        assert len(choices) == 512 and np.mean(choices == expected["top"]) >= 0.98


@pytest.mark.parametrize(("weights", "error"), [("fp8", 0.1), ("int8", 0.03), ("int4", 0.3)])
def test_narrow_weights_are_near_float_and_multiplied_as_numpy_does(weights, error):
    expected, model, step = answers("llama"), network("llama", weights), Step(16, 16, (LOGITS,))
    text, graph = expected["read"][:17], model.graph(step, 16)
    given = {TOKENS: np.array(text[:-1], np.int32), POSITION: np.int32(0), **graph.first_state}
    by_numpy = meanings.run(graph, [np.asarray(given[name]) for name in graph.inputs])[0]
    with tpugen.open("golden", LLM) as tpu:
        logits = Decoder(model, [step], tpu).run(0, step, text[:-1]).outputs
    np.testing.assert_allclose(logits, by_numpy, atol=0.05)
    chances = log_softmax(logits, axis=1)[range(16), text[1:]]
    assert np.sqrt(np.mean((chances - expected["log_chances"][:16]) ** 2)) < error


def test_cycles_depend_on_the_position_alone():
    """The second text reaches the same places by other tokens, and through a longer prefill."""
    short, long = (
        tpugen.generate(LANGUAGE / "llama3", prompt, TRAIN, tokens=count)
        for prompt, count in (("QZ" * 7, 4), ("XJ" * 8, 2))
    )
    assert (len(short.prompt_tokens), len(long.prompt_tokens)) == (14, 16)
    assert short.cycles_per_token[2:] == long.cycles_per_token
    assert long.cycles_per_token[0] < long.cycles_per_token[1]  # the cache has passed 16 places


@pytest.mark.parametrize("rtl", [False, large(True)], ids=["modelled", "rtl"])
@pytest.mark.parametrize("weights", ["bf16", "int8", large("int4")])
def test_a_token_takes_little_more_than_its_memory_needs(weights, rtl, altered, tmp_path):
    sizes = {"hidden_size": 576, "intermediate_size": 2048, "head_dim": 64, "num_hidden_layers": 1}
    config = dataclasses.replace(LLM, weight_bandwidth=150 * (weights == "int4"))
    folder, asked = altered(**sizes), {"context": 1, "weights": weights}
    modelled = tpugen.estimate(folder, config, **asked)
    cycles, needed = modelled.cycles, modelled.language.memory_cycles
    if rtl:
        (row,) = tpugen.sweep(
            [folder], tmp_path, settings=dataclasses.asdict(config), rtl=True, **asked
        )
        cycles = row["cycles"]
        assert row["cycles_from"] == "rtl" and modelled.cycles == pytest.approx(cycles, rel=0.01)
    assert modelled.limiter == "weight memory" and needed < cycles <= 1.1 * needed


def test_int4_on_the_rtl_gives_the_golden_models_logits():
    step, text, logits = Step(3, 16, (LOGITS,)), answers("llama")["read"], []
    for device in ("golden", "rtl"):
        with tpugen.open(device, TRAIN) as tpu:
            logits.append(
                Decoder(network("llama", "int4"), [step], tpu).run(0, step, text[:3]).outputs
            )
    np.testing.assert_array_equal(*logits)


@pytest.mark.parametrize("weights", [large("bf16"), "int4"])
def test_the_weights_go_up_once_and_only_tokens_cross_the_hosts_port(weights, monkeypatch):
    model, moved = network("llama", weights), []
    steps = {0: Step(15, 16), 15: schedule.token_step(15), 16: schedule.token_step(16)}
    with tpugen.open("golden", LLM) as tpu:
        decoder = Decoder(model, steps.values(), tpu)
        decoder.run(0, steps[0], range(15))
        for name in ("read_memory", "write_memory"):
            real = getattr(tpu.device, name)
            monkeypatch.setattr(tpu.device, name, lambda *a, real=real: moved.append(a) or real(*a))
        results = [decoder.run(n, steps[n], [7]) for n in (15, 16)]
    assert {memory for memory, *_ in moved} == {Memory.HOST}
    assert all(
        (r.counters.host_read_bytes, r.counters.host_write_bytes) == (16, 8) for r in results
    )
    assert not any(program.host_ops for program in decoder.programs.values())
    (binary,) = decoder.programs[steps[0]].binaries
    (alone,) = Decoder(model, [steps[16]], tpu).programs[steps[16]].binaries
    code = sum(len(program.binaries[0].code) for program in decoder.programs.values())
    assert len(binary.weights) - code - (len(alone.weights) - len(alone.code)) < 8192


def test_attention_reads_only_as_much_of_the_cache_as_is_in_use():
    model, steps = network("llama"), [Step(1, length, (CHOICES,)) for length in (16, 144)]
    with tpugen.open("golden", LLM) as tpu:
        decoder = Decoder(model, steps, tpu)
        short, long = (decoder.run(3, step, [7]).counters.weight_bytes for step in steps)
    assert long - short == pytest.approx(model.cache_bytes(128), rel=0.1)
    assert all(n <= schedule.length_for(n) < max(n + 16, 1.125 * n) for n in range(1, 10_000))


def test_it_stops_where_the_model_ends_the_text(altered):
    folder, expected = altered(), answers("llama")
    ending = {"eos_token_id": [0, expected["tokens"][1]]}
    (folder / "generation_config.json").write_text(json.dumps(ending))
    assert (
        tpugen.generate(folder, expected["prompt"], tokens=4, device="golden").tokens
        == expected["tokens"][:2]
    )


def test_the_command_streams_safe_text_or_prints_json(cli):
    expected = answers("gpt2")
    command = "generate", LANGUAGE / "gpt2", "--tokens", 2, "--device", "golden", "--prompt"
    status, out, _ = cli(*command, "\x1b")
    assert status == 0 and out.startswith("\ufffd") and "\x1b" not in out
    status, out, shown = cli(*command, expected["prompt"], "--json")
    report = json.loads(out)
    assert (status, report["tokens"]) == (0, expected["tokens"][:2])
    assert report["text"] == expected["text"][:2] and shown.endswith(
        expected["prompt"] + report["text"]
    )
    assert {"cycles_per_token", "prefill_cycles"} <= report.keys()


@pytest.mark.parametrize(
    ("model", "text"),
    [
        large("distilbert/distilgpt2", " is to hide the memory in a way"),
        large("HuggingFaceTB/SmolLM2-135M-Instruct", " is to use a buffer. A buffer"),
    ],
)
def test_published_models_on_the_golden_model(model, text):
    prompt = (
        "A computer spends most of its time waiting for memory. Engineers have known this for many "
        "years, and they have tried many ways to hide it. The simplest of them"
    )
    config = tpugen.Config.preset("llm", rows=64, cols=64)
    assert tpugen.generate(model, prompt, config, tokens=8, device="golden").text == text
