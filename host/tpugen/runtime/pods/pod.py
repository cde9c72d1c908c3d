"""Defines an open pod, and the slices of its chips."""

import contextlib
import itertools
from collections.abc import Callable, Container, Sequence
from concurrent.futures import Future
from typing import Any, TypeGuard, TypeVar

from tpugen.compiler.image.binary import Binary
from tpugen.compiler.image.stage import DeviceStage
from tpugen.compiler.plan.allocation import Deployment
from tpugen.runtime.device import FABRIC_GROUP, Closing, Fabric, find
from tpugen.runtime.pods.calls import Call
from tpugen.runtime.pods.controller import Controller, Gang, Task, Work
from tpugen.runtime.pods.member import Member
from tpugen.runtime.pods.shares import Assembled, Share
from tpugen.runtime.pods.switch import Switch
from tpugen.runtime.runner import Sample
from tpugen.spec import packets
from tpugen.spec.config import Config
from tpugen.spec.errors import DeviceError, InputError
from tpugen.spec.registers import Counters
from tpugen.spec.topology import Cable, End, Topology

MAX_OPEN_CHIPS = 256  # each is simulated, and its tables grow with the pod
T = TypeVar("T")


class Slice:
    """Stands for some of a pod's chips. Get one by indexing a `Pod`, as in `pod[0:2, 1]`.

    Give it to `tpugen.jax.jit` or `tpugen.jax.pmap` to place a function on those chips. A call of
    that function returns futures at once. `ranks` has the chips' ranks in the pod.
    """

    solo = None

    def __init__(self, pod: "Pod", ranks: Sequence[int], topology: Topology) -> None:
        self.pod, self.ranks, self.topology, self.config = pod, tuple(ranks), topology, pod.config

    def __repr__(self) -> str:
        return f"<chips {', '.join(map(str, self.ranks))} of a {self.pod.topology} pod>"

    @property
    def chips(self) -> int:
        """Returns the number of ranks in the slice."""
        return len(self.ranks)

    @property
    def deployment(self) -> Deployment:
        """Tells the compiler to keep all inputs and outputs in weight memory.

        Other slices can get them from there.
        """
        return Deployment(far_edges=True, paired=self.topology.paired)

    def dispatch(
        self, stage: DeviceStage, sample: Sample, spent: Container[str]
    ) -> Future[Counters]:
        """Queues one stage for the runner on the slice's chips, as `Pod.dispatch` does."""
        return self.pod.dispatch(stage, sample, spent, self.ranks)


class Pod(Closing):
    """Runs programs on chips that are joined by links. Get one from `tpugen.open_pod`.

    Its methods name a chip by its rank, and indexing it gives a `Slice`. Before a run on an idle
    pod, it listens to every link, and routes round the links that are silent.
    """

    solo = None

    def __init__(self, fabric: Fabric, topology: Topology, config: Config) -> None:
        self.topology, self.config, self._fabric = topology, config, fabric
        self._switch = Switch(fabric, topology, config)
        self.controller = Controller(self._switch)
        self._turns = [0] * topology.chips  # of each chip's last call

    def __getitem__(self, index: Any) -> Slice:
        """Returns a slice, given an index or a range for each axis, as for an array of chips."""
        sizes, given = self.topology.sizes, index if isinstance(index, tuple) else (index,)
        if not self.config.far_row_bytes:
            raise InputError(
                "results stay on a slice only if its chips have sparse=1 and offset_bits=32"
            )
        try:
            parts = itertools.zip_longest(sizes, given, fillvalue=slice(None))
            chosen = [range(size)[part] for size, part in parts]  # type: ignore[arg-type]
        except (TypeError, IndexError, ValueError):
            chosen = [range(0)]
        ranges = [range(n, n + 1) if isinstance(n, int) else n for n in chosen]
        if not all(ranges):
            raise InputError(
                f"a slice of a {self.topology} pod takes an index or a range that is not empty for "
                f"each of its {len(sizes)} axes, such as pod[0:2], not {index!r}"
            )
        paired = self.topology.paired and len(ranges[-1]) == 2
        shape = tuple(len(own) for own in ranges if len(own) > 1) or (1,)
        ranks = map(self.topology.rank, itertools.product(*ranges))
        return Slice(self, list(ranks), Topology(shape, paired))

    @property
    def chips(self) -> int:
        """Returns the number of ranks in the pod, which leaves out any spare chips."""
        return self.topology.chips

    @property
    def cycles(self) -> int:
        """Returns the cycles of the pod's clock since it was opened.

        The clock stands still while there is nothing to do.
        """
        return self.controller.ask(lambda: self._fabric.cycles)

    @property
    def wiring(self) -> list[Cable]:
        """Returns the switch's table, which has each cable's two ends and its latency.

        The table numbers the chips as they were built, with the spares last, and not by their
        ranks.
        """
        return self._switch.wiring

    @property
    def deployment(self) -> Deployment:
        """Tells the compiler to keep a program's state in weight memory, if the chips can."""
        return Deployment(far_state=True, paired=self.topology.paired)

    def replace(self, rank: int) -> None:
        """Waits until every call has ended, and then switches a spare chip into that rank."""
        self._require_end(rank, 0)
        self.controller.drain()

        def exchange() -> None:
            self._switch.require_spare()
            _empty(self._switch.members[rank])
            self._switch.replace(rank)

        self.controller.ask(exchange)

    def cut(self, rank: int, port: int, *, after: int = 0) -> None:
        """Breaks that port of the chip at `rank` for good, `after` cycles from now."""
        self._require_end(rank, port)
        self.controller.ask(
            lambda: self._fabric.cut(self._switch.built(End(rank, port)), max(after, 0))
        )

    def fail(self, rank: int, *, after: int = 0) -> None:
        """Stops the chip at `rank` for good, `after` cycles from now."""
        self._require_end(rank, 0)
        self.controller.ask(
            lambda: self._fabric.fail(self._switch.members[rank].number, max(after, 0))
        )

    def set_bit_errors(self, rate: float, seed: int = 0) -> None:
        """Makes every link flip each bit with the probability `rate`. The golden pod refuses."""
        # A packet's frame is then still sound one time in eight.
        if not 0 <= rate <= (most := 2 / (8 * self.config.link_bytes * packets.SLOT_WORDS)):
            raise InputError(f"the rate of bit errors must be from 0 to {most:.2g}, not {rate}")
        self.controller.ask(lambda: self._fabric.set_bit_errors(rate, seed % (1 << 31)))

    def dispatch(
        self, stage: DeviceStage, sample: Sample, spent: Container[str], ranks: Sequence[int] = ()
    ) -> Future[Counters]:
        """Queues one stage for the runner, on those `ranks` or by default on every chip.

        It adds the stage's results to each chip's values at once, though they have yet to be made.
        The future gives the counters of the slowest chip.
        """
        ranks = ranks or range(self.chips)
        call, taken = Call(self.controller, stage, ranks, spent), []
        for rank, values in zip(ranks, sample, strict=True):
            for value in (values[tensor.name] for tensor in stage.inputs):
                if not (isinstance(value, Assembled) or self.holds(value)):
                    value.fetch()  # now, as it may be on a device that only this thread uses
            taken.append({tensor.name: values[tensor.name] for tensor in stage.inputs})
            made = {t.name: Share(self.controller, rank, t, call.making) for t in stage.outputs}
            taken[-1] |= made
            values |= made
        self.controller.submit(lambda: call.enqueue(taken, self._turns))
        return call.making.future

    def holds(self, value: object) -> TypeGuard[Share]:
        """Returns whether `value` is one chip's share of a result of this pod."""
        return isinstance(value, Share) and value.controller is self.controller

    def with_chips(self, work: Callable[[list[Member]], Work[T]]) -> T:
        """Runs the caller's own task on all the pod's chips, after every earlier call."""
        task = Task(frozenset(range(self.chips)), work(self._switch.members))
        self.controller.ask(lambda: self.controller.add(task, max(self._turns), 2))
        return task.future.result()

    def execute(self, binary: Binary) -> list[Counters]:
        """Runs a binary whose inputs do not matter on every chip, and returns their counters."""

        def work(_: list[Member]) -> Work[list[Counters]]:
            return (yield Gang(dict.fromkeys(range(self.chips), binary)))

        return self.with_chips(work)

    def close(self) -> None:
        """Waits for every call, fetches the results still in use, and releases the chips."""
        try:
            with contextlib.suppress(DeviceError):  # it is closed already
                self.controller.drain()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Closes the pod as `close` does, but fails any unfinished call in place of waiting."""

        def last() -> None:
            with contextlib.closing(self._fabric):
                for member in self._switch.members:
                    _empty(member)

        self.controller.close(last)

    def __exit__(self, *error: object) -> None:
        (self.abandon if error[0] else self.close)()

    def _require_end(self, rank: int, port: int) -> None:
        if rank not in range(self.chips) or port not in range(self.config.links):
            raise InputError(
                f"the pod has chips 0 to {self.chips - 1} and ports 0 to "
                f"{self.config.links - 1}, and no port {port} on chip {rank}"
            )


def _empty(member: Member) -> None:
    for share in [share for area in list(member.areas) for share in area.residents]:
        share.take_off_chip()


def open_pod(
    shape: str, device: str = "rtl", config: Config | None = None, *, spares: int = 0
) -> Pod:
    """Opens a pod of chips in a `shape` such as "8", "4x4" or "2x2x2".

    `device` is "rtl" or "golden", and the chips have the `pod` preset by default. `spares` is the
    number of extra chips, which `Pod.replace` can switch in.
    """
    topology, config = Topology.parse(shape), config or Config.preset("pod")
    topology.require_ports(config)
    if not 0 <= spares <= MAX_OPEN_CHIPS - topology.chips:
        raise InputError(
            f"at most {MAX_OPEN_CHIPS} chips can run, and a {topology} pod with {spares} spares "
            f"has {topology.chips + spares:,}; `tpugen estimate` models larger pods"
        )
    with contextlib.ExitStack() as on_failure:
        fabric = find(FABRIC_GROUP, "pod device", device)(config, topology.chips + spares)
        on_failure.callback(fabric.close)
        pod = Pod(fabric, topology, config)
        on_failure.pop_all()
    return pod
