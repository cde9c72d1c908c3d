"""Gives each storage a place: in the unified buffer while there is room, or else in the window."""

from dataclasses import dataclass

from tpugen.compiler.allocation import Allocation, require_window
from tpugen.compiler.floats.kernels import Kernel, Storage
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.registers import PROGRAM_ALIGNMENT


@dataclass
class _Heap:
    """First fit, from `start` up."""

    start: int
    live: list[Storage]

    def place_for(self, size: int) -> int:
        free = self.start
        for other in sorted(self.live, key=lambda storage: storage.address):
            if other.address - free >= size:
                break
            free = _end(other)
        return free

    @property
    def top(self) -> int:
        return max(map(_end, self.live), default=self.start)


def _end(storage: Storage) -> int:
    end = storage.address + storage.values.nbytes
    return end + -end % (PROGRAM_ALIGNMENT if storage.on_host else 4)


def allocate(kernels: list[Kernel], exposed: list[Storage], config: Config) -> Allocation:
    """Sets each storage's `on_host` and `address`. A quarter of the buffer is always scratch."""
    if config.buffer_bytes < (least := 1024 * config.banks):
        raise InputError(
            f"for floats on a {config.array} array, buffer_bytes must be {least} or more"
        )
    last_uses = {view.storage: n for n, kernel in enumerate(kernels) for view in kernel.views}
    constants, end = bytearray(), 0
    for storage in (*(storage for storage in last_uses if storage.constant), *exposed):
        storage.address = end
        if storage.constant:
            constants += bytes(end - len(constants)) + storage.values.tobytes()
        end = _end(storage)

    placed, scratch = {storage for storage in last_uses if storage.constant or storage.exposed}, []
    buffer, window = _Heap(0, []), _Heap(end, [])
    for number, kernel in enumerate(kernels):
        for storage in (view.storage for view in kernel.views if view.storage not in placed):
            size = storage.values.nbytes
            storage.on_host = buffer.place_for(size) + size > config.buffer_bytes * 3 // 4
            heap = window if storage.on_host else buffer
            storage.address = heap.place_for(size)
            heap.live.append(storage)
            placed.add(storage)
        # PUSH_WEIGHTS reads whole rows, which may run on past the last.
        scratch.append(range(buffer.top, config.buffer_bytes - config.banks))
        end = max(end, window.top)
        for heap in (buffer, window):
            heap.live = [storage for storage in heap.live if last_uses[storage] > number]
    require_window(end)
    return Allocation(scratch, bytes(constants), end)
