"""Sweeps the four MLPerf Tiny models over seven sizes, and draws the README's plot."""

import tempfile
import time
from pathlib import Path

import tpugen
from benchmarks.models import MODELS, model_file
from tpugen.analysis.plots import Charts

PLOT = Path(__file__).parents[1] / "docs/sweep.svg"
ARRAYS = [f"{1 << n}x{1 << n}" for n in range(1, 8)]


def main() -> None:
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        rows = tpugen.sweep(map(model_file, MODELS), folder, arrays=ARRAYS)
    print(f"The sweep of {len(rows)} points took {time.perf_counter() - start:.0f} s.")
    svg = Charts(rows, []).against_size("cycles", "Cycles an inference (modelled)")
    PLOT.write_text(svg, "utf-8")


if __name__ == "__main__":
    main()
