"""Embeds a sentence with all-MiniLM-L6-v2 on the TPU, and compares it with ONNX Runtime."""

import argparse
import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import tpugen

MODEL, TOKENS, LEAST_COSINE = "Xenova/all-MiniLM-L6-v2", 16, 0.999
SENTENCE = "A small open machine can multiply large matrices with the greatest of ease."


def tokenized(sentence: str) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    fit = {"padding": Padding(length=TOKENS), "truncation": Truncation(TOKENS)}
    tokens = tokenizer.compile().encode(sentence, **fit)
    return {
        "input_ids": np.array([tokens.ids], np.int64),
        "attention_mask": np.array([tokens.attention_mask], np.int64),
        "token_type_ids": np.array([tokens.type_ids], np.int64),
    }


def cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentence", nargs="?", default=SENTENCE, help=f"cut to {TOKENS} tokens")
    parser.add_argument("--device", default="rtl")
    arguments = parser.parse_args()
    path, inputs = hf_hub_download(MODEL, "onnx/model.onnx"), tokenized(arguments.sentence)

    config = tpugen.Config.preset("train")
    program = tpugen.compile(path, config, shapes={"input_ids": (1, TOKENS)})
    with tpugen.open(arguments.device, config) as tpu:
        result = tpu.run(program, inputs)

    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    used = inputs["attention_mask"] == 1
    ours, theirs = result.outputs[used], expected[used]
    least, whole = cosines(ours, theirs).min(), cosines(ours.mean(0), theirs.mean(0))
    print(f"{len(ours)} tokens, {program.macs:,} MACs; on the host: {', '.join(program.host_ops)}")
    if result.utilization:
        print(f"{result.counters.cycles:,} cycles, with the array {result.utilization:.1%} busy")
    print(
        f"Cosine with ONNX Runtime: {whole:.6f} for the sentence, {least:.6f} for the worst token"
    )
    sys.exit(bool(not min(least, whole) >= LEAST_COSINE))


if __name__ == "__main__":
    main()
