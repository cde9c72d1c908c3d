"""Keeps track of the tensors that a chip holds, so that none is moved without need or lost."""

import functools
import itertools
import weakref
from collections.abc import Callable, Container, Mapping, Sequence

from tpugen.compiler.graph.ir import Array
from tpugen.compiler.image.binary import Binary
from tpugen.compiler.image.stage import DeviceStage
from tpugen.runtime.device import Device, Queueing
from tpugen.runtime.driver import Driver
from tpugen.runtime.places import Place
from tpugen.spec.errors import DeviceError
from tpugen.spec.link import Queued
from tpugen.spec.progress import counted
from tpugen.spec.registers import Counters


class Value:
    """Holds a tensor's numbers, which never change. A chip's results stay on it until needed."""

    def __init__(self, source: Array | Callable[[], Array]) -> None:
        self._source = source

    def fetch(self) -> Array:
        if callable(self._source):
            self._source = self._source()
        return self._source

    def wait(self) -> None:
        """Waits until the value is made, and raises the error of a call that failed to make it."""

    @property
    def is_ready(self) -> bool:
        return True

    def give_up(self) -> None:
        """Marks the value as lost, unless the host has already fetched it."""
        if callable(self._source):
            self._source = lost


def lost() -> Array:
    raise DeviceError(
        "this array was donated to a later call, or the state was lost, when a run failed or the "
        "device was closed; use that call's result, or start again with tpu.reset_state(program)"
    )


class Chip(Driver):
    """Extends the driver with a record of which `Value` each place in the chip's memory holds.

    It knows a value by its identity. Before it overwrites a value that is still in use, it fetches
    that value to the host.
    """

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._held = weakref.WeakValueDictionary[Place, Value]()

    def load(self, binary: Binary) -> None:
        if not self.holds(binary):
            self._keep_only(())
        super().load(binary)

    def prepare(
        self, stage: DeviceStage, values: Mapping[str, Value], spent: Container[str]
    ) -> None:
        """Loads a stage, and writes any of its inputs that the chip does not hold yet.

        Nobody needs the inputs named in `spent` after the run, so the run may overwrite them.
        """
        self.load(stage.binary)
        inputs = {(Place.of(stage.binary, t), values[t.name]): t.name for t in stage.inputs}
        self._keep_only(inputs)
        for place, value in inputs:
            if self._held.get(place) is not value:
                place.write(self, value.fetch())
                self._held[place] = value
        # A run changes no input, unless an output has its very place.
        changed = {Place.of(stage.binary, tensor) for tensor in stage.outputs}
        for (place, value), name in inputs.items():
            if place in changed and name in spent:
                value.give_up()
                del self._held[place]
        self._keep_only({(place, value) for place, value in inputs if place not in changed})

    def results(self, stage: DeviceStage) -> dict[str, Value]:
        """Returns the outputs of a stage that has run. They stay on the chip until fetched."""
        made = {}
        for tensor in stage.outputs:
            place = Place.of(stage.binary, tensor)
            read = functools.partial(place.read, self, tensor)
            if (twin := self._held.get(place)) is not None:  # such as an input, in another shape
                twin.fetch()
            made[tensor.name] = self._held[place] = Value(read)
        return made

    def can_overlap(self, stage: DeviceStage) -> bool:
        if not isinstance(self.device, Queueing) or stage.binary.tables or stage.binary.is_resident:
            return False
        if self.config.cmem_bytes:  # a queued run is never WARM
            return False
        self.load(stage.binary)
        return self.device.second_window is not None

    def overlap(self, stage: DeviceStage, samples: Sequence[dict[str, Value]]) -> Counters:
        """Runs a stage on each sample, and adds the results to that sample's values.

        The runs take turns at two windows, so the host empties and fills one while the other is in
        use. It returns the counters of the last run.
        """
        device, binary = self.device, stage.binary
        assert isinstance(device, Queueing) and device.second_window is not None
        self._keep_only(())
        self.fill_window(binary, device.second_window)
        # The last has the first window, as any run after these expects.
        windows = [n % 2 * device.second_window for n in reversed(range(len(samples)))]
        turns = list(zip(samples, windows, strict=True))

        def fill(values: Mapping[str, Value], window: int) -> None:
            for tensor in stage.inputs:
                Place.of(binary, tensor, window).write(self, values[tensor.name].fetch())

        def has_started() -> bool:
            if (state := device.wait_for_queue()) == Queued.STUCK:
                self.finish()  # which raises the fault
            return state == Queued.NOTHING

        fill(*turns[0])
        with self.running(binary, windows[0]):
            for (values, window), following in counted([*itertools.pairwise(turns)], "Samples"):
                fill(*following)
                device.queue(following[1])
                self.wait(binary, has_started)
                for tensor in stage.outputs:
                    values[tensor.name] = Value(Place.of(binary, tensor, window).read(self, tensor))
            self.wait(binary, self.device.wait_for_interrupt)
        counters = self.finish()
        samples[-1].update(self.results(stage))
        return counters

    def forget(self) -> None:
        self._loaded = None
        while self._held:
            self._held.popitem()[1].give_up()

    def fetch_all(self) -> None:
        for value in list(self._held.values()):
            value.fetch()

    def _keep_only(self, staying: Container[tuple[Place, Value]]) -> None:
        for place, value in sorted(self._held.items(), key=lambda held: held[0]):
            if (place, value) not in staying:
                value.fetch()
                del self._held[place]
