"""Cycles of the four MLPerf Tiny models on the RTL, beside their peers, for the docs."""

import os
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pooch

import tpugen
from tpugen_cosim.cache import cache_root

PAGE = Path(__file__).parents[1] / "docs/performance.md"
SOURCE = (
    "https://raw.githubusercontent.com/mlcommons/tiny/"
    "1afd2c9820f795965a6134facd0b4dfae41ef23f/benchmark/training/"
)


@dataclass(frozen=True)
class Model:
    path: str  # under SOURCE
    sha256: str


MODELS = {
    "kws": Model(
        "keyword_spotting/trained_models/kws_ref_model.tflite",
        "aeea436800704fce17b17292e4412630ad856e9d777c044c64ef748a880bd0ae",
    ),
    "vww": Model(
        "visual_wake_words/trained_models/vww_96_int8.tflite",
        "597a384c8c2c8a1276f04702f25013b7838f2f814f1ca7c174d295b73e3d6b7b",
    ),
    "resnet8": Model(
        "image_classification/trained_models/pretrainedResnet_quant.tflite",
        "3c002613d1b2475eb51dd78dfb85a546c8ae658dee71cf6ade43b022fe205415",
    ),
    "anomaly": Model(
        "anomaly_detection/trained_models/ad01_int8.tflite",
        "87cf24194ef93d1d9b11a591d805526b98008e351655d29883c825c9c106ba24",
    ),
}

# By the side of our array with as many MACs. The page gives their sources, and how they differ.
PEERS = {
    8: {
        "Andes AnDLA I370, 64 MACs (published)": (84_083, 245_386, 231_927, 50_623),
        "Arm Ethos-U55, 64 MACs (modelled by Arm's Vela)": (137_709, 355_816, 356_303, 41_090),
    },
    16: {
        "Arm Ethos-U55, 256 MACs (modelled by Arm's Vela)": (56_222, 146_940, 107_151, 40_929),
    },
}


def model_file(name: str) -> Path:
    """From the folder that TPUGEN_MODELS names, or else downloaded once into the cache."""
    if folder := os.environ.get("TPUGEN_MODELS"):
        return Path(folder) / name / "model.tflite"
    model, folder = MODELS[name], str(cache_root() / "models" / name)
    try:
        return Path(pooch.retrieve(SOURCE + model.path, model.sha256, "model.tflite", folder))
    except (OSError, ValueError) as error:
        raise tpugen.ToolError(
            f"cannot download {name}: {error}\n"
            f"Set TPUGEN_MODELS to a folder that holds {name}/model.tflite."
        ) from None


def random_input(program: tpugen.Program) -> np.ndarray:
    """Cycles do not depend on the data."""
    shape = program.graph.tensors[program.graph.inputs[0]].shape
    return np.random.default_rng(0).integers(-128, 128, shape, np.int8)


def limit(program: tpugen.Program) -> int:
    """Cycles if each layer kept every MAC busy, or else the weight port full."""
    graph, config = program.graph, program.config
    cycles = (
        max(graph.macs_of(node) / config.rows, graph.operands(node)[1].size) / config.cols
        for node in graph.nodes
        if graph.macs_of(node)
    )
    return round(sum(cycles))


def our_rows(size: int) -> tuple[dict[str, list[str]], float]:
    """Those of one array, and its simulator's cycles a second."""
    config = tpugen.Config(rows=size, cols=size)
    programs = [tpugen.compile(model_file(name), config) for name in MODELS]
    with tpugen.open("rtl", config) as tpu:
        start = time.perf_counter()
        results = [tpu.run(program, random_input(program)) for program in programs]
        seconds = time.perf_counter() - start
    cycles = [result.counters.cycles for result in results]
    rows = {
        f"**tpugen {size}×{size}, {size**2} MACs (RTL)**": [f"**{count:,}**" for count in cycles],
        "Its MXU utilisation (RTL)": [f"{result.utilization:.1%}" for result in results],
        "Its limit (modelled)": [f"{limit(program):,}" for program in programs],
    }
    return rows, sum(cycles) / seconds


def measure() -> tuple[str, float]:
    """The table, and the default core's simulated cycles a second."""
    rows = [("Cycles an inference", list(MODELS)), ("---", ["---:"] * len(MODELS))]
    speeds = {}
    for size, peers in PEERS.items():
        ours, speeds[size] = our_rows(size)
        rows += ours.items()
        rows += [(name, [f"{count:,}" for count in counts]) for name, counts in peers.items()]
    return "\n".join(f"| {name} | {' | '.join(cells)} |" for name, cells in rows), speeds[8]


def write_into_docs(table: str) -> None:
    page = PAGE.read_text("utf-8")
    PAGE.write_text(re.sub(r"\| Cycles an inference .*(\n\|.*)*", table, page), "utf-8")


def main() -> None:
    try:
        table, speed = measure()
    except tpugen.TpugenError as error:
        sys.exit(f"error: {error}")
    write_into_docs(table)
    print(table)
    print("\nThe peers count host time or softmax, and ours do not: see docs/performance.md.")
    print(f"The simulator ran {speed:,.0f} cycles a second.")


if __name__ == "__main__":
    main()
