"""Follows the path that a program takes, as far as that can be known without its data."""

import bisect
import functools
from dataclasses import dataclass

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import first_words
from tpugen.spec.errors import InputError
from tpugen.spec.faults import DeviceFault
from tpugen.spec.flow import SCALAR_VALUES, Flow

_SETTLING_LAPS = 2  # that are followed before and after those that stand for the rest
# Each bounds the model's memory. Laps that others stand for do not count.
MAX_JUMPS = 100_000
MAX_REPEATED = 2_000_000


@dataclass
class Run:
    """Holds instructions that follow each other, up to a jump that is taken or to the HALT."""

    first: int  # the first one's number in the listing
    words: range
    fetched: range  # whole bursts of words, and some ahead
    instructions: list[isa.Instruction]  # with their offsets added in
    times: int = 1  # that it stands for


def follow(code: bytes, config: Config, *, shorten: bool = False) -> list[Run]:
    """Returns the runs of instructions that a program goes through, in order.

    A scalar that is loaded counts as zero. `shorten` leaves out most laps of a long loop.
    """
    flow, runs, instructions = Flow(code, config, load=lambda _: 0), list[Run](), []
    # Any stride brings an address back to the same byte of a beat after this many laps.
    loops = _Loops(flow, runs, sample=config.host_port_bytes if shorten else None)
    starts = functools.cache(lambda: first_words(code, config))
    try:
        for op in flow:
            instructions.append(op)
            if fetched := flow.fetch_ended_by(op):
                first = bisect.bisect(starts(), flow.entry) - 1 if flow.entry else 0
                runs.append(Run(first, range(flow.entry, flow.word + 1), fetched, instructions))
                instructions = []
            if isinstance(op, isa.Jump):
                loops.meet(op)
                if len(runs) > MAX_JUMPS or flow.dispatched > flow.words + MAX_REPEATED:
                    raise InputError(
                        f"the cycle model follows at most {MAX_JUMPS:,} jumps and {MAX_REPEATED:,} "
                        "repeated instructions, and this program has more; run it on a device"
                    )
    except DeviceFault as fault:
        raise InputError(f"the program never reaches a HALT ({fault}); compile it again") from None
    return runs


@dataclass(frozen=True)
class _Lap:
    """Records the state as a backward jump is taken, and what has happened since it last was."""

    runs: int
    decisions: int
    scalars: tuple[int, ...]
    decided: list[tuple[int, int]]
    steps: tuple[int, ...]  # what each scalar has gained


class _Loops:
    """Watches for loops whose laps have become all alike.

    A scalar only ever becomes another plus a constant. So once two laps in a row have added the
    same to each scalar, and every jump inside them saw the same values, all later laps do too.
    """

    def __init__(self, flow: Flow, runs: list[Run], sample: int | None) -> None:
        self._flow, self._runs, self._sample = flow, runs, sample
        self._decisions: list[tuple[int, int]] = []  # each jump's word, and its scalar's value
        self._alike: dict[int, list[_Lap]] = {}  # the latest laps of the jump at each word

    def meet(self, op: isa.Jump) -> None:
        """Notes a jump, and may skip laps of its loop. Call this before `op` is executed."""
        word = self._flow.word
        if op.words <= 0 and self._flow.takes(op):
            laps = self._add_lap(self._alike.setdefault(word, []))
            # A count of zero wraps, and would last for 2³² laps.
            wraps = isinstance(op, isa.Loop) and op.scalar and not self._flow.scalars[op.scalar]
            if wraps or (len(laps) > 1 and laps[-1].steps[op.scalar] == 0):
                raise InputError(
                    "the cycle model cannot tell when a loop of this program ends, as it takes "
                    "each value that a loop tests to be zero; run it on a device instead"
                )
            if self._sample and len(laps) == self._sample + _SETTLING_LAPS:
                self._skip(op, laps[-1 - self._sample], laps[-1], self._sample)
        else:
            self._alike.pop(word, None)
        self._decisions.append((word, self._flow.scalars[op.scalar]))

    def _add_lap(self, laps: list[_Lap]) -> list[_Lap]:
        scalars, decided, steps = tuple(self._flow.scalars), [], tuple[int, ...]()
        if laps:
            before = laps[-1]
            decided = self._decisions[before.decisions + 1 :]
            pairs = zip(scalars, before.scalars, strict=True)
            steps = tuple((now - then) % SCALAR_VALUES for now, then in pairs)
            if (decided, steps) != (before.decided, before.steps):
                laps.clear()
        laps.append(_Lap(len(self._runs), len(self._decisions), scalars, decided, steps))
        return laps

    def _skip(self, op: isa.Jump, start: _Lap, end: _Lap, laps: int) -> None:
        """Lets the `laps` from `start` to `end` stand for most of those to come."""
        runs, scalars = self._runs[start.runs :], self._flow.scalars
        counts_down = end.steps[op.scalar] == SCALAR_VALUES - 1
        # Without a barrier the units may fall ever further behind, and no lap is typical.
        waits = any(isinstance(own, isa.Barrier) for run in runs for own in run.instructions)
        if counts_down and waits:
            left = (scalars[op.scalar] - 1) % SCALAR_VALUES
            repeats = max(left - _SETTLING_LAPS, 0) // laps
            for run in runs:
                run.times *= 1 + repeats
            for number, step in enumerate(end.steps):
                scalars[number] = (scalars[number] + step * laps * repeats) % SCALAR_VALUES
