"""Cycles of six networks, beside those of commercial NPUs of the same size, for the docs."""

import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tpugen
from benchmarks.models import LARGE_MODELS, MODELS, model_file, random_input
from benchmarks.resnet50 import resnet50
from benchmarks.vela import Ethos
from tpugen.timing import simulate

PAGE = Path(__file__).parents[1] / "docs/performance.md"
_MODELLED = "ResNet-50, modelled"
ANDLA = "Andes AnDLA I370, 64 MACs (published)", ["84,083", "245,386", "231,927", "50,623", "", ""]
Row = tuple[str, list[str]]

# Each NPU has as many MACs as our array beside it, and its ports are as wide as our weight port.
MATCHES = (
    (8, Ethos("U55", 64, 8)),
    (16, Ethos("U85", 256, 16)),
    (16, Ethos("U55", 256, 8)),
    (32, Ethos("U85", 1024, 32)),
)


def limit(program: tpugen.Program) -> int:
    """Cycles if each layer kept every MAC busy, or else the weight port full."""
    graph, config = program.graph, program.config
    cycles = (
        max(graph.macs_of(node) / config.rows, graph.operands(node)[1].size) / config.cols
        for node in graph.nodes
        if graph.macs_of(node)
    )
    return round(sum(cycles))


def our_rows(size: int, port_bytes: int, files: dict[str, Path]) -> list[Row]:
    is_narrow = port_bytes < size
    bandwidth = port_bytes * tpugen.Config().clock_mhz * is_narrow
    config, columns = tpugen.Config(rows=size, cols=size, weight_bandwidth=bandwidth), []
    with tpugen.open("rtl", config) as tpu:
        for name, file in files.items():
            program = tpugen.compile(file, config)
            if name == _MODELLED:
                cycles = sum(simulate(b.code, config).counters.cycles for b in program.binaries)
            else:
                cycles = tpu.run(program, random_input(program)).counters.cycles
            columns.append((cycles, program.macs / size**2 / cycles, limit(program)))
    counts, shares, limits = zip(*columns, strict=True)
    title = f"tpugen {size}×{size}, {size**2:,} MACs, {port_bytes} bytes a cycle (RTL)"
    rows = [
        (f"**{title}**", [f"**{count:,}**" for count in counts]),
        ("Its MXU utilisation", [f"{share:.1%}" for share in shares]),
        ("Its limit (modelled)", [f"{count:,}" for count in limits]),
    ]
    return rows[:1] if is_narrow else rows


def line(row: Row) -> str:
    return f"| {row[0]} | {' | '.join(row[1])} |"


def _rows(files: dict[str, Path]) -> Iterator[Row]:
    yield from [("Cycles an inference", list(files)), ("---", ["---:"] * len(files))]
    for size, peer in MATCHES:
        yield from our_rows(size, peer.port_bytes, files)
        yield str(peer), [f"{peer.cycles(file):,}" for file in files.values()]
        yield from [ANDLA] if size == 8 else []


def main() -> None:
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        (written := Path(folder) / "resnet50.tflite").write_bytes(resnet50())
        try:
            files = {name: model_file(name) for name in MODELS | LARGE_MODELS}
            for row in _rows(files | {_MODELLED: written}):
                lines.append(line(row))
                print(lines[-1], flush=True)
        except tpugen.TpugenError as error:
            sys.exit(f"error: {error}")
    page = PAGE.read_text("utf-8")
    PAGE.write_text(re.sub(r"\| Cycles an inference .*(\n\|.*)*", "\n".join(lines), page), "utf-8")
    print("\nThe peers count host time or softmax, and ours do not: see docs/performance.md.")


if __name__ == "__main__":
    main()
