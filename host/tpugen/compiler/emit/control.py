"""Emits loops, and the copies whose place in the window is held in a scalar of the sequencer."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from tpugen.compiler.emit.steps import Region, Step, span
from tpugen.compiler.emit.transfers import Slots, store, transfers
from tpugen.compiler.kernels import Copy, Loop, View
from tpugen.compiler.kernels.work import LOOP_SCALARS, own_strides
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import words_of
from tpugen.spec.ranges import pieces

_VALUE = 1  # the scalar that holds whatever was loaded last; those above it count and stride
_SYNC = Step(isa.Sync())


class Scalars:
    """Emits the steps that use the sequencer's scalars. Lowering has made sure there are enough."""

    def __init__(self, config: Config) -> None:
        self._config, self._free = config, isa.SCALARS - LOOP_SCALARS
        self._by_stride: dict[int, int] = {0: 0}

    def loop(
        self, kernel: Loop, scratch: range, body: Callable[[], Iterable[Step]]
    ) -> Iterator[Step]:
        """Yields the steps of a loop around `body`.

        Every unit is idle at each jump and each target, so no token crosses one.
        """
        counter, outer = self._free, self._by_stride
        if kernel.turns:
            strides = {s: n for n, s in enumerate(own_strides(kernel), counter + 1)}
            self._free, self._by_stride = counter + 1 + len(strides), {0: 0} | strides
            yield Step(isa.SetScalar(to=counter, value=kernel.count or 0))
            yield from (Step(isa.SetScalar(to=scalar)) for scalar in strides.values())
        test = list(_load(kernel.value, Slots(scratch))) if kernel.value else []
        turn = [*body(), _SYNC]
        self._free, self._by_stride = counter, outer
        back: list[isa.Jump] = [isa.Branch()] if kernel.count is None else []
        if kernel.turns:
            turn += [Step(isa.SetScalar(to=n, base=n, value=s)) for s, n in strides.items()]
            back = [isa.Loop(scalar=counter)]
        if kernel.value:
            leave = isa.Branch(scalar=_VALUE)
            past = self._words([*map(Step, (leave, *back)), *turn])
            test.append(Step(dataclasses.replace(leave, words=past)))
        yield from (_SYNC, *test, *turn)
        for jump in back:
            yield Step(dataclasses.replace(jump, words=-self._words([*test, *turn])))

    def copy(self, kernel: Copy, scratch: range) -> Iterator[Step]:
        window, local, slots = kernel.window.reshaped(-1), kernel.local.reshaped(-1), Slots(scratch)
        if kernel.offset:
            yield from _load(kernel.offset, slots)
        scalar = _VALUE if kernel.offset else self._by_stride[kernel.stride]
        most = slots.size // local.itemsize if local.on_host else local.size
        for part in pieces(range(local.size), most):
            if kernel.stores:
                staged = yield from slots.fetch(local[part,])
                yield from _offset(isa.WriteHost, window[part,], staged.start, scalar)
            else:
                staged = slots.stage(local[part,])
                yield from _offset(isa.ReadHost, window[part,], staged.start, scalar)
                yield from store(local[part,], staged)

    def _words(self, steps: Iterable[Step]) -> int:
        return sum(words_of(step.instruction, self._config) for step in steps)


def _load(value: View, slots: Slots) -> Iterator[Step]:
    local = yield from slots.fetch(value)
    yield Step(isa.LoadScalar(to=_VALUE, address=local.start), reads=(span(local),))


def _offset(kind: type[isa.Transfer], view: View, address: int, scalar: int) -> Iterator[Step]:
    """Yields the transfers of a view, offset by `scalar`.

    With a scalar other than 0, each counts as using any part of the view's buffer.
    """
    anywhere = (Region(True, view.buffer.address, view.buffer.nbytes),)
    for step in transfers(kind, view, address):
        if scalar and isinstance(op := step.instruction, isa.Transfer):
            uses = (anywhere, step.writes) if kind is isa.ReadHost else (step.reads, anywhere)
            step = Step(dataclasses.replace(op, offset=scalar), *uses)
        yield step
