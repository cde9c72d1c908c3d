"""Compiles a kernel, and lays out the window for one run of it."""

import numbers
import string
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpugen.spec.errors import InputError
from tpugen.spec.isa import WORD_BYTES
from tpugen_cosim.cross import memory_image
from tpugen_simt import isa
from tpugen_simt.isa import Instruction
from tpugen_simt.spec import CODE_BYTES, SPACE_BITS, SimtConfig, Space

Array = NDArray[Any]
KERNELS = Path(__file__).with_name("kernels")
MOST_ARGUMENTS = 8
_ENTRY = 4 * (2 * MOST_ARGUMENTS + 4)  # the code that calls the kernel lies below it
_ALIGNMENT = 256  # of an array: the largest segment
# Threads meet again at the higher address, so blocks must stay in the order of the source.
_FLAGS = ("-fomit-frame-pointer", "-Wno-error", "-mllvm", "-disable-block-placement")


@dataclass(frozen=True)
class Kernel:
    """`image` is the start of the window: `CODE_BYTES` for the code, and then any data."""

    config: SimtConfig
    image: bytes


def compile_kernel(source: str, config: SimtConfig, **defines: int) -> Kernel:
    """`source` is C that has a function `kernel`, and may include `simt.h` and `tiles.h`."""
    script = string.Template((KERNELS / "link.ld").read_text()).substitute(
        code_bytes=CODE_BYTES,
        entry=_ENTRY,
        shared=Space.SHARED.base,
        shared_bytes=config.shared_bytes,
        window=Space.WINDOW.base,
    )
    files = {path.name: path.read_bytes() for path in sorted(KERNELS.glob("*.h"))}
    files |= {"kernel.c": source.encode(), "link.ld": script.encode()}
    macros = {
        "LANES": config.lanes,
        "WARPS": config.warps,
        "SHARED_BYTES": config.shared_bytes,
    } | defines
    flags = [*_FLAGS, *(f"-D{name}={value}" for name, value in macros.items())]
    return Kernel(config, memory_image("the kernel", files, flags))


class Launch:
    """Holds a window with the kernel, the code that calls it, and its arguments' arrays."""

    def __init__(self, kernel: Kernel, arguments: Sequence[Array | int]) -> None:
        if len(arguments) > MOST_ARGUMENTS:
            raise InputError(
                f"a kernel takes at most {MOST_ARGUMENTS} arguments, not {len(arguments)}"
            )
        self.window, self._arrays = bytearray(_aligned(kernel.image)), list[tuple[int, Array]]()
        call = [Instruction("addi", isa.SP)]
        for number, argument in enumerate(arguments):
            call += isa.constant(isa.A0 + number, self._value_of(argument))
        call += [Instruction("jal", isa.RA, immediate=_ENTRY - 4 * len(call)), Instruction("ecall")]
        self.window[: 4 * len(call)] = isa.assemble(call)
        used = len(self.window[:CODE_BYTES].rstrip(b"\0"))
        self.code_bytes = used + -used % WORD_BYTES

    def arrays_in(self, window: bytes) -> list[Array]:
        """Returns the arrays among the arguments, as that window has them."""
        return [
            np.frombuffer(window, like.dtype, like.size, offset).reshape(like.shape).copy()
            for offset, like in self._arrays
        ]

    def _value_of(self, argument: object) -> int:
        if isinstance(argument, numbers.Integral) and -(1 << 31) <= int(argument) < 1 << 32:
            return int(argument)
        if not isinstance(argument, np.ndarray) or argument.dtype.kind not in "biuf":
            raise InputError(
                f"a kernel takes arrays of numbers and 32-bit integers, not {argument!r:.60}"
            )
        offset = len(self.window)
        if offset + argument.nbytes > 1 << SPACE_BITS:
            raise InputError("a kernel's arrays must fit in a window of 1 GiB")
        self._arrays.append((offset, argument.astype(argument.dtype.newbyteorder("<"), copy=False)))
        self.window += _aligned(self._arrays[-1][1].tobytes())
        return Space.WINDOW.base + offset


def _aligned(content: bytes) -> bytes:
    return content + bytes(-len(content) % _ALIGNMENT)
