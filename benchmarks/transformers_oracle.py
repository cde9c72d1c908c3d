"""Answers from `transformers`, in float32. It needs an older `tokenizers`, so it runs by itself.

With a folder, it saves the tests' small models there. With a model too, it reads a prompt and a
text as JSON from stdin, and writes that model's answers into the folder.
"""

import json
import sys
from pathlib import Path

import tokenizers
import torch
import transformers

NEW_TOKENS, POSITIONS = 8, 512
PROMPT = "A weight stays in its cell, and the sums flow down past it."
TEXT = (
    f"{PROMPT} Each row of the array takes one input, and each column makes one output. While one "
    "tile is at work, the next is shifted in behind it, so the array need never wait for memory."
)
_SHARED = {"vocab_size": 301, "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.1}
_LLAMA = {"num_hidden_layers": 2, "max_position_embeddings": 512, **_SHARED}
# With these, no greedy choice is a tie within the precision of bf16.
SEEDS = {"gpt2": 0, "llama": 1, "llama3": 3}
SMALL = {
    "gpt2": transformers.GPT2Config(n_embd=48, n_head=3, n_layer=2, n_positions=160, **_SHARED),
    "llama": transformers.LlamaConfig(
        hidden_size=64,
        intermediate_size=136,
        num_attention_heads=4,
        num_key_value_heads=2,
        **_LLAMA,
    ),
    "llama3": transformers.LlamaConfig(
        hidden_size=24,
        intermediate_size=40,
        num_attention_heads=3,
        num_key_value_heads=1,
        head_dim=16,
        attention_bias=True,
        mlp_bias=True,
        tie_word_embeddings=True,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        },
        **_LLAMA,
    ),
}


def answer(name: str, prompt: str, text: str, path: Path) -> None:
    """The greedy tokens after the prompt; and for each position of the text, the next token."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    given, whole = (tokenizer(each, return_tensors="pt").input_ids for each in (prompt, text))
    made = model.generate(given, do_sample=False, max_new_tokens=NEW_TOKENS)[0, given.shape[1] :]
    whole = whole[:, : POSITIONS + 1]
    chances = model(whole[:, :-1]).logits[0].log_softmax(-1)
    answers = {
        "prompt": prompt,
        "prompt_tokens": given[0].tolist(),
        "tokens": made.tolist(),
        "text": tokenizer.decode(made, skip_special_tokens=True),
        "read": whole[0].tolist(),
        "top": chances.argmax(-1).tolist(),
        "log_chances": [round(x, 4) for x in chances.gather(1, whole[0, 1:, None])[:, 0].tolist()],
    }
    path.write_text(json.dumps(answers) + "\n")


def save_small_models(folder: Path) -> None:
    bytes_first = tokenizers.ByteLevelBPETokenizer()
    bytes_first.train_from_iterator([TEXT], 300, special_tokens=["<|endoftext|>"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bytes_first._tokenizer)
    for name, config in SMALL.items():
        torch.manual_seed(SEEDS[name])
        model = transformers.AutoModelForCausalLM.from_config(config)
        for vector in (each for each in model.parameters() if each.ndim == 1):
            vector += 0.2 * torch.randn_like(vector)  # gains start as ones, and biases as zeros
        shard = "20KB" if name == "llama3" else "1GB"
        model.to(torch.float16 if name == "gpt2" else torch.bfloat16)
        model.save_pretrained(folder / name, max_shard_size=shard)
        tokenizer.save_pretrained(folder / name)
        answer(
            str(folder / name),
            PROMPT,
            TEXT * (5 if name == "llama" else 1),
            folder / name / "answers.json",
        )


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    if sys.argv[2:]:
        answer(sys.argv[2], *json.load(sys.stdin), Path(sys.argv[1], "answers.json"))
    else:
        save_small_models(Path(sys.argv[1]))
