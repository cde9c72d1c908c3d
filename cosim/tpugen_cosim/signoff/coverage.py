"""Measures each block's line and toggle coverage, and the cores' functional coverage."""

import argparse
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tpugen.spec.files import make_folder
from tpugen_cosim.signoff.cover_points import cover_points
from tpugen_cosim.signoff.designs import DESIGNS, Design
from tpugen_cosim.sources import Variant, stored_verilog
from tpugen_hdl.verilog import TOP

FOLDER = Path("build/coverage")
LEAST_LINES = 0.95
_FLAGS = ("--coverage-line", "--coverage-toggle", "--coverage-user", "--assert", "-Wno-lint")
_LOCAL_NAMES = re.compile(f"\x01f\x02[^\x01]*|(?<=\x01h\x02)(TOP)?\\.?({TOP})?\\.?")
_KINDS = {"v_line": "lines", "v_branch": "lines", "v_toggle": "toggles"}


def points_of(design: Design) -> dict[str, dict[str, str]]:
    return {} if design.is_board else cover_points(design.config)


def instrumented(design: Design) -> Path:
    """Returns the path of the design's Verilog with the cover points added.

    Its registers keep their first values, so that no point is hit by chance before the reset.
    """
    points = (point for group in points_of(design).values() for point in group.items())
    covers = "".join(f"  {n}: cover property (@(posedge clk) {when});\n" for n, when in points)
    return stored_verilog(design.verilog().replace("endmodule", f"{covers}endmodule", 1))


def measure(name: str) -> Counter[str]:
    """Runs a design's tests, and returns how often each point was hit, by Verilator's key."""
    verilog, hits = instrumented(DESIGNS[name]), Counter[str]()
    (FOLDER / f"{name}.v").write_bytes(verilog.read_bytes())
    data = (FOLDER / f"{name}.dat").absolute()
    for case in DESIGNS[name].long_runs():
        case.run(Variant(verilog, _FLAGS, (f"+verilator+coverage+file+{data}",)))
        hits.update(read_counts(data))
    return hits


def read_counts(data: Path) -> Counter[str]:
    """Returns the count of each point in a file of coverage data.

    The two simulators name the source file and the top level differently, so the keys leave those
    out.
    """
    entries = re.findall(r"^C '(.*)' (\d+)$", data.read_text(), re.MULTILINE)
    return Counter({_LOCAL_NAMES.sub("", key): int(count) for key, count in entries})


def report(name: str, hits: Counter[str]) -> bool:
    """Prints a design's coverage, writes what was missed, and returns whether it is enough."""
    design = DESIGNS[name]
    groups = {point: group for group, points in points_of(design).items() for point in points}
    points, reached, missed = Counter[tuple[str, str]](), Counter[tuple[str, str]](), []
    for key, count in hits.items():
        fields = dict(field.split("\x02", 1) for field in key.split("\x01")[1:])
        kind = _KINDS.get(fields["page"].partition("/")[0])
        block = design.block_of(f"{fields['h']}.{fields['o']}")
        # On a board, the rest is mostly LiteX's own.
        wholes = ["All"] * (not design.is_board) + ([block] if block else [])
        for row in [(part, kind) for part in wholes] if kind else [("All", groups[fields["o"]])]:
            points[row] += 1
            reached[row] += count > 0
        if wholes and not count:
            missed.append(f"{kind or 'point'} {name}.v:{fields['l']} {fields['h']} {fields['o']}\n")
    (FOLDER / f"{name}.txt").write_text("".join(sorted(missed)))
    shares = {row: reached[row] / total for row, total in sorted(points.items())}
    for (part, kind), share in shares.items():
        print(f"{name:9}{part:26}{kind:24}{share:6.1%} of {points[part, kind]:,}", flush=True)
    return shares.get(("All", "lines"), 1) >= LEAST_LINES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    names = parser.parse_args().designs
    make_folder(FOLDER)
    with ProcessPoolExecutor() as pool:
        verdicts = list(map(report, names, pool.map(measure, names)))
    print(f"What was missed is in {FOLDER}")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
