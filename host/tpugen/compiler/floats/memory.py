"""Gives each storage a place: in the unified buffer while there is room, or else in the window."""

from tpugen.compiler.allocation import Allocation, require_window
from tpugen.compiler.floats.kernels import Kernel, Product, Storage
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.registers import PROGRAM_ALIGNMENT


def allocate(kernels: list[Kernel], exposed: list[Storage], config: Config) -> Allocation:
    """Sets each storage's `on_host` and `address`. A quarter of the buffer is always scratch."""
    if config.buffer_bytes < (least := 1024 * config.banks):
        raise InputError(
            f"for floats on a {config.array} array, buffer_bytes must be {least} or more"
        )
    lives: dict[Storage, slice] = {}
    for number, kernel in enumerate(kernels):
        for storage in (view.storage for view in kernel.views):
            lives[storage] = slice(lives[storage].start if storage in lives else number, number + 1)
    constants, fixed = bytearray(), 0
    for storage in (*(storage for storage in lives if storage.constant), *exposed):
        storage.address = fixed
        if storage.constant:
            constants += bytes(fixed - len(constants)) + storage.values.tobytes()
        fixed = _end(storage)

    # A product reads its left operand again for each group of columns, so those come first.
    single = (part for kernel in kernels for part in getattr(kernel, "parts", [kernel]))
    reused = {kernel.x.storage for kernel in single if isinstance(kernel, Product)}
    movable = (storage for storage in lives if not (storage.constant or storage.exposed))
    buffer, window = ([list[Storage]() for _ in kernels] for _ in range(2))
    for storage in sorted(movable, key=lambda own: (own not in reused, -own.values.nbytes)):
        life, size = lives[storage], storage.values.nbytes
        storage.address = _first_fit(buffer[life], size, 0)
        storage.on_host = storage.address + size > config.buffer_bytes * 3 // 4
        if storage.on_host:
            storage.address = _first_fit(window[life], size, fixed)
        for live in (window if storage.on_host else buffer)[life]:
            live.append(storage)
    # PUSH_WEIGHTS reads whole rows, which may run on past the last.
    stop = config.buffer_bytes - config.banks
    scratch = [range(max(map(_end, live), default=0), stop) for live in buffer]
    require_window(end := max((_end(own) for live in window for own in live), default=fixed))
    return Allocation(scratch, bytes(constants), end)


def _first_fit(lives: list[list[Storage]], size: int, free: int) -> int:
    for other in sorted({own for live in lives for own in live}, key=lambda own: own.address):
        if other.address - free >= size:
            break
        free = max(free, _end(other))
    return free


def _end(storage: Storage) -> int:
    end = storage.address + storage.values.nbytes
    return end + -end % (PROGRAM_ALIGNMENT if storage.on_host else 4)
