"""Draws a sweep's charts. Each workload has a colour, and each variant of the settings a marker."""

import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence

import matplotlib
from markupsafe import escape
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tpugen.analysis.findings import Measure, by_workload, groups, pareto_front, with_unit
from tpugen.analysis.points import Row
from tpugen.spec.config import PARAMETERS, Config

_MARKERS = "os^Dv<>P"  # with more variants than these, only the fastest gets a line
_MOST_IN_LEGEND = 16
_MOST_TICKS = 12
_LABEL_SPACING = 0.06  # between two names on a front, as a share of the chart's width and height


def array_of(row: Row) -> str:
    return f"{row['rows'] or ''}×{row['cols'] or ''}"


def _pes(row: Row) -> int:
    return row["rows"] * row["cols"]


class Charts:
    """Draws charts of a sweep's `rows`. Each public method returns one chart, as SVG.

    If a row has a `number`, its dot links to that point, and shows the point's entry in `titles`.
    """

    def __init__(
        self, rows: Sequence[Row], varied: Sequence[str], titles: Mapping[int, str] | None = None
    ) -> None:
        self._rows, self._varied = rows, [name for name in varied if name not in ("rows", "cols")]
        models = dict.fromkeys(row["model"] for row in rows)
        self._colours = {model: f"C{number}" for number, model in enumerate(models)}
        self._titles = titles or {}

    def against_size(self, column: str, label: str) -> str:
        axes = _axes("Array", label)
        markers = self._curves(axes, _pes, column, self._variant)
        sizes = sorted(groups(self._rows, _pes).items())
        sizes = sizes[:: -(-len(sizes) // _MOST_TICKS)]
        names = ["\n".join(list(groups(own, array_of))[:2]) for _, own in sizes]
        axes.set_xscale("log")
        axes.set_xticks([pes for pes, _ in sizes], names, rotation=45 if len(sizes) > 8 else 0)
        axes.set_xticks([], minor=True)
        if column == "utilization":
            axes.set_ylim(0, 1.03)
            axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        else:
            _logarithmic(axes, "y")
        return self._svg(axes, markers)

    def against_parameter(self, name: str) -> str:
        axes, values = _axes(with_unit(name), "Cycles"), list(groups(self._rows, lambda r: r[name]))
        values = values if name == "pod" else sorted(values)
        markers = self._curves(
            axes,
            lambda row: values.index(row[name]),
            "cycles",
            lambda row: f"{array_of(row)} {self._variant(row, without=name)}".strip(),
        )
        places = range(0, len(values), -(-len(values) // _MOST_TICKS))
        names = [value if name == "pod" else f"{value:,}" for value in values[:: places.step]]
        axes.set_xticks(places, names, rotation=45 if sum(map(len, names)) > 50 else 0)
        _logarithmic(axes, "y")
        return self._svg(axes, markers)

    def roofline(self) -> str:
        axes = _axes("MACs for each byte of weights", "Operations a second")
        rows = [row for row in self._rows if row["macs"]]
        roofs = {}
        for row in self._rows:
            config = Config(**{name: row[name] for name in PARAMETERS})
            roofs[config.ridge, config.peak_tops * 1e12] = array_of(row)
        xs = [*(row["intensity"] for row in rows), *(ridge for ridge, _ in roofs)]
        left, right = min(xs) / 2, max(xs) * 4
        for ridge, peak in roofs:
            axes.plot([left, ridge, right], [peak * left / ridge, peak, peak], color="0.75", lw=0.7)
        for row in rows:
            self._dot(axes, row, row["intensity"], row["tops"] * 1e12)
        _logarithmic(axes, "xy")
        axes.set_xlim(left, right)
        _name(axes, [((right, peak), array) for (_, peak), array in roofs.items()], align="right")
        return self._svg(axes, {})

    def front(self, rows: Sequence[Row], cost: Measure, label: str, time: str) -> str:
        """Plots the rows' `cost` against their column `time`, and marks the Pareto front."""
        axes, front = (
            _axes(label, "Cycles" if time == "cycles" else "Latency, µs"),
            pareto_front(rows, cost, time),
        )
        for row in rows:
            self._dot(axes, row, cost(row), row[time], faint=True)
        for own in by_workload(front):
            places = [(cost(row), row[time]) for row in own]
            axes.step(
                *zip(*places, strict=True), where="post", color=self._colours[own[0]["model"]]
            )
        for row in front:
            self._dot(axes, row, cost(row), row[time])
        _logarithmic(axes, "xy")
        _name(axes, [((cost(row), row[time]), array_of(row)) for row in front], align="left")
        return self._svg(axes, {})

    def _dot(self, axes: Axes, row: Row, x: float, y: float, *, faint: bool = False) -> None:
        look = {"ms": 4, "alpha": 0.3} if faint else {"ms": 5}
        (dot,) = axes.plot(x, y, "o", color=self._colours[row["model"]], mew=0, **look)
        dot.set_url(f"#point-{row['number']}" if "number" in row else None)

    def _variant(self, row: Row, without: str = "") -> str:
        return ", ".join(f"{name}={row[name]}" for name in self._varied if name != without)

    def _curves(
        self, axes: Axes, x: Measure, column: str, variant: Callable[[Row], str]
    ) -> dict[str, str]:
        variants = groups(self._rows, variant)
        if len(variants) > len(_MARKERS):
            for row in self._rows:
                self._dot(axes, row, x(row), row[column], faint=True)
            for own in by_workload(self._rows):
                best = (
                    min(at, key=lambda row: row["latency_us"]) for at in groups(own, x).values()
                )
                places = sorted((x(row), row[column]) for row in best)
                axes.plot(*zip(*places, strict=True), c=self._colours[own[0]["model"]])
            return {"a line joins the fastest": "_"}
        markers = dict(zip(variants, _MARKERS, strict=False))
        for (model, name), rows in groups(self._rows, lambda r: (r["model"], variant(r))).items():
            places = sorted((x(row), row[column]) for row in rows)
            axes.plot(*zip(*places, strict=True), marker=markers[name], c=self._colours[model])
        return markers

    def _svg(self, axes: Axes, markers: dict[str, str]) -> str:
        keys = [(name, Line2D([], [], color=c, lw=4)) for name, c in self._colours.items()]
        keys += [(n, Line2D([], [], c="0.3", marker=m, ls="")) for n, m in markers.items() if n]
        names, handles = zip(*keys[:_MOST_IN_LEGEND], strict=True)
        # Spaces keep a name that starts with an underscore in the legend, and each on one line.
        labels = [f" {' '.join(name.split())[:48]}" for name in names]
        figure, text = axes.figure, io.StringIO()
        assert isinstance(figure, Figure)
        columns = 4 if max(map(len, labels)) < 20 else 2
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=columns)
        legend.set_frame_on(False)
        for label in legend.get_texts():
            label.set(parse_math=False, size=9)
        style = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tpugen"})
        with style, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text
            blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(text, format="svg", metadata=blank)
        return re.sub(
            r'<a xlink:href="#point-(\d+)"[^>]*>',
            lambda link: (
                f'<a href="#point-{link[1]}"><title>{escape(self._titles[int(link[1])])}</title>'
            ),
            text.getvalue()[text.getvalue().index("<svg") :],
        )


def _name(axes: Axes, names: list[tuple[tuple[float, float], str]], align: str) -> None:
    """Writes each name beside its place, unless that is too near a name that is already written."""
    to_shares, taken = axes.transScale + axes.transLimits, list[tuple[float, float]]()
    for place, name in names:
        x, y = to_shares.transform(place)
        if all(abs(x - u) > 2 * _LABEL_SPACING or abs(y - v) > _LABEL_SPACING for u, v in taken):
            taken.append((x, y))
            shift = (4 if align == "left" else -2, 3)
            axes.annotate(name, place, shift, textcoords="offset points", size=8, ha=align)


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure((6.4, 4.2), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _logarithmic(axes: Axes, which: str) -> None:
    short = ticker.EngFormatter(sep="")
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        low, high = axis.get_view_interval()
        axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
        axis.set_major_formatter(
            ticker.FuncFormatter(lambda v, _: short(v) if v >= 1 else f"{v:g}")
        )
        axis.set_minor_formatter(ticker.NullFormatter())
