"""Writes the units' overlap in Chrome's trace format, which Perfetto and chrome://tracing open."""

import bisect
import json
from collections.abc import Iterator
from typing import Any

from tpugen.compiler.image.binary import Binary
from tpugen.program import Program
from tpugen.runtime.tpu import Tpu
from tpugen.spec import isa
from tpugen.spec.activity import Activity, Span
from tpugen.spec.config import Config
from tpugen.spec.disassembly import disassemble
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike, replacing, require_outputs
from tpugen.spec.isa import Unit
from tpugen.timing.runs import follow

_TRACKS = ("LOAD", "WEIGHTS", "MATRIX", "array active", "ACTIVATE", "lanes active", "STORE")
Slice = tuple[str, str, Span, dict[str, Any]]  # its track, name, cycles and details


def save_timeline(tpu: Tpu, program: Program, path: PathLike) -> None:
    """Writes a Chrome trace of the last run, which shows when each unit was at work.

    That run must have been of `program`, on an `rtl` device that was opened with `watch=True`.
    """
    require_outputs([path], program.sources)
    runs = watched_runs(tpu, program)
    with replacing(path) as partial:
        partial.write_text(chrome_trace(runs, tpu.config, "RTL"))


def watched_runs(tpu: Tpu, program: Program) -> list[tuple[Binary, Activity]]:
    runs = list(zip(program.binaries, tpu.activities, strict=False))
    if len(runs) != len(program.binaries) or not all(_agree(*run, tpu.config) for run in runs):
        raise InputError(
            'for a timeline, first run the program on open("rtl", watch=True); '
            "the path that it takes must not depend on its data"
        )
    return runs


def tracks_of(config: Config) -> list[str]:
    return [*_TRACKS, *(unit.name for unit in isa.units(config) if unit.name not in _TRACKS)]


def _agree(binary: Binary, activity: Activity, config: Config) -> bool:
    units = [op.unit for _, op in _queued(binary, config)]
    return all(len(spans) == units.count(unit) for unit, spans in activity.units.items())


def _queued(binary: Binary, config: Config) -> Iterator[tuple[int, isa.Queued]]:
    """Yields the units' instructions as they run, each with its number in the listing."""
    for run in follow(binary.code, config):
        numbered = enumerate(run.instructions, run.first)
        yield from ((number, op) for number, op in numbered if isinstance(op, isa.Queued))


def chrome_trace(runs: list[tuple[Binary, Activity]], config: Config, source: str) -> str:
    """Returns the runs as a Chrome trace, in which stages follow on without the host's time.

    `source` says where the figures came from, such as "RTL" or "modelled".
    """
    title = f"tpugen {config.array} at {config.clock_mhz} MHz ({source})"
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "args": {"name": title}}]
    tracks = tracks_of(config)
    for number, track in enumerate(tracks, 1):
        events.append({"ph": "M", "name": "thread_name", "tid": number, "args": {"name": track}})
    for track, name, (start, stop), details in end_to_end(runs, config):
        # In whole nanoseconds, so that no viewer rounds two neighbours into an overlap.
        begin, end = (cycle * 1000 // config.clock_mhz for cycle in (start, stop))
        place = {"tid": tracks.index(track) + 1, "ts": begin / 1000, "dur": (end - begin) / 1000}
        details |= {"cycle": start, "cycles": stop - start}
        events.append({"ph": "X", "name": name, "cat": track, **place, "args": details})
    trace = [{"pid": 1, "tid": 0} | event for event in events]
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": trace})


def end_to_end(runs: list[tuple[Binary, Activity]], config: Config) -> Iterator[Slice]:
    end = 0
    for binary, activity in runs:
        origin = end
        for track, name, (start, stop), details in _slices(activity, binary, config):
            end = max(end, origin + stop)
            yield track, name, (origin + start, origin + stop), details


def _slices(activity: Activity, binary: Binary, config: Config) -> Iterator[Slice]:
    spans = {unit: iter(activity.units[unit]) for unit in Unit}
    free, labels = dict.fromkeys(Unit, 0), {0: ""} | dict(binary.labels)
    firsts = sorted(labels)
    for index, op in _queued(binary, config):
        layer = labels[firsts[bisect.bisect(firsts, index) - 1]]
        # A unit starts on its next instruction early, and a track shows one at a time.
        start, stop = next(spans[op.unit])
        details = {"index": index, "instruction": disassemble(op)}
        yield op.unit.name, layer, (max(start, free[op.unit]), stop), details
        free[op.unit] = stop
    yield from (("array active", "multiply", span, {}) for span in activity.array)
    yield from (("lanes active", "drain", span, {}) for span in activity.lanes)
