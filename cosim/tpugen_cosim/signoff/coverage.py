"""Measures the default core's line, toggle and functional coverage in the whole-core benches."""

import functools
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tpugen.spec.config import Config
from tpugen.spec.files import make_folder
from tpugen_cosim.bench_runner import run_bench
from tpugen_cosim.benches import WHOLE_CORE
from tpugen_cosim.signoff.cover_points import cover_points
from tpugen_cosim.sources import Variant, core_verilog, stored_verilog
from tpugen_hdl.verilog import TOP

FOLDER = Path("build/coverage")
LEAST_LINES = 0.95
_FLAGS = ("--coverage-line", "--coverage-toggle", "--coverage-user", "--assert", "-Wno-lint")
_LOCAL_NAMES = re.compile(f"\x01f\x02[^\x01]*|(?<=\x01h\x02)(TOP)?\\.?({TOP})?\\.?")
_KINDS = {"v_line": "lines", "v_branch": "lines", "v_toggle": "toggles"}


def instrumented(config: Config) -> Path:
    """Returns the path of the core's Verilog with the cover points added.

    Its registers keep their first values, so that no point is hit by chance before the reset.
    """
    points = (point for group in cover_points(config).values() for point in group.items())
    covers = "".join(f"  {n}: cover property (@(posedge clk) {when});\n" for n, when in points)
    text = core_verilog(config).read_text()
    return stored_verilog(text.replace("endmodule", f"{covers}endmodule", 1))


def measure(verilog: Path, bench: str) -> Counter[str]:
    """Runs a bench, and returns how often each point was hit, by Verilator's key for the point."""
    data = (FOLDER / f"{bench}.dat").absolute()
    variant = Variant(verilog, _FLAGS, (f"+verilator+coverage+file+{data}",))
    run_bench(bench, Config(), seed=1, variant=variant)
    return read_counts(data)


def read_counts(data: Path) -> Counter[str]:
    """Returns the count of each point in a file of coverage data.

    The two simulators name the source file and the top level differently, so the keys leave those
    out.
    """
    entries = re.findall(r"^C '(.*)' (\d+)$", data.read_text(), re.MULTILINE)
    return Counter({_LOCAL_NAMES.sub("", key): int(count) for key, count in entries})


def main() -> None:
    verilog, hits = instrumented(Config()), Counter[str]()
    (make_folder(FOLDER) / "core.v").write_bytes(verilog.read_bytes())
    with ProcessPoolExecutor() as pool:
        for counts in pool.map(functools.partial(measure, verilog), WHOLE_CORE):
            hits.update(counts)
    groups = {name: group for group, points in cover_points(Config()).items() for name in points}
    points, missed = Counter[str](), []
    for key, count in hits.items():
        fields = dict(field.split("\x02", 1) for field in key.split("\x01")[1:])
        kind = _KINDS.get(fields["page"].partition("/")[0]) or groups[fields["o"]]
        points[kind] += 1
        if not count:
            missed.append((kind, f"core.v:{fields['l']}", fields["h"], fields["o"]))
    (FOLDER / "missed.txt").write_text("".join(" ".join(row) + "\n" for row in sorted(missed)))
    misses = Counter(kind for kind, *_ in missed)
    for kind, total in sorted(points.items()):
        print(f"{kind:14}{total - misses[kind]:8,} of {total:8,}  {1 - misses[kind] / total:6.1%}")
    print(f"What was missed is in {FOLDER / 'missed.txt'}")
    sys.exit(1 - misses["lines"] / points["lines"] < LEAST_LINES)


if __name__ == "__main__":
    main()
