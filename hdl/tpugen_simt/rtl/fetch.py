"""Describes the program's memory, and the fetch of each warp's next instruction."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.isa import WORD_BYTES
from tpugen.spec.registers import PROGRAM_ALIGNMENT
from tpugen_hdl.control.sequencer import GRANT
from tpugen_hdl.host.bus import cause_of
from tpugen_hdl.host.ports import read_signature
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.pipeline import delayed, fires, flow, named, select, split
from tpugen_simt.rtl.common import FAULT, PC_BITS, Table, in_turn, layout, number_of, report
from tpugen_simt.rtl.reconvergence import threads_signature
from tpugen_simt.spec import CODE_BYTES, Cause, SimtConfig


def fetched_layout(config: SimtConfig) -> data.StructLayout:
    return layout(config, pc=PC_BITS, word=32)


class Fetcher(wiring.Component):
    """Copies the program from the window, and then fetches for one warp a cycle.

    A warp has one instruction at a time. Threads that wait at its address join the warp's mask.
    """

    def __init__(self, config: SimtConfig) -> None:
        self.config = config
        super().__init__(
            {
                "grant": In(GRANT),  # where the program is
                "port": Out(read_signature(config.port_bytes)),  # for the program alone
                "has_program": Out(1),  # all of it has come
                "goes_on": In(config.warps),  # those that issued, and need the next word
                "threads": Out(threads_signature(config)),  # where warps go after a branch
                "fetched": Out(flow(fetched_layout(config))),  # to the scheduler
                "fault": Out(FAULT),  # of the copy, or of a fetch outside the program
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, threads, out = self.config, self.threads, self.fetched.payload
        m.submodules.code = code = Ram(8 * config.port_bytes, CODE_BYTES // config.port_bytes)
        self._copy_program(m, code)

        wanting = Signal(config.warps)
        resuming = Signal(config.warps)
        chosen = in_turn(m, Mux(self.has_program, wanting, 0), "chosen")
        m.d.sync += [
            wanting.eq(wanting & ~chosen | self.goes_on | threads.resume),
            resuming.eq(resuming & ~chosen | threads.resume),
        ]
        warp, resumes = named(m, number_of(chosen), "warp"), (resuming & chosen).any()
        places = Table(
            m, data.StructLayout({"pc": PC_BITS, "mask": config.lanes}), config.warps, "place"
        )
        place = places.read(warp)
        pc = named(m, Mux(resumes, threads.resume_pc, place.pc), "pc")
        within = (config.port_bytes // 4).bit_length() - 1
        m.d.comb += [threads.resume_warp.eq(warp), code.read_address.eq(pc[within:])]

        valid = delayed(m, chosen.any(), name="valid", reset=True)
        is_inside = named(m, out.pc < self.grant.program_words * (WORD_BYTES // 4), "is_inside")
        m.d.comb += [
            self.fetched.valid.eq(valid & is_inside),
            out.warp.eq(delayed(m, warp, name="fetching")),
            out.pc.eq(delayed(m, pc, name="fetched_pc")),
            out.word.eq(select(out.pc[:within], split(code.read_data, 32))),
            out.mask.eq(delayed(m, Mux(resumes, 0, place.mask), name="kept") | threads.present),
            threads.warp.eq(out.warp),
            threads.pc.eq(out.pc),
        ]
        places.write(out.warp, Cat((out.pc + 1)[:PC_BITS], out.mask), valid)
        report(m, self.fault, out.pc, [(valid & ~is_inside, Cause.JUMP_RANGE)])
        return m

    def _copy_program(self, m: Module, code: Ram) -> None:
        grant, request, beat = self.grant, self.port.request, self.port.beat
        burst_words = PROGRAM_ALIGNMENT // WORD_BYTES
        rounded = grant.program_words + (burst_words - 1)
        bursts = named(m, rounded[burst_words.bit_length() - 1 :], "bursts")
        end = grant.program_offset + bursts * PROGRAM_ALIGNMENT
        most = CODE_BYTES // PROGRAM_ALIGNMENT
        fits = delayed(m, (end <= grant.window_bytes) & (bursts <= most), name="fits", reset=True)
        asked = Signal(range(most + 1))
        arrived = Signal(range(most + 1))
        row = Signal.like(code.write_address)
        m.d.comb += [
            request.valid.eq(fits & (asked != bursts)),
            request.payload.offset.eq(grant.program_offset + asked * PROGRAM_ALIGNMENT),
            request.payload.final_beat.eq(PROGRAM_ALIGNMENT // self.config.port_bytes - 1),
            code.write.eq(beat.valid),
            code.write_address.eq(row),
            code.write_data.eq(beat.payload.data),
        ]
        m.d.sync += [
            asked.eq(asked + fires(request)),
            arrived.eq(arrived + (beat.valid & beat.payload.last)),
            row.eq(row + beat.valid),
            self.has_program.eq(fits & (arrived == bursts) & (self.fault.cause == Cause.NONE)),
        ]
        is_checked = delayed(m, Value.cast(1), name="is_checked", reset=True)
        cases = [
            (is_checked & ~fits, Cause.WINDOW_RANGE),
            (beat.valid & beat.payload.error.any(), cause_of(beat.payload.error)),
        ]
        report(m, self.fault, Value.cast(0), cases)
