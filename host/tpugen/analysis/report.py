"""Presents a sweep as one HTML page, which needs no other file and no script."""

from collections.abc import Sequence
from importlib import metadata

from tpugen.analysis import findings
from tpugen.analysis.findings import Measure
from tpugen.analysis.pages import rendered
from tpugen.analysis.plots import Charts, array_of
from tpugen.analysis.points import CELLS, Point, Row
from tpugen.jobs.job import code_digest

# An ECP5-85F has this many LUTs for each DSP, and for each block RAM.
_DSP_LUTS, _BRAM_LUTS = 536, 402
_FPGA_SOURCES = {"": "from Yosys", "board_": "with its board, routed", "model_": "modelled"}


def report_html(
    points: Sequence[Point], varied: Sequence[str], command: str, board: str | None
) -> str:
    points = [
        Point(point.row | {"number": number}, layers=point.layers)
        for number, point in enumerate(points, 1)
    ]
    rows = [point.row for point in points if point.row["cycles"]]
    varied = [*["pod"] * any(point.row["pod"] for point in points), *varied]
    varied = [name for name in varied if name not in ("rows", "cols")]
    varying = list(dict.fromkeys([*varied, *findings.varying(rows)]))

    def place(row: Row) -> str:
        return ", ".join([array_of(row), *(f"{name}={row[name]}" for name in varied)])

    time = "latency_us" if "clock_mhz" in varying else "cycles"
    prefix = next((p for p in _FPGA_SOURCES if any(row[f"{p}luts"] for row in rows)), "model_")
    costs = _costs(rows, prefix)
    fronts, charts = {}, {}
    if rows:
        titles = {row["number"]: f"{row['model']} on {place(row)}" for row in rows}
        draw, timed = Charts(rows, varied, titles), "Cycles" if time == "cycles" else "Latency"
        fronts = {
            f"{timed} against {name}": draw.front(*cost, time) for name, cost in costs.items()
        }
        charts = {
            "Cycles against size": draw.against_size("cycles", "Cycles"),
            "Utilisation against size": draw.against_size(
                "utilization", "Useful MACs, of the peak"
            ),
            **{f"Cycles against {name}": draw.against_parameter(name) for name in varied},
            "Roofline": draw.roofline(),
        }
    return rendered(
        "report.html.jinja",
        version=f"{metadata.version('tpugen')} ({code_digest()[:12]})",
        command=command,
        points=points,
        rows=rows,
        workloads=list(findings.by_workload(rows)),
        varying={name: findings.with_unit(name) for name in varying},
        place=place,
        array_of=array_of,
        fronts=fronts,
        charts=charts,
        on_front={
            name: {row["number"] for row in findings.pareto_front(own, cost, time)}
            for name, (own, cost, _) in costs.items()
        },
        board=board,
        fastest=findings.fastest_that_fit(rows),
        changes=sorted(findings.changes_of_plan(points), key=lambda c: -abs(c.gain("energy_uj"))),
        cells=[prefix + name for name in CELLS],
        cells_from=_FPGA_SOURCES[prefix],
        dsp_luts=_DSP_LUTS,
        bram_luts=_BRAM_LUTS,
    )


def _costs(rows: list[Row], prefix: str) -> dict[str, tuple[list[Row], Measure, str]]:
    """Returns, for each front, the rows whose cost is known, that cost, and its name and unit."""

    def fpga_area(row: Row) -> float:
        luts, ffs, dsps, brams = (row[prefix + name] for name in CELLS)
        return max(luts, ffs) + _DSP_LUTS * dsps + _BRAM_LUTS * brams

    mapped = [row for row in rows if row[f"{prefix}luts"] is not None]
    return {
        "area": (rows, lambda row: row["area_mm2"], "Area at 45 nm, mm² (modelled)"),
        "energy": (rows, lambda row: row["energy_uj"], "Energy, µJ (modelled)"),
        "FPGA area": (mapped, fpga_area, f"Area on an ECP5, in LUTs ({_FPGA_SOURCES[prefix]})"),
    }
