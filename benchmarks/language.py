"""Prints the tables of docs/language.md, and fails if one misses its target."""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import tpugen
from tpugen.compiler.frontends.language.architecture import read_architecture
from tpugen.compiler.frontends.language.files import Files
from tpugen.compiler.frontends.language.formats import FORMATS
from tpugen.compiler.frontends.language.network import Network
from tpugen.compiler.frontends.language.parameters import Checkpoint
from tpugen.language.decoder import predictions

# The first is measured in every format, and the larger one only in bf16.
MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
TEXT = " ".join(topics["objects"].split())  # "Objects, values and types", of Python's reference
LARGE = Path(__file__).parents[1] / "examples/language/llama-8b.json"
# The golden model is faster on a large array, which changes only the order of each sum.
WIDE = tpugen.Config.preset("llm", rows=128, cols=128, buffer_bytes=32 << 20, host_port_bytes=64)
SLOW = 150  # MB/s. The array takes a row a cycle, so only a slower memory is int4's limit
SERVER = {"rows": 128, "cols": 128, "buffer_bytes": 32 << 20, "host_port_bytes": 64}
SERVER |= {"weight_fifo_rows": 2048, "clock_mhz": 1000, "weight_bandwidth": 64_000}
LINKS = {"links": 4, "link_bytes": 32}


def answers_of(python: str, model: str, prompt: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-P", Path(__file__).with_name("transformers_oracle.py"), folder, model]
        subprocess.run(command, input=json.dumps([prompt, TEXT]), text=True, check=True)
        return json.loads(Path(folder, "answers.json").read_text())


def quality(model: str, answers: dict[str, Any]) -> bool:
    files, agreements = Files(model), {}
    sizes, cells = read_architecture(files), [f"{np.exp(-np.mean(answers['log_chances'])):.2f}"]
    for name, format in FORMATS.items() if model == MODELS[0] else [("bf16", FORMATS["bf16"])]:
        with tpugen.open("golden", WIDE) as tpu:
            network = Network(sizes, Checkpoint(files, sizes, format))
            choices, chances = predictions(network, answers["read"], tpu)
        agreements[name] = np.mean(choices == answers["top"])
        cells.append(f"{np.exp(-chances.mean()):.2f} ({agreements[name]:.1%})")
        print(name, cells[-1], file=sys.stderr)
    row(model, *cells)
    return agreements["bf16"] >= 0.98


def speed(model: str, answers: dict[str, Any]) -> bool:
    """The narrow formats make one token, from the prompt's first word."""
    holds = True
    for weights in ("bf16", "int8", "int4") if model == MODELS[0] else ["bf16"]:
        config = tpugen.Config.preset("llm", weight_bandwidth=SLOW * (weights == "int4"))
        is_whole, prompt = weights == "bf16", answers["prompt"]
        given = (prompt, len(answers["tokens"])) if is_whole else (prompt.split()[0], 1)
        made = tpugen.generate(model, given[0], config, tokens=given[1], weights=weights)
        holds &= timed(model, weights, made)
        if is_whole:
            holds &= made.tokens == answers["tokens"] and (made.prefill_utilization or 0) >= 0.85
    return holds


def timed(model: str, weights: str, made: tpugen.Generation) -> bool:
    errors, ratios, cycles = [], [], made.cycles_per_token or []
    for context, count in enumerate(cycles, len(made.prompt_tokens)):
        modelled = tpugen.estimate(model, made.config, context=context, weights=weights)
        assert modelled.language
        errors.append(modelled.cycles / count - 1)
        ratios.append(count / modelled.language.memory_cycles)
    prefill = f"{made.prefill_cycles:,}, {made.prefill_utilization or 0:.1%}"
    row(
        model,
        weights,
        f"{max(cycles):,}",
        f"{max(ratios):.3f}",
        f"{max(errors, key=abs):+.2%}",
        prefill,
    )
    return max(ratios) <= 1.1 and max(map(abs, errors)) <= 0.01


def projections() -> None:
    for pod, weights in itertools.product((None, "4x4"), ("bf16", "int8")):
        config = tpugen.Config.preset("llm", **SERVER, **(LINKS if pod else {}))
        made = tpugen.estimate(LARGE, config, pod=pod, context=1024, weights=weights)
        figures = made.language
        assert figures
        speeds = f"{figures.first_token_ms:,.0f}", f"{figures.tokens_per_second:,.1f}"
        ratio = f"{made.cycles / figures.memory_cycles:.2f}"
        row(pod or "1", weights, *speeds, ratio, figures.ridge_batch or "none")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    tables = {"quality": quality, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="one that has transformers")
    parser.add_argument("prompt")
    parser.add_argument("--table", choices=[*tables, "projections"], action="append")
    arguments = parser.parse_args()
    wanted = arguments.table or [*tables, "projections"]
    measures = [tables[name] for name in wanted if name in tables]
    answers = {m: answers_of(arguments.python, m, arguments.prompt) for m in MODELS if measures}
    verdicts = [measure(model, answers[model]) for measure in measures for model in MODELS]
    if "projections" in wanted:
        projections()
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
