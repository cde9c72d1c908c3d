"""The C runtime as a library, in a system whose core is the golden model.

Nothing is coherent: the core sees only what was cleaned, and the CPU only what was invalidated.
"""

import ctypes as c
import functools
import mmap
import subprocess

import numpy as np

from tpugen import Config, Memory
from tpugen.compiler.image.entries import gathered
from tpugen.compiler.image.layout import Role
from tpugen.compiler.image.reader import Image
from tpugen.firmware.support import RUNTIME, arena_bytes, image_of, numbers_by_role
from tpugen.runtime.golden_device import GoldenDevice
from tpugen.spec import registers
from tpugen.spec.header import c_header
from tpugen_cosim.cache import cached, digest

STRICTLY = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
BUS_OFFSET = 1 << 50  # so that a CPU's address would not do
POINTER, SIZE, WORD = c.c_void_p, c.c_size_t, c.c_uint32


def write_runtime(folder):
    """Returns the names of its C files."""
    for path in RUNTIME:
        (folder / path.name).write_bytes(path.read_bytes())
    (folder / "tpu_registers.h").write_text(c_header(Config()))
    return [path.name for path in RUNTIME if path.suffix == ".c"]


@functools.cache
def library():
    def build(folder):
        command = ["cc", *STRICTLY, "-O2", "-shared", "-fPIC", *write_runtime(folder)]
        subprocess.run(command, cwd=folder, check=True)

    key = digest(c_header(Config()), *(path.read_bytes() for path in RUNTIME))
    runtime = c.CDLL(cached(f"runtime/{key}", build) / "a.out")
    runtime.tpu_status_name.restype, runtime.tpu_arena_bytes.restype = c.c_char_p, WORD
    runtime.tpu_input.restype = runtime.tpu_output.restype = POINTER
    return runtime


class Platform(c.Structure):
    _fields_ = (
        ("read", c.CFUNCTYPE(WORD, POINTER, WORD)),
        ("write", c.CFUNCTYPE(None, POINTER, WORD, WORD)),
        ("clean", c.CFUNCTYPE(None, POINTER, SIZE, SIZE)),
        ("invalidate", c.CFUNCTYPE(None, POINTER, SIZE, SIZE)),
        ("wait", c.CFUNCTYPE(None, POINTER, POINTER)),
        ("bus_address", c.CFUNCTYPE(c.c_uint64, POINTER, SIZE)),
        ("context", POINTER),
        ("takes_interrupt", c.c_int),
    )


class Device(c.Structure):
    _fields_ = (
        ("platform", POINTER),
        *((x, WORD) for x in ("timeout", "cause", "index", "events")),
        ("warm", POINTER),
    )


class Source(c.Structure):
    _fields_ = (("image", POINTER), ("bytes", SIZE), ("kernels", POINTER))


def named(status):
    return library().tpu_status_name(status).decode()


class System:
    """A run ends at the `delay`th call of `wait`. `shown` replaces what registers read."""

    def __init__(self, config=None, *, takes_interrupt=False, delay=2):
        self.config, self.delay, self.shown = config or Config(), delay, {}
        self.core, self.written, self.waits, self.interrupts = GoldenDevice(config), {}, None, 0
        self.cached = mmap.mmap(-1, 1 << 22)
        self.cached.write(b"\xa5" * len(self.cached))
        self.memory, self.used = bytearray(b"\x5a" * len(self.cached)), 0
        self.base = c.addressof(c.c_char.from_buffer(self.cached))
        hooks = (kind(getattr(self, name)) for name, kind in Platform._fields_[:6])
        self.platform, self.device = Platform(*hooks, None, takes_interrupt), Device()

    def open(self):
        return named(library().tpu_open(c.byref(self.device), c.byref(self.platform)))

    def allocate(self, size):
        start, self.used = self.used, self.used + size + -size % 4096 + 4096
        return self.base + start

    def read(self, _, offset):
        return self.shown.get(offset, self.core.read_registers(offset, 1)[0])

    def write(self, _, offset, value):
        self.written[offset] = value
        if (offset, value) == (registers.COMMAND.offset, registers.Command.START):
            self.waits = self.delay
        elif offset < registers.WEIGHTS_LOW.offset and offset != registers.WINDOW_LOW.offset:
            self.core.write_register(offset, value)

    def bus_address(self, _, address):
        return address + BUS_OFFSET

    def clean(self, _, address, size):
        span = slice(address - self.base, address - self.base + size)
        self.memory[span] = self.cached[span]

    def invalidate(self, _, address, size):
        span = slice(address - self.base, address - self.base + size)
        self.cached[span] = bytes(self.memory[span])

    def wait(self, *_):
        self.waits -= 1
        if self.waits == 0:
            self._run()
        if self.core.wait_for_interrupt():
            self.interrupts += 1
            library().tpu_interrupt(c.byref(self.device))

    def _span(self, low, size):
        start = (self.written[low.offset + 4] << 32) + self.written[low.offset] - BUS_OFFSET
        return slice(start - self.base, start - self.base + size)

    def _run(self):
        core, config = self.core, self.config
        size, rows = (
            self.written[x.offset] for x in (registers.WINDOW_BYTES, registers.WEIGHT_ROWS)
        )
        window = self._span(registers.WINDOW_LOW, size)
        weights = self.memory[self._span(registers.WEIGHTS_LOW, rows * config.weight_pitch)]
        core.reserve(size, rows * config.cols)
        core.write_memory(Memory.HOST, 0, bytes(self.memory[window]))
        core.write_memory(
            Memory.WEIGHTS, 0, gathered(bytes(weights), config.cols, config.weight_pitch)
        )
        core.write_register(registers.COMMAND.offset, registers.Command.START)
        self.memory[window] = core.read_memory(Memory.HOST, 0, size)


class Model:
    """`status` is that of its load."""

    def __init__(self, system, program, *, content=None, short=0, skew=(0, 0), kernels=True):
        self.image, self.state = Image(image_of(program)), (c.c_uint64 * 8)()
        content, arena = content or image_of(program), arena_bytes(self.image)
        self.at = system.allocate(len(content)) + skew[0]
        c.memmove(self.at, content, len(content))
        listed = c.addressof(POINTER.in_dll(library(), "tpu_all_kernels")) if kernels else None
        source, room = Source(self.at, len(content), listed), system.allocate(arena) + skew[1]
        arguments = (c.byref(system.device), c.byref(source), POINTER(room), SIZE(arena - short))
        self.status = named(library().tpu_load(self.state, *arguments))

    def run(self, *inputs):
        """Its outputs, or the name of its error."""
        for number, x in enumerate(inputs):
            c.memmove(library().tpu_input(self.state, number), x.tobytes(), x.nbytes)
        if status := library().tpu_run(self.state):
            return named(status)
        tensors = map(self.image.tensor, numbers_by_role(self.image, Role.OUTPUT))
        return [
            np.frombuffer(
                c.string_at(library().tpu_output(self.state, n), x.nbytes), x.dtype
            ).reshape(x.shape)
            for n, x in enumerate(tensors)
        ]


def from_c(program, *inputs):
    system = System(program.config)
    assert system.open() == "TPU_OK"
    model = Model(system, program)
    assert model.status == "TPU_OK"
    return model.run(*inputs)
