"""Describes the lanes in lockstep, from their operands to a result, an access or a branch."""

from typing import Any

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.pipeline import delayed, flow, named
from tpugen_simt.rtl.coalescer import access_layout
from tpugen_simt.rtl.collector import collected_layout
from tpugen_simt.rtl.common import (
    FAULT,
    OPERATION,
    PC_BITS,
    Unit,
    copy,
    layout,
    report,
    result_layout,
)
from tpugen_simt.rtl.lane import DIVISION_CYCLES, Lane
from tpugen_simt.rtl.reconvergence import moved_layout
from tpugen_simt.rtl.shared import SharedMemory
from tpugen_simt.spec import CODE_BYTES, SHARED_ROWS, SPACE_BITS, Cause, SimtConfig, Space


class Execution(wiring.Component):
    """Every result takes five cycles, so no two meet at the register file.

    A division holds the first stage. The second is held by each further pass through shared
    memory, and by a full coalescer. Whatever follows them waits too.
    """

    def __init__(self, config: SimtConfig) -> None:
        self.config = config
        super().__init__(
            {
                "collected": In(stream.Signature(collected_layout(config))),  # with its operands
                "result": Out(flow(result_layout(config))),  # to the register file
                "access": Out(stream.Signature(access_layout(config))),  # to the window
                "moved": Out(flow(moved_layout(config))),  # where a control instruction leads
                "conflict": Out(1),  # shared memory needs another pass
                "banks_used": Out(range(config.banks + 1)),  # of shared memory
                "fault": Out(FAULT),  # a bad address or target
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, given = self.config, self.collected
        lanes = [Lane() for _ in range(config.lanes)]
        first = Signal(collected_layout(config), reset_less=True)
        has_first = Signal()
        shape = layout(config, pc=PC_BITS, operation=OPERATION, rd=5, calls=1, returns=1)
        second = Signal(shape, reset_less=True)
        has_second = Signal()
        second_free = Signal()

        steps = Signal(range(DIVISION_CYCLES + 1))
        is_division = has_first & (first.operation.unit == Unit.DIVIDE)
        divides = named(m, is_division & (steps != DIVISION_CYCLES), "divides")
        m.d.comb += given.ready.eq(~has_first | (second_free & ~divides))
        m.d.sync += steps.eq(Mux(given.ready, 0, steps + divides))
        with m.If(given.ready):
            m.d.sync += [has_first.eq(given.valid), first.eq(given.payload)]
        with m.If(second_free):
            m.d.sync += [has_second.eq(has_first & ~divides), *copy(second, first)]
        for number, lane in enumerate(lanes):
            m.submodules[f"lane_{number}"] = lane
            m.d.comb += [
                Cat(lane.a, lane.b, lane.c).eq(Cat(each[number] for each in first.operands)),
                lane.operation.eq(first.operation),
                lane.starts.eq(steps == 0),
                lane.divides.eq(divides),
                lane.advance.eq(second_free),
                lane.later.eq(second.operation),
            ]

        self._branch(m, lanes, second, has_second)
        self._access(m, lanes, second, has_second, second_free)
        return m

    def _branch(self, m: Module, lanes: list[Lane], second: Any, valid: Value) -> None:
        unit = second.operation.unit
        moved = Signal(moved_layout(self.config))
        top = CODE_BYTES.bit_length() - 1
        strays = Cat(lane.goes & (lane.value[1] | lane.value[top:].any()) for lane in lanes)
        is_bad = named(m, valid & (strays & second.mask).any(), "jumps_out")
        report(m, self.fault, second.pc, [(is_bad, Cause.JUMP_RANGE)])
        following = named(m, second.pc + 1, "following")
        for target, lane in zip(moved.targets, lanes, strict=True):
            m.d.comb += target.eq(Mux(lane.goes, lane.value[2:top], following))
        m.d.comb += [
            *copy(moved, second),
            moved.waits.eq(unit == Unit.BARRIER),
            moved.ends.eq(unit == Unit.EXIT),
            self.moved.payload.eq(delayed(m, moved, name="moved")),
        ]
        m.d.sync += self.moved.valid.eq(valid & (unit >= Unit.BRANCH) & ~is_bad)

    def _access(
        self, m: Module, lanes: list[Lane], second: Any, valid: Value, free: Signal
    ) -> None:
        """Lanes of one access may go to shared memory and to the window. The former go first."""
        m.submodules.shared = shared = SharedMemory(self.config)
        unit, funct3, access = second.operation.unit, second.operation.funct3, self.access
        loads, stores = unit == Unit.LOAD, unit == Unit.STORE
        active = named(m, Mux(valid & (loads | stores), second.mask, 0), "accessing")
        is_far = named(m, Cat(lane.value[SPACE_BITS:] == Space.WINDOW for lane in lanes), "is_far")
        is_bad = self._place(m, lanes, second, active, shared)
        served = Signal(len(lanes))
        m.d.sync += served.eq(Mux(free, 0, served | shared.served))
        goes_far = named(m, (active & is_far).any(), "goes_far")
        m.d.comb += [
            shared.waiting.eq(active & ~is_far & ~served),
            shared.stores.eq(stores),
            shared.funct3.eq(funct3),
            free.eq(~shared.again & (access.ready | ~goes_far)),
            access.valid.eq(goes_far & ~shared.again & ~is_bad & (self.fault.cause == Cause.NONE)),
            *copy(access.payload, second, "mask"),
            access.payload.mask.eq(active & is_far),
            access.payload.stores.eq(stores),
            access.payload.funct3.eq(funct3),
            self.conflict.eq(shared.conflict),
            self.banks_used.eq(shared.banks_used),
        ]
        for number, lane in enumerate(lanes):
            m.d.comb += [
                access.payload.offsets[number].eq(lane.value),
                access.payload.words[number].eq(lane.word),
            ]
        self._write_back(m, lanes, second, valid, shared, last=~shared.again & ~goes_far)

    def _write_back(
        self,
        m: Module,
        lanes: list[Lane],
        second: Any,
        valid: Value,
        shared: SharedMemory,
        last: Value,
    ) -> None:
        """Each pass of a load writes the lanes that it served. Other results keep in step."""
        loads = second.operation.unit == Unit.LOAD
        head = Signal(layout(self.config, rd=5, last=1, loads=1))
        m.d.comb += [
            *copy(head, second, "mask"),
            head.mask.eq(Mux(loads, shared.served, second.mask)),
            head.last.eq(last),
            head.loads.eq(loads),
        ]
        head = delayed(m, head, shared.LATENCY, name="head")
        result = Signal(result_layout(self.config), reset_less=True)
        m.d.sync += copy(result, head)
        for number, lane in enumerate(lanes):
            computed = delayed(m, lane.result, shared.LATENCY - 1, name="computed")
            m.d.comb += shared.data[number].eq(computed)
            m.d.sync += result.words[number].eq(Mux(head.loads, shared.loaded[number], computed))
        writes = valid & second.rd.any() & (~loads | shared.waiting.any())
        writes = delayed(m, writes, shared.LATENCY + 1, name="writes", reset=True)
        m.d.comb += [self.result.valid.eq(writes), self.result.payload.eq(result)]

    def _place(
        self, m: Module, lanes: list[Lane], second: Any, active: Value, shared: SharedMemory
    ) -> Value:
        """Finds each lane's place in shared memory, and returns whether any address is bad."""
        config, funct3 = self.config, second.operation.funct3
        wrong: dict[Cause, list[Value]] = {}
        for number, (lane, place) in enumerate(zip(lanes, shared.places, strict=True)):
            space, offset = lane.value[SPACE_BITS:], lane.value[:SPACE_BITS]
            depth, depth_bits = ~offset[2:], (config.stack_bytes // 4).bit_length()
            row = Cat(second.warp, depth[:depth_bits]) + SHARED_ROWS
            in_stack = Cat(offset[:2], C(number, len(place.bank)), row)
            shared_bits = config.shared_bytes.bit_length() - 1
            m.d.comb += place.eq(Mux(space == Space.STACK, in_stack, offset[:shared_bits]))
            is_too_deep = depth[depth_bits:].any() | (depth[:depth_bits] >= config.stack_bytes // 4)
            for cause, holds in {
                Cause.MISALIGNED: (offset[0] & funct3[:2].any()) | (offset[1] & funct3[1]),
                Cause.WINDOW_RANGE: space == Space.CODE,
                Cause.SHARED_RANGE: (space == Space.SHARED) & offset[shared_bits:].any(),
                Cause.STACK_RANGE: (space == Space.STACK) & is_too_deep,
            }.items():
                wrong.setdefault(cause, []).append(holds)
        cases = [
            (named(m, (Cat(x) & active).any(), cause.name.lower()), cause)
            for cause, x in wrong.items()
        ]
        report(m, self.fault, second.pc, cases)
        return Cat(holds for holds, _ in cases).any()
