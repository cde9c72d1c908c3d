"""The units' overlap in Chrome's trace format, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Iterator
from typing import Any

from tpugen.compiler.binary import Binary
from tpugen.compiler.program import Program
from tpugen.runtime.tpu import Tpu
from tpugen.spec import isa
from tpugen.spec.activity import Activity, Span
from tpugen.spec.config import Config
from tpugen.spec.encoding import decode, disassemble
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike, replacing
from tpugen.spec.isa import Unit

_TRACKS = ("LOAD", "WEIGHTS", "MATRIX", "array active", "ACTIVATE", "lanes active", "STORE")


def save_timeline(tpu: Tpu, program: Program, path: PathLike) -> None:
    """Of the last run, which must have been of `program`, on `rtl` opened with `watch=True`."""
    activity: Activity = getattr(tpu.device, "activity", Activity)()
    units = [
        op.unit for op in decode(program.binary.code, tpu.config) if isinstance(op, isa.Queued)
    ]
    if any(len(spans) != units.count(unit) for unit, spans in activity.units.items()):
        raise InputError('for a timeline, first run the program on open("rtl", watch=True)')
    with replacing(path) as partial:
        partial.write_text(chrome_trace(activity, program.binary, tpu.config, "RTL"))


def chrome_trace(activity: Activity, binary: Binary, config: Config, source: str) -> str:
    """`source` says where the figures come from."""
    title = f"tpugen {config.array} at {config.clock_mhz} MHz ({source})"
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "args": {"name": title}}]
    for number, track in enumerate(_TRACKS, 1):
        events.append({"ph": "M", "name": "thread_name", "tid": number, "args": {"name": track}})
    for track, name, (start, stop), details in _slices(activity, binary, config):
        # In whole nanoseconds, so that no viewer rounds two neighbours into an overlap.
        begin, end = (cycle * 1000 // config.clock_mhz for cycle in (start, stop))
        place = {"tid": _TRACKS.index(track) + 1, "ts": begin / 1000, "dur": (end - begin) / 1000}
        details |= {"cycle": start, "cycles": stop - start}
        events.append({"ph": "X", "name": name, "cat": track, **place, "args": details})
    trace = [{"pid": 1, "tid": 0} | event for event in events]
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": trace})


def _slices(
    activity: Activity, binary: Binary, config: Config
) -> Iterator[tuple[str, str, Span, dict[str, Any]]]:
    spans = {unit: iter(activity.units[unit]) for unit in Unit}
    free, labels, layer = dict.fromkeys(Unit, 0), dict(binary.labels), ""
    for index, op in enumerate(decode(binary.code, config)):
        layer = labels.get(index, layer)
        if isinstance(op, isa.Queued):
            # A unit starts on its next instruction early, and a track shows one at a time.
            start, stop = next(spans[op.unit])
            details = {"index": index, "instruction": disassemble(op)}
            yield op.unit.name, layer, (max(start, free[op.unit]), stop), details
            free[op.unit] = stop
    yield from (("array active", "multiply", span, {}) for span in activity.array)
    yield from (("lanes active", "drain", span, {}) for span in activity.lanes)
