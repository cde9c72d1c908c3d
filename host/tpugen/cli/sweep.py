"""Run workloads over array sizes and other parameters, and write a table and a report."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import tpugen
from tpugen.analysis.findings import fastest_that_fit
from tpugen.analysis.points import Row
from tpugen.analysis.sweep import REPORT, RESULTS
from tpugen.cli import flags
from tpugen.cli.report import Report, shortened, table
from tpugen.spec.errors import InputError

_FIGURES = {
    "Cycles": ("cycles", ","),
    "Utilisation": ("utilization", ".1%"),
    "µJ": ("energy_uj", ",.1f"),
    "mm²": ("area_mm2", ",.2f"),
    "Plan": ("plan", ""),
}
_TOKEN_FIGURES = {
    "First token, ms": ("first_token_ms", ",.1f"),
    "Tokens/s": ("tokens_per_second", ",.2f"),
    "Ridge batch": ("ridge_batch", ","),
}


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_workloads(parser)
    flags.add_hardware(parser, board_help="also route each point on it, starting from its core")
    parser.add_argument("--arrays", metavar="4x4,8x8", action="append", default=[])
    parser.add_argument("--pods", "--pod", metavar="2x2,4x4", action="append", default=[])
    parser.add_argument(
        "--vary", metavar="KEY=A,B", action="append", default=[], help="may be repeated"
    )
    parser.add_argument("--rtl", action="store_true", help="measure the cycles on the RTL")
    parser.add_argument(
        "--area",
        metavar="CELLS.lib",
        nargs="?",
        const=True,
        default=False,
        help="add Yosys's cell counts, and with a Liberty file its cell area and delay",
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")
    parser.add_argument(
        "-o",
        "--output",
        dest="folder",
        metavar="DIR",
        required=True,
        help="give it again to resume",
    )


def execute(arguments: argparse.Namespace) -> Report:
    if isinstance(arguments.area, str) and not Path(arguments.area).suffix.lower().startswith(
        ".lib"
    ):
        arguments.workloads, arguments.area = [arguments.area, *arguments.workloads], True
    if not (sources := flags.workloads(arguments)):
        raise InputError("give at least one workload: a file, --gemm or --collective")
    vary: dict[str, list[int]] = {}
    for text in arguments.vary:
        key, _, values = text.partition("=")
        try:
            vary.setdefault(key.strip(), []).extend(int(v, 0) for v in values.split(","))
        except ValueError:
            raise InputError(f"--vary takes KEY=A,B with whole numbers, not {text!r}") from None
    rows = tpugen.sweep(
        sources,
        arguments.folder,
        arrays=[array for text in arguments.arrays for array in text.split(",")],
        pods=[pod for text in arguments.pods for pod in text.split(",")],
        vary=vary,
        settings=flags.settings(arguments),
        batch=arguments.batch,
        context=arguments.context,
        weights=arguments.weights,
        rtl=arguments.rtl,
        area=arguments.area,
        board=arguments.board,
        memory=arguments.memory,
        energy=arguments.energy,
        **flags.model_options(arguments),
        scheduler=arguments.scheduler,
        command=arguments.command,
    )
    files = {"results": Path(arguments.folder, RESULTS), "report": Path(arguments.folder, REPORT)}
    failed = sum(row["error"] is not None for row in rows)
    varied = [*["pod"] * bool(arguments.pods), *vary]
    text = "\n".join(
        [
            _table(rows, varied),
            "",
            *_remarks(rows, varied, arguments.board or arguments.memory),
            f"{len(rows) - failed} of {len(rows)} points succeeded.",
            "Wrote {results} and {report}".format(**files),
        ]
    )
    data = {name: str(path) for name, path in files.items()} | {"failed": failed, "rows": rows}
    return Report(text, data, failed=failed == len(rows))


def _remarks(rows: list[Row], varied: list[str], board: str | None) -> Iterator[str]:
    yield from {f"{shortened(row['model'])}: {row['notes']}": 0 for row in rows if row["notes"]}
    if any((row["plan"] or 0) > 1 for row in rows):
        yield "On one core, the compiler chose several plans. The report shows what they change."
    fastest = fastest_that_fit(rows)
    for row in fastest:
        place = ", ".join([f"{row['rows']}x{row['cols']}", *(f"{n}={row[n]}" for n in varied)])
        yield f"The fastest point of {shortened(row['model'])} that fits {board} is {place}."
    if board and not fastest:
        yield f"No point fits {board}."


def _table(rows: list[Row], varied: list[str]) -> str:
    shown = _FIGURES | (_TOKEN_FIGURES if any(row["context"] for row in rows) else {})
    lines = [["Workload", "Limited by", "From", "Array", *varied, *shown]]
    for row in rows:
        figures = [
            "" if row[key] is None or not row["cycles"] else format(row[key], form)
            for key, form in shown.values()
        ]
        texts = [shortened(row["model"]), row["limiter"] or "", row["cycles_from"] or ""]
        array = f"{row['rows'] or ''}x{row['cols'] or ''}"
        lines.append([*texts, array, *(str(row[name]) for name in varied), *figures])
    head, *body = table(lines, text_columns=3).split("\n")
    errors = (f"\n  FAILED: {row['error']}" if row["error"] else "" for row in rows)
    return "\n".join([head, *(line + error for line, error in zip(body, errors, strict=True))])
