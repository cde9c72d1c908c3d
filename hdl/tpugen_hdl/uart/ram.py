"""A large single-port RAM that keeps its clock although its blocks cover the chip."""

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.link import RAM_WORD_BYTES
from tpugen_hdl.memory.ram import block_ram
from tpugen_hdl.pipeline import delayed, split

_DEEPEST_BLOCK = 16384  # words in a block RAM that is one bit wide


class SharedRam(wiring.Component):
    """An access visits the byte lanes in turn, so no register drives more than one lane's blocks.

    A lane is made of deep, narrow blocks, which need few multiplexers.
    """

    LATENCY = RAM_WORD_BYTES + 4

    def __init__(self, words: int) -> None:
        self.words = words
        access = {"address": range(words), "mask": RAM_WORD_BYTES, "data": 8 * RAM_WORD_BYTES}
        super().__init__(
            {
                # Reads the word at `address`, and writes the bytes in `mask`.
                "access": In(data.StructLayout(access)),
                "data": Out(8 * RAM_WORD_BYTES),  # that word, `LATENCY` cycles later
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        address, lanes = self.access.address, []
        for number, byte in enumerate(split(self.access.data, 8)):
            writes = delayed(m, self.access.mask[number], number, name=f"writes{number}")
            byte = delayed(m, byte, number, name=f"byte{number}")
            read, address = self._lane(m, f"lane{number}", address, writes, byte)
            lanes.append(delayed(m, read, RAM_WORD_BYTES - number, name=f"deskew{number}"))
        m.d.comb += self.data.eq(Cat(lanes))
        return m

    def _lane(
        self, m: Module, name: str, early: Value, writes: Value, byte: Value
    ) -> tuple[Value, Value]:
        """Returns the byte that is read, four cycles later, and the address, one cycle later."""
        address = delayed(m, early, name=f"{name}_address")
        byte = delayed(m, byte, name=f"{name}_in")
        start, result = 0, Value.cast(0)
        while start < self.words:
            bits = min(self.words - start, _DEEPEST_BLOCK).bit_length() - 1
            piece = f"{name}_from{start}"
            m.submodules[piece] = ram = block_ram(8, 1 << bits, one_address=True)
            write, read = ram.write_port(), ram.read_port()
            chosen = early[bits:] == start >> bits
            m.d.comb += [
                read.addr.eq(address),
                write.addr.eq(address),
                write.data.eq(byte),
                write.en.eq(delayed(m, writes & chosen, name=f"{piece}_writes")),
            ]
            held = delayed(m, read.data, name=f"{piece}_out")
            result = Mux(delayed(m, chosen, 3, name=f"{piece}_chosen"), held, result)
            start += 1 << bits
        return delayed(m, result, name=f"{name}_out"), address
