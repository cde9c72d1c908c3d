"""Describes a large single-port RAM that keeps its clock although its blocks cover the chip."""

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from tpugen.spec.link import RAM_WORD_BYTES
from tpugen_hdl.memory.ram import block_ram
from tpugen_hdl.pipeline import delayed, split
from tpugen_hdl.uart.memory import word_port

_DEEPEST_BLOCK = 16384  # words in a block RAM that is one bit wide
_FEW_WORDS = 8192


def latency(words: int) -> int:
    return _turns(words) + 4


def _turns(words: int) -> int:
    return RAM_WORD_BYTES if words > _FEW_WORDS else 0


class SharedRam(wiring.Component):
    """Its byte lanes are made of deep, narrow blocks, which need few multiplexers.

    In a large one, an access visits them in turn, so no register drives more than one's blocks.
    """

    def __init__(self, words: int) -> None:
        self.words = words
        super().__init__({"port": In(word_port(words))})  # it answers after `latency` cycles

    def elaborate(self, platform: object) -> Module:
        m = Module()
        valid, request = self.port.request.valid, self.port.request.payload
        address, mask, lanes = request.address, Mux(valid & request.write, request.mask, 0), []
        for number, byte in enumerate(split(request.data, 8)):
            turn = min(number, _turns(self.words))
            writes = delayed(m, mask[number], turn, name=f"writes{number}")
            byte = delayed(m, byte, turn, name=f"byte{number}")
            read, later = self._lane(m, f"lane{number}", address, writes, byte)
            address = later if _turns(self.words) else address
            lanes.append(delayed(m, read, _turns(self.words) - turn, name=f"deskew{number}"))
        answers = delayed(
            m, valid & ~request.write, latency(self.words), name="answers", reset=True
        )
        m.d.comb += [
            self.port.response.valid.eq(answers),
            self.port.response.payload.eq(Cat(lanes)),
        ]
        m.d.sync += self.port.written.eq(valid & request.write)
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
