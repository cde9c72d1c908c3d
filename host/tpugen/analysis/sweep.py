"""Runs workloads over many configurations, and writes a table and a report."""

import csv
import dataclasses
import inspect
import os
import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tpugen.analysis.findings import number_plans
from tpugen.analysis.points import COLUMNS, Measures, Point, Row, grid
from tpugen.analysis.workloads import (
    Source,
    Workload,
    read_workload,
    require_language,
    usual_settings,
)
from tpugen.compiler.graph.ir import Shapes
from tpugen.jobs.store import outcomes_of
from tpugen.physical.energy import read_table
from tpugen.program import Calibration, input_files
from tpugen.spec.config import Config, optimized
from tpugen.spec.files import (
    PathLike,
    make_folder,
    read_bytes,
    replacing,
    require_outputs,
    require_own,
)
from tpugen.spec.signals import stoppable

RESULTS, REPORT = "results.csv", "report.html"
# How each opens.
_MARKS = {
    RESULTS: rb"model,rows,cols,cycles,cycles_from,model_cycles,[\w,]*,format_version\r\n",
    REPORT: rb"<!doctype html>\n(<.*>\n)*?<title>tpugen sweep</title>\n",
}


@stoppable()
def sweep(
    workloads: Iterable[Source],
    folder: PathLike,
    *,
    arrays: Iterable[str] = (),
    pods: Iterable[str] = (),
    vary: Mapping[str, Sequence[int]] | None = None,
    settings: Mapping[str, Any] | None = None,
    batch: int = 1,
    context: int | None = None,
    weights: str | None = None,
    calibration: Calibration = None,
    shapes: Shapes | None = None,
    rtl: bool = False,
    area: bool | PathLike = False,
    board: str | None = None,
    memory: str | None = None,
    optimize: str | None = None,
    energy: PathLike | None = None,
    scheduler: str | None = None,
    command: str | None = None,
) -> list[Row]:
    """Runs workloads over many configurations, and writes results.csv and report.html in `folder`.

    There is a point for each workload on each of the `pods` and `arrays`, with each combination of
    the values in `vary`. The rows of results.csv are returned, as dictionaries. Any point that
    `folder` already holds is not measured again.

    `settings` has the other parameters, and optionally a `preset`. `memory` names a board whose RAM
    and clock are to be modelled. `area` may name a Liberty file. The report quotes `command`, or
    else this call. The other arguments are named after the flags of `tpugen sweep`.
    """
    workloads, arrays, pods = list(workloads), list(arrays), list(pods)
    command = command or _call(locals())
    from tpugen.analysis.report import report_html

    inputs = input_files(*workloads, calibration, energy, area)
    _require_own_files(folder, inputs)
    require_language(workloads, context, weights)
    table = read_table(energy)
    read = []
    for pod in dict.fromkeys(pods) or [None]:
        read += _named(
            {
                str(w): read_workload(w, batch, calibration, shapes, pod, context, weights)
                for w in workloads
            }
        )
    base = usual_settings(workloads, on_pod=bool(pods))
    wanted = _measures(rtl, area, board)
    base |= _preset_of(board) | dict(settings or {})
    if optimize is not None:
        base["save_energy"] = optimized(Config(), optimize).save_energy
    configurations = grid(base, arrays, vary or {}, len(read))
    if (board, memory) != (None, None):
        from tpugen_synth.boards import on_board

        configurations = [on_board(each, board, memory) for each in configurations]
    points = [Point.of(w, each, wanted) for w in read for each in configurations]
    store = make_folder(Path(folder, "points"))
    jobs = dict.fromkeys(job for point in points for job in point.jobs.values())
    outcomes = outcomes_of(list(jobs), store, scheduler, "Sweeping")
    for point in points:
        point.fill(outcomes, table)
    number_plans(points)
    if chip := board or memory:
        _mark_fitting(points, chip)
    _require_own_files(folder, inputs)  # hours may have passed
    with replacing(Path(folder, RESULTS)) as results, replacing(Path(folder, REPORT)) as report:
        _write_csv(results, [point.row for point in points])
        report.write_text(
            report_html(points, list(vary or {}), command, board or memory), "utf-8", "replace"
        )
    return [point.row for point in points]


def _require_own_files(folder: PathLike, inputs: list[Path]) -> None:
    require_outputs((Path(folder, name) for name in _MARKS), inputs)
    for name, mark in _MARKS.items():
        require_own(Path(folder, name), "a sweep", re.compile(mark).match)


def _named(read: Mapping[str, Workload]) -> list[Workload]:
    """Returns the workloads, and names any that would share a name by their whole paths."""
    uses = Counter(workload.name for workload in read.values())
    return [dataclasses.replace(w, name=p) if uses[w.name] > 1 else w for p, w in read.items()]


def _call(arguments: Mapping[str, Any]) -> str:
    """Returns the text of a call of `sweep`, with the arguments that are not at their defaults.

    An array, or a dictionary of arrays, is cut short.
    """
    defaults, shown = inspect.signature(sweep).parameters, reprlib.Repr()
    shown.maxlist = shown.maxdict = shown.maxtuple = shown.maxstring = shown.maxother = 200
    given = {name: shown.repr(value) for name, value in arguments.items() if name in defaults}
    texts = (
        f"{n}={text}" for n, text in given.items() if text not in ("[]", repr(defaults[n].default))
    )
    return f"tpugen.sweep({', '.join(texts)})"


def _measures(rtl: bool, area: bool | PathLike, board: str | None) -> Measures:
    """Returns what to measure. It fails at once if a tool is missing or a library is unusable."""
    liberty = read_bytes(area) if isinstance(area, str | os.PathLike) else None
    if area or board is not None:
        from tpugen_synth import mapping, tools

        tools.find("yosys")
        if liberty is not None:
            mapping.cell_areas(liberty, str(area))
    return Measures(rtl, bool(area), liberty, board)


def _preset_of(board: str | None) -> dict[str, Any]:
    if board is None:
        return {}
    from tpugen_synth.boards import find_board

    return {"preset": find_board(board).preset}


def _mark_fitting(points: list[Point], board: str) -> None:
    """Sets each point's `fits_board` column.

    A point that was built for the board must have met its clock. The rest go by the area model.
    """
    from tpugen_synth import fit
    from tpugen_synth.boards import find_board
    from tpugen_synth.families import family_of

    family = family_of(find_board(board))
    for row, config in ((point.row, point.config) for point in points if point.config):
        is_built = row["board_luts"] is not None and row["meets_clock"] is not False
        row["fits_board"] = is_built if row["board"] else fit.fits(family, config)


def _write_csv(path: Path, rows: list[Row]) -> None:
    def cell(value: object) -> object:
        """Formats a cell. Text that a spreadsheet would run as a formula gets an apostrophe."""
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return f"'{value}"
        return f"{value:.6g}" if isinstance(value, float) else value

    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        writer.writerows([cell(row[name]) for name in COLUMNS] for row in rows)
