"""Describes the banked register file."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.memory.ram import block_ram
from tpugen_hdl.pipeline import delayed, fires, flow, named, select
from tpugen_simt.rtl.common import chosen_by, each_lane, register_layout, result_layout
from tpugen_simt.rtl.decoder import OPERANDS
from tpugen_simt.spec import REGISTER_BANKS, SimtConfig

BANK_BITS = REGISTER_BANKS.bit_length() - 1


def bank_of(warp: Value, register: Value) -> Value:
    """Warps that run the same instruction, one after another, use different banks."""
    return (warp + register)[:BANK_BITS]


class RegisterBanks(wiring.Component):
    """In a cycle, each bank reads one register of one warp, for all its lanes, and writes one."""

    def __init__(self, config: SimtConfig) -> None:
        self.config = config
        register = register_layout(config)
        super().__init__(
            {
                "reads": In(flow(register)).array(OPERANDS),  # no two in one bank
                "words": Out(each_lane(config)).array(OPERANDS),  # a cycle later
                "result": In(flow(result_layout(config))),  # from the lanes
                "loaded": In(stream.Signature(result_layout(config))),  # waits for its bank
                "freed": Out(data.ArrayLayout(register, 2)),  # by each of those two, or x0
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        result, loaded = self.result.payload, self.loaded.payload
        writes = named(m, self.result.valid & result.rd.any(), "writes")
        result_bank = named(m, bank_of(result.warp, result.rd), "result_bank")
        loaded_bank = named(m, bank_of(loaded.warp, loaded.rd), "loaded_bank")
        m.d.comb += self.loaded.ready.eq(~writes | (result_bank != loaded_bank))
        for n, (write, goes) in enumerate([(result, writes), (loaded, fires(self.loaded))]):
            m.d.comb += self.freed[n].eq(Cat(write.warp, Mux(goes & write.last, write.rd, 0)))

        asked = [read.payload for read in self.reads]
        banks = [named(m, bank_of(x.warp, x.rd), "read_bank") for x in asked]
        valids, words = Cat(read.valid for read in self.reads), []
        for number in range(REGISTER_BANKS):
            readers = named(m, valids & Cat(bank == number for bank in banks), "readers")
            read = Signal(register_layout(self.config))
            write = Signal(result_layout(self.config))
            is_first = writes & (result_bank == number)
            goes = named(m, is_first | (self.loaded.valid & (loaded_bank == number)), "goes")
            m.d.comb += [
                read.eq(chosen_by(readers, asked)),
                write.eq(Mux(is_first, result, loaded)),
            ]
            words.append(self._bank(m, number, readers.any(), read, goes, write))
        for word, bank in zip(self.words, banks, strict=True):
            m.d.comb += word.eq(select(delayed(m, bank, name="source"), words))
        return m

    def _bank(
        self, m: Module, number: int, reads: Value, read: data.View, writes: Value, write: data.View
    ) -> Value:
        words = []
        for lane in range(self.config.lanes):
            ram = block_ram(32, 32 // REGISTER_BANKS * self.config.warps)
            m.submodules[f"bank_{number}_lane_{lane}"] = ram
            into, out_of = ram.write_port(), ram.read_port()
            m.d.comb += [
                into.en.eq(writes & write.mask[lane]),
                into.addr.eq(Cat(write.rd[BANK_BITS:], write.warp)),
                into.data.eq(write.words[lane]),
                out_of.en.eq(reads),
                out_of.addr.eq(Cat(read.rd[BANK_BITS:], read.warp)),
            ]
            words.append(out_of.data)
        return Cat(words)
