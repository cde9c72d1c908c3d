import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tpugen
from tests.common import LANGUAGE


def refusal(cli, model, *flags, prompt="A weight"):
    status, out, error = cli("generate", model, "--prompt", prompt, "--device", "golden", *flags)
    assert (status, out) == (2, "")
    return error


@pytest.mark.parametrize(
    ("prompt", "flags", "cause"),
    [
        ("QZ" * 257, [], "the prompt has 514 tokens, and the context length of"),
        ("QZ" * 255, ["--tokens", 4], "leaves room for 1 to 3 more, not 4"),
        ("QZ", ["--tokens", 0], "not 0"),
        ("", [], "the prompt is empty"),
        ("caf\udce9", [], "not text in UTF-8"),
        ("QZ", ["--preset", "default"], "use --preset llm"),
        ("QZ", ["--preset", "train", "--weights", "int4"], "int4=1"),
        ("QZ", ["--set", "fp8=0", "--weights", "fp8"], "fp8=1"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_prompts_and_cores(cli, prompt, flags, cause):
    assert cause in refusal(cli, LANGUAGE / "llama", *flags, prompt=prompt)


def test_the_last_place_of_the_context_is_used(altered):
    folder = altered("llama3", max_position_embeddings=5)
    assert len(tpugen.generate(folder, "QZQZ", device="golden").tokens) == 2


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("llama", {"model_type": "mamba"}, "unknown architecture 'mamba'"),
        ("llama", {"hidden_size": None}, "has no hidden_size"),
        ("llama", {"hidden_size": "64"}, "hidden_size must be a whole number"),
        ("llama", {"hidden_act": "mish"}, "hidden_act must be"),
        ("llama", {"num_key_value_heads": 3}, "a multiple of num_key_value_heads"),
        ("llama", {"rope_scaling": {"type": "yarn"}}, "not 'yarn'"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantised already"),
        ("llama", {"intermediate_size": 128}, "has shape [136, 64], and its configuration needs"),
        ("llama", {"num_hidden_layers": 3}, "have no layers.2.input_layernorm.weight"),
        ("llama", {"vocab_size": 100}, "tokenizer.json is another model's"),
        ("llama", {"intermediate_size": 1 << 22}, "use `tpugen estimate`"),
        ("llama3", {"tie_word_embeddings": False}, "have no lm_head.weight"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "must be false"),
    ],
)
def test_configurations(cli, altered, name, settings, cause):
    assert cause in refusal(cli, altered(name, **settings))


@pytest.mark.parametrize(
    ("name", "file"),
    [
        *(("llama", file) for file in ("config.json", "tokenizer.json", "model.safetensors")),
        ("llama3", "model-00002-of-00003.safetensors"),
    ],
)
def test_files_that_are_cut_short_or_missing(cli, altered, name, file):
    path = altered(name) / file
    path.write_bytes(path.read_bytes()[:-40])
    assert file in refusal(cli, path.parent)
    path.unlink()
    assert f"has no {file}" in refusal(cli, path.parent)


def test_other_faults_of_a_folder(cli, altered):
    assert "there is no folder nowhere" in refusal(cli, "nowhere")
    path = altered() / "model.safetensors"
    tensors = load_file(path)
    tensors["model.norm.weight"][3] = np.nan
    save_file(tensors, path)
    assert "model.norm.weight of" in refusal(cli, path.parent)
    index = altered("llama3") / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"x": "../llama/model.safetensors"}}))
    assert "files beside it" in refusal(cli, index.parent)
