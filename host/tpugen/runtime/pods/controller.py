"""Runs tasks in one order, each when all its chips are free, on a thread of its own.

A task's chips start in the same cycle, and none of them is in another task meanwhile. So no
collective ever waits for a chip that is busy with something else, and nothing can deadlock.
"""

import bisect
import itertools
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tpugen.compiler.image.binary import Binary
from tpugen.runtime.driver import DeviceTimeout
from tpugen.runtime.pods.switch import Switch
from tpugen.spec import registers
from tpugen.spec.errors import DeviceError, InputError
from tpugen.spec.registers import Counters
from tpugen.spec.topology import End

T = TypeVar("T")
_QUANTUM = 1000  # cycles, after each of which callers get their turn
_WATCHED_QUANTA = 10  # between two looks at the counters


@dataclass(frozen=True)
class Gang:
    """Holds a binary for each of some ranks, which start together.

    A binary's peers are numbered in the order of these ranks.
    """

    binaries: Mapping[int, Binary]
    is_move: bool = False  # it reaches all of weight memory, and leaves CMEM alone
    is_repeatable: bool = True


Work = Generator[Gang, list[Counters], T]


@dataclass(eq=False)
class Task:
    """Holds work for some of a pod's chips, which takes its turn in the controller's order.

    If any of its `needs` fails, the task fails with the same error. The needs come earlier in the
    order.
    """

    ranks: frozenset[int]
    work: Work[Any]
    needs: Sequence[Future] = ()
    future: Future = field(default_factory=Future)
    turn: tuple[int, ...] = ()
    gang: Gang | None = None  # that it waits for
    counters: dict[int, Counters] | None = None  # of its chips that are done, once it has started


class Controller:
    """Runs a pod's tasks on its own thread, which is the only one that touches the chips.

    Other threads hand it actions through `ask`, which waits, or `submit`, which does not.
    """

    def __init__(self, switch: Switch) -> None:
        self.switch, self._thread = switch, ThreadPoolExecutor(1, "tpugen-pod")
        self._waiting: list[Task] = []
        self._active: list[Task] = []
        self._numbers = itertools.count()
        self._is_stepping = self._is_closed = False
        self._life: object = None
        self._quanta = self._quiet = 0

    def ask(self, action: Callable[[], T]) -> T:
        return self.submit(action).result()

    def submit(self, action: Callable[[], T]) -> Future[T]:
        if self._is_closed:
            raise DeviceError("the pod is closed")
        return self._thread.submit(action)

    def add(self, task: Task, *turn: int) -> None:
        """Queues a task, and must be called on the controller's thread.

        Tasks of the same `turn` run in the order in which they were added.
        """
        task.turn = (*turn, next(self._numbers))
        bisect.insort(self._waiting, task, key=lambda each: each.turn)
        if not self._is_stepping:
            self._is_stepping = True
            self._thread.submit(self._step)

    def drain(self) -> None:
        """Waits until every task has ended, whether it succeeded or failed."""
        while futures := self.ask(lambda: [task.future for task in self._active + self._waiting]):
            futures[-1].exception()

    def close(self, last: Callable[[], None]) -> None:
        """Fails any task that is left, runs the action `last`, and ends the thread."""
        if not self._is_closed:
            self.submit(
                lambda: self._fail_all(DeviceError("the pod was closed before this call ended"))
            )
            done, self._is_closed = self.submit(last), True
            try:
                done.result()
            finally:
                self._thread.shutdown()

    def _step(self) -> None:
        try:
            self._admit()
            self._launch()
            if any(task.counters is not None for task in self._active):
                self._poll()
        except Exception as error:  # such as a simulator that has died
            self._fail_all(error)
        self._is_stepping = bool(self._waiting or self._active)
        if self._is_stepping:
            self._thread.submit(self._step)

    def _admit(self) -> None:
        taken = set[int]().union(*(task.ranks for task in self._active))
        for task in list(self._waiting):
            if task.ranks.isdisjoint(taken):
                self._waiting.remove(task)
                self._active.append(task)
                errors = (error for need in task.needs if (error := need.exception()))
                self._resume(task, next(errors, None))
            if not task.future.done():
                taken |= task.ranks
            if len(taken) == len(self.switch.members):
                return

    def _resume(self, task: Task, outcome: Any) -> None:
        """Resumes a task's work with the counters of its last gang, or with an error."""
        task.counters = None
        try:
            is_error = isinstance(outcome, BaseException)
            task.gang = task.work.throw(outcome) if is_error else task.work.send(outcome)
            return
        except StopIteration as end:
            task.future.set_result(end.value)
        except Exception as error:
            task.future.set_exception(error.with_traceback(None))
        self._active.remove(task)

    def _launch(self) -> None:
        """Starts the gangs that are ready.

        After a failure, nothing starts until the links can be emptied.
        """
        ready = [task for task in self._active if task.counters is None]
        if ready and len(ready) == len(self._active):
            self.switch.mend()
        for task in ready if self.switch.is_sound else ():
            assert task.gang
            try:
                self.switch.require_joined(task.gang.binaries)
                self._start(task.gang)
                task.counters, self._quiet = {}, 0
            except (DeviceError, InputError) as error:
                self._resume(task, error)

    def _start(self, gang: Gang) -> None:
        ranks, members, warm = list(gang.binaries), self.switch.members, not gang.is_move
        for number, (rank, binary) in enumerate(gang.binaries.items()):
            member, values = members[rank], [peer.value(number) for peer in binary.peers]
            peers = [
                n if peer.weights is not None else ranks[n]
                for peer, n in zip(binary.peers, values, strict=True)
            ]
            member.set_up(binary, peers, reaches_all=gang.is_move)
            if not gang.is_move:
                warm &= member.take_warm(binary)
        self.switch.fabric.start([members[rank].number for rank in ranks], warm=warm)

    def _poll(self) -> None:
        self.switch.fabric.wait(_QUANTUM)
        running = [task for task in self._active if task.counters is not None]
        for task in running:
            try:
                self._collect(task)
            except DeviceError as error:
                self._stop(task)
                self._resume(task, error)
        self._quanta += 1
        if self._quanta % _WATCHED_QUANTA == 0:
            self._watch([task for task in self._active if task.counters is not None])

    def _collect(self, task: Task) -> None:
        assert task.gang and task.counters is not None
        for rank in task.gang.binaries.keys() - task.counters.keys():
            member = self.switch.members[rank]
            (events,) = member.read(registers.EVENTS)
            if events == registers.SILENCE:
                raise member.failure
            if events & (registers.Event.DONE | registers.Event.FAULT):
                task.counters[rank] = member.ended()
        if len(task.counters) == len(task.gang.binaries):
            for rank, binary in task.gang.binaries.items() if not task.gang.is_move else ():
                self.switch.members[rank].note_warm(binary)
            self._resume(task, [task.counters[rank] for rank in task.gang.binaries])

    def _stop(self, task: Task) -> None:
        """Resets a task's chips, and marks the links as unsound if it had several chips.

        The task's packets may then be anywhere, and may hold up those of other tasks.
        """
        for member in (self.switch.members[rank] for rank in task.ranks):
            if not member.has_failed:
                member.reset()
        task.counters = None
        self.switch.is_sound &= len(task.ranks) == 1

    def _watch(self, running: list[Task]) -> None:
        """Rescues the running tasks if none of them has made progress for too long.

        One task may keep a link from another for a long time, so no task counts as stuck while any
        other moves.
        """
        switch, members = self.switch, self.switch.members
        life = [members[rank].signs_of_life() for task in running for rank in sorted(task.ranks)]
        self._life, self._quiet = life, self._quiet + 1 if life == self._life else 0
        patience = members[0].longest_quiet + 8 * switch.config.link_latency * len(members)
        if running and self._quiet > patience // (_QUANTUM * _WATCHED_QUANTA) + 1:
            silent, was_sound = switch.silent_links(), switch.is_sound
            for task in running:
                self._rescue(task, silent, was_sound)

    def _rescue(self, task: Task, silent: set[End], was_sound: bool) -> None:
        """Stops a stuck task, and either lets it run again or fails it with a timeout.

        It runs again if the cause lay outside its own chips, and it changes no input.
        """
        assert task.gang
        switch, news = self.switch, silent - self.switch.dead
        is_own = any({end.chip, switch.topology.beyond(end).chip} <= task.ranks for end in news)
        self._stop(task)
        if not is_own and (news or not was_sound) and task.gang.is_repeatable:
            return
        failed = [member for member in switch.members if member.has_failed]
        dead = ", ".join(f"port {port} of chip {rank}" for rank, port in sorted(silent))
        cause = f"Dead links, which the next run avoids: {dead or 'none'}"
        cause = "".join(f"Chip {member.rank} has failed. " for member in failed) + cause
        self._resume(
            task,
            DeviceTimeout(f"timeout: the pod stopped making progress, and has been reset. {cause}"),
        )

    def _fail_all(self, error: Exception) -> None:
        self._active += self._waiting
        self._waiting = []
        for task in list(self._active):
            self._resume(task, error)
