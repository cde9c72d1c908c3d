"""A sweep as one HTML page that needs no other file, and no script."""

from collections.abc import Sequence

import jinja2

from tpugen.analysis.plots import Charts, Measure, pareto_front
from tpugen.analysis.points import Point, Row

# An ECP5-85F has this many LUTs for each DSP, and for each block RAM.
_DSP_LUTS, _BRAM_LUTS = 536, 402


def report_html(points: Sequence[Point], varied: Sequence[str]) -> str:
    rows = [point.row for point in points if point.row["cycles"]]
    varied = [*["pod"] * any(point.row["pod"] for point in points), *varied]
    charts: dict[str, str] = {}
    sized, area, area_label = _area(rows)
    if rows:
        draw = Charts(rows, varied)
        charts = {
            "Cycles against size": draw.against_size("cycles", "Cycles"),
            "Utilisation against size": draw.against_size(
                "utilization", "Useful MACs, of the peak"
            ),
            **{f"Cycles against {name}": draw.against_parameter(name) for name in varied},
            "Roofline": draw.roofline(),
            "Pareto front of latency against area": draw.pareto(sized, area, area_label),
        }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tpugen.analysis", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(
        points=points,
        rows=rows,
        varied=[name for name in varied if name not in ("rows", "cols")],
        charts=charts,
        front=pareto_front(sized, area),
        dsp_luts=_DSP_LUTS,
        bram_luts=_BRAM_LUTS,
    )


def _area(rows: list[Row]) -> tuple[list[Row], Measure, str]:
    """The rows whose area is known by the best measure that any has, that measure and its name."""
    for prefix, label in (("", "core, from Yosys"), ("board_", "board, routed")):
        if sized := [row for row in rows if row[f"{prefix}luts"] is not None]:

            def area(row: Row, prefix: str = prefix) -> float:
                luts, ffs, dsps, brams = (row[prefix + c] for c in ("luts", "ffs", "dsps", "brams"))
                return max(luts, ffs) + _DSP_LUTS * dsps + _BRAM_LUTS * brams

            return sized, area, f"Area of the {label}, in LUTs"
    return rows, lambda row: row["rows"] * row["cols"], "PEs (--area gives Yosys's cell counts)"
