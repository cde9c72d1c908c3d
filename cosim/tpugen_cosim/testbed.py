"""Wraps the native simulator with what a test varies and checks: power-up, timing, addresses."""

import dataclasses
import random
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Self
from unittest import mock

from tpugen.compiler.image.binary import Binary
from tpugen.golden.machine import Machine
from tpugen.runtime.device import Memory
from tpugen.runtime.driver import Driver
from tpugen.spec import isa, registers
from tpugen.spec.cmem import CMEM
from tpugen.spec.config import Config
from tpugen.spec.encoding import format_of
from tpugen.spec.errors import CheckError
from tpugen.spec.far import FAR, is_far
from tpugen.spec.faults import Cause, DeviceFault
from tpugen.spec.files import PathLike
from tpugen.spec.isa import Unit
from tpugen.spec.registers import PAGE_BYTES, Command, Counters
from tpugen_cosim.programs.assembly import Outcome, golden_outcome
from tpugen_cosim.rtl_device import Request, RtlDevice
from tpugen_cosim.sources import AS_GENERATED, Variant, power_up_arguments

_HANG_CYCLES = 5_000_000  # several times what the longest program takes, with the worst stalls
_LOOP_CYCLES = 100_000
_ADDRESSING = (isa.Transfer, isa.ReadWeights, isa.Indexed, isa.FillCmem)


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise CheckError(complaint)


def _golden_run(binary: Binary, config: Config) -> tuple[Outcome, list[isa.Instruction]]:
    """Returns the golden model's outcome, and the instructions that it ran, in their order."""
    executed, execute = list[isa.Instruction](), Machine.execute

    def noted(machine: Machine, op: isa.Instruction) -> None:
        executed.append(op)
        execute(machine, op)

    with mock.patch.object(Machine, "execute", noted):
        return golden_outcome(binary, config), executed


def _with_addresses(code: bytes, config: Config, moved: Callable[[str, int], int]) -> bytes:
    """Returns the code with each `host` address, and each `first` row of weights, moved."""
    kinds, result = {kind.opcode: kind for kind in isa.instructions(config)}, bytearray()
    while (start := len(result)) < len(code):
        layout = format_of(kind := kinds[code[start] % (1 << isa.OPCODE_BITS)], config)
        bits = int.from_bytes(
            code[start : start + (size := layout.words * isa.WORD_BYTES)], "little"
        )
        for field in layout.fields if issubclass(kind, _ADDRESSING) else ():
            if field.name in ("host", "first"):
                old = field.unpack(bits)
                bits ^= field.pack(old) ^ field.pack(moved(field.name, old))
        result += bits.to_bytes(size, "little")
    return bytes(result)


class Testbed(RtlDevice):
    """Runs programs on the native simulator, and checks each run.

    `seed` gives the state at power-up, and every random choice after that.
    """

    __test__ = False

    def __init__(
        self,
        config: Config,
        seed: int,
        variant: Variant = AS_GENERATED,
        trace: PathLike | None = None,
    ) -> None:
        self.config, self.random = config, random.Random(seed)
        arguments = (*variant.arguments, *power_up_arguments(seed))
        self._variant = dataclasses.replace(variant, arguments=arguments)
        super().__init__(config, trace=trace, watch=True)
        self.driver = Driver(self)
        require(self.driver.config.core == config.core, "the core misreports its configuration")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def wait_for_interrupt(self) -> bool:
        require(self._ask(Request.WAIT, _HANG_CYCLES), "the core hangs")
        self._cycles = self._ask(Request.READ_CLOCK) - self._started_at
        return True

    def vary_timing(self) -> None:
        pick = self.random
        latency, stalls = pick.choice([1, pick.randint(2, 70), 300]), pick.choice([0, 0, 35, 70])
        self.set_timing(latency=latency, stall_percent=stalls, seed=pick.getrandbits(30))

    def must_equal_golden(self, binary: Binary) -> None:
        """Checks a run against the golden model, with the memories at random addresses."""
        expected, executed = _golden_run(binary, self.config)
        goes_far = any(is_far(op, self.config) for op in executed)
        counters = self.driver.execute(self._load_far_away(binary, goes_far))
        got = Outcome.of(counters, self, binary)
        require(got.counters == expected.counters, f"{got.counters} is not {expected.counters}")
        data = got.window[: binary.code_offset]
        require(expected.window.startswith(data), "host memory differs from golden's")
        require(got.weights == expected.weights, "weight memory differs from golden's")
        self._must_not_stray()
        self._must_account_for_its_cycles(counters)
        self._must_keep_order(executed)

    def must_fault(self, binary: Binary, cause: Cause, index: int, weight_rows: int = 0) -> None:
        fault = self.must_end(binary, weight_rows)
        found = fault and (fault.cause, fault.index)
        require(found == (cause, index), f"{fault} is not {DeviceFault(cause, index)}")

    def must_end(self, binary: Binary, weight_rows: int = 0) -> DeviceFault | None:
        """Runs a program, and returns its fault, or None if it halts.

        The program must end in one of those ways, and make no access outside its memories, whatever
        is granted.
        """
        self.driver.load(binary := dataclasses.replace(binary))
        if weight_rows:
            self.write_register(registers.WEIGHT_ROWS.offset, weight_rows)
        fault = None
        try:
            self._run_or_abort(binary)
        except DeviceFault as error:
            fault = error
        # The window's last word may run on past it.
        spare = -binary.window_bytes % self.config.host_port_bytes
        guards = self.read_memory(Memory.HOST, binary.window_bytes, spare)
        require(not any(guards), "the core wrote outside its window")
        self._must_not_stray()
        return fault

    def _run_or_abort(self, binary: Binary) -> None:
        """Runs the loaded program, and aborts it if it goes on for long.

        A mutated loop may never end, and the core must then answer to ABORT.
        """
        self.write_register(registers.COMMAND.offset, Command.START)
        for _ in range(_HANG_CYCLES // _LOOP_CYCLES):
            if self._ask(Request.WAIT, _LOOP_CYCLES):
                self.driver.finish()
                return
            if self.driver.read(registers.DISPATCHED)[0] > len(binary.code) // isa.WORD_BYTES:
                self.write_register(registers.COMMAND.offset, Command.ABORT)
        raise CheckError("the core hangs")

    def _load_far_away(self, binary: Binary, goes_far: bool) -> Binary:
        """Loads the program with its memories at random addresses, and returns the new binary.

        The window and the weights start with unmapped space, which the program's addresses are
        moved to skip.
        """
        pick, weight_rows = self.random, len(binary.weights) // self.config.cols
        reach = CMEM if self.config.cmem_bytes else 1 << self.config.offset_bits
        room = FAR - len(binary.weights) if self.config.far_row_bytes else reach
        gap = pick.randrange(0, room - binary.window_bytes, PAGE_BYTES) * pick.getrandbits(1)
        gap *= not self.config.cmem_bytes  # a scalar may take any transfer there, so none can move
        rows = gap // self.config.far_row_bytes if goes_far else pick.randrange(reach - weight_rows)
        window = pick.randrange(0, (1 << 64) - (1 << 33), PAGE_BYTES)
        self._window_address, self._first_weight = window + gap, rows * self.config.cols

        def moved(name: str, value: int) -> int:
            return (value + gap) % (1 << 32) if name == "host" else value + rows * (value < reach)

        code = _with_addresses(binary.code, self.config, moved)
        self.driver.load(binary := dataclasses.replace(binary, code=code))
        self._first_weight = 0
        grant = {
            registers.WINDOW_LOW: window % (1 << 32),
            registers.WINDOW_HIGH: window >> 32,
            registers.WINDOW_BYTES: gap + binary.window_bytes,
            registers.PROGRAM_OFFSET: gap + binary.code_offset,
            registers.WEIGHT_ROWS: rows + weight_rows,
        }
        for register, value in grant.items():
            self.write_register(register.offset, value)
        return binary

    def _must_not_stray(self) -> None:
        require(not self._ask(Request.COUNT_STRAYS), "the core left its window or its weights")

    def _must_account_for_its_cycles(self, counters: Counters) -> None:
        kinds = (counters.array_active, counters.weight_stall, counters.weight_shift)
        require(counters.cycles == self._cycles, f"{counters} in {self._cycles} cycles")
        require(counters.cycles == sum(kinds) + counters.other, f"{counters} do not add up")
        active = sum(stop - start for start, stop in self.activity().array)
        require(counters.array_active == active, f"{counters}, and the probe shows {active}")

    def _must_keep_order(self, program: list[isa.Instruction]) -> None:
        """Checks by the probe that the core ran the instructions that the golden model ran.

        Each must have started after its tokens and after any barrier.
        """
        spans = {unit: deque(own) for unit, own in self.activity().units.items()}
        tokens: dict[tuple[Unit, Unit], deque[int]] = defaultdict(deque)
        barrier = latest = 0
        for index, op in enumerate(program):
            if not isinstance(op, isa.Queued):
                barrier = latest if isinstance(op, isa.Barrier) else barrier
                continue
            require(spans[op.unit], f"the probe misses instruction {index}")
            start, stop = spans[op.unit].popleft()
            given = [tokens[unit, op.unit].popleft() for unit in Unit if op.wait >> unit & 1]
            require(max([barrier, *given]) < start < stop, f"instruction {index} started early")
            for unit in (unit for unit in Unit if op.signal >> unit & 1):
                tokens[op.unit, unit].append(stop)
            latest = max(latest, stop)
        require(not any(spans.values()), "the probe shows an instruction too many")
        (dispatched,) = self.driver.read(registers.DISPATCHED)
        require(dispatched == len(program) - 1, f"DISPATCHED is {dispatched}")
