"""Tracks where each thread is, chooses which of a warp's threads go next, and keeps the barrier."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.pipeline import delayed, flow, named
from tpugen_simt.rtl.common import FAULT, PC_BITS, Table, each_lane, layout, only, report
from tpugen_simt.spec import DEPTH_BITS, Cause, SimtConfig

# A thread is stopped while its `phase` is not the core's.
_THREAD = data.StructLayout({"pc": PC_BITS, "depth": DEPTH_BITS, "phase": 1})
_LEVELS_A_CYCLE = 2


def moved_layout(config: SimtConfig) -> data.StructLayout:
    flags = dict.fromkeys(("calls", "returns", "waits", "ends"), 1)
    return layout(config, pc=PC_BITS, targets=each_lane(config, PC_BITS), **flags)


def threads_signature(config: SimtConfig) -> wiring.Signature:
    return wiring.Signature(
        {
            "resume": In(config.warps),  # for a cycle: those warps have a new place
            "resume_warp": Out(range(config.warps)),  # asks for one's
            "resume_pc": In(PC_BITS),  # at once
            "warp": Out(range(config.warps)),  # asks which of its threads
            "pc": Out(PC_BITS),  # can run from here
            "present": In(config.lanes),  # at once
        }
    )


class Reconvergence(wiring.Component):
    """Every thread has its own pc. After a branch, the warp takes the lowest of its deepest call.

    Those that lag thus catch up with those that wait further on, with no help from the compiler.
    The barrier opens when every thread has come to one, and the run ends when each has ended.
    """

    def __init__(self, config: SimtConfig) -> None:
        self.config = config
        super().__init__(
            {
                "moved": In(flow(moved_layout(config))),  # the threads of a control instruction
                "threads": In(threads_signature(config)),  # to the fetcher
                "has_ended": Out(1),  # every thread has
                "fault": Out(FAULT),  # one thread waits, and another has ended
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, moved, asker = self.config, self.moved.payload, self.threads
        table = Table(m, each_lane(config, _THREAD), config.warps, "thread")
        phase = Signal()
        started = Signal(range(config.warps + 1))
        starting = named(m, started != config.warps, "starting")  # each warp's threads go to zero
        m.d.sync += started.eq(started + starting)
        warp = named(m, Mux(starting, started, moved.warp)[: len(moved.warp)], "warp")
        valid = named(m, starting | self.moved.valid, "valid")

        before = table.read(warp)
        after = Signal(each_lane(config, _THREAD))
        for lane, (old, new) in enumerate(zip(before, after, strict=True)):
            with m.If(~starting):
                m.d.comb += new.eq(old)
                with m.If(moved.mask[lane]):
                    m.d.comb += [
                        new.pc.eq(moved.targets[lane]),
                        new.depth.eq(old.depth + moved.calls - moved.returns),
                        new.phase.eq(phase ^ (moved.waits | moved.ends)),
                    ]
        table.write(warp, after, valid)
        here = ((x.pc == asker.pc) & (x.phase == phase) for x in table.read(asker.warp))
        m.d.comb += asker.present.eq(Cat(here))

        first, cycles = self._least(m, [Cat(x.pc, ~x.depth, x.phase != phase) for x in after])
        warp = delayed(m, warp, cycles, name="decided_warp")
        valid = delayed(m, valid, cycles, name="decided", reset=True)
        places = Table(m, PC_BITS, config.warps, "resume_pc")
        places.write(warp, first[:PC_BITS], valid)
        m.d.comb += asker.resume_pc.eq(places.read(asker.resume_warp))
        self._barrier(m, phase, only(warp, config.warps, valid), stops=first[-1])
        return m

    def _least(self, m: Module, keys: list[Any]) -> tuple[Value, int]:
        """Returns it, and the cycles that it takes."""
        level = 0
        while True:
            is_registered = level % _LEVELS_A_CYCLE == 0
            keys = [
                delayed(m, key, name=f"key_{level}")
                if is_registered
                else named(m, key, f"key_{level}")
                for key in keys
            ]
            if len(keys) == 1:
                return keys[0], level // _LEVELS_A_CYCLE + 1
            pairs = [keys[n : n + 2] for n in range(0, len(keys), 2)]
            keys, level = [Mux(x[0] < x[1], *x) if x[1:] else x[0] for x in pairs], level + 1

    def _barrier(self, m: Module, phase: Signal, decided: Value, stops: Value) -> None:
        moved = self.moved.payload
        stopped = Signal(self.config.warps)
        some_wait = Signal()
        some_ended = Signal()
        waits, ends = (self.moved.valid & flag for flag in (moved.waits, moved.ends))
        opens = named(m, stopped.all() & ~some_ended, "opens")
        m.d.sync += [
            stopped.eq(Mux(opens, 0, stopped | Mux(stops, decided, 0))),
            phase.eq(phase ^ opens),
            some_wait.eq(some_wait & ~opens | waits),
            some_ended.eq(some_ended | ends),
        ]
        m.d.comb += [
            self.threads.resume.eq(Mux(opens, stopped, Mux(stops, 0, decided))),
            self.has_ended.eq(stopped.all() & ~some_wait),
        ]
        never_fills = waits & some_ended | ends & some_wait
        report(m, self.fault, moved.pc, [(never_fills, Cause.DEADLOCK)])
