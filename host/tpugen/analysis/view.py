"""Shows a run as one HTML page that needs no other file, with a small multiply and the timeline."""

from collections.abc import Iterable

from tpugen.analysis import multiply
from tpugen.analysis.pages import rendered
from tpugen.analysis.timeline import Slice, end_to_end, tracks_of, watched_runs
from tpugen.program import Program
from tpugen.runtime.tpu import Tpu

MAX_SLICES = 20_000  # with more, the page has no instructions, and joins a layer's close slices
_COLUMNS = 2_000  # gaps that are shorter than the run over this are then closed
Bar = tuple[int, int, str, str]  # its first cycle, the one after its last, a layer and a detail


def view_html(tpu: Tpu, program: Program, name: str) -> str:
    """Shows the last run, which must have been of `program`, on a device that was watching."""
    slices = list(end_to_end(watched_runs(tpu, program), tpu.config))
    cycles = tpu.counters.cycles or 1
    gap = cycles // _COLUMNS if len(slices) > MAX_SLICES else None
    own = {track: [each for each in slices if each[0] == track] for track in tracks_of(tpu.config)}
    return rendered(
        "view.html.jinja",
        name=name,
        config=tpu.config,
        cycles=cycles,
        host_ops=program.host_ops,
        inputs=multiply.INPUTS,
        weights=multiply.WEIGHTS,
        frames=[multiply.picture([frame]) for frame in multiply.record()],
        tracks=[(track, _bars(each, gap)) for track, each in own.items() if each],
    )


def _bars(slices: Iterable[Slice], gap: int | None) -> list[Bar]:
    bars: list[Bar] = []
    for _, layer, (start, stop), details in slices:
        if gap is None:
            bars.append((start, stop, layer, details.get("instruction", "")))
        elif bars and bars[-1][2] == layer and start - bars[-1][1] <= gap:
            bars[-1] = (bars[-1][0], stop, layer, "")
        else:
            bars.append((start, stop, layer, ""))
    return bars
