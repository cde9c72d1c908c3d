"""Describes the one way that this design asks for block RAM."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from tpugen_hdl.parts import emitted_once

ONE_ADDRESS = "one_address"


def block_ram(width: int, depth: int, *, one_address: bool = False) -> Memory:
    """Returns a memory whose users never rely on a word in the cycle that another port writes it.

    Saying so spares the logic that synthesis would add to define that case. With `one_address`,
    its last read port is always given the write port's address, so the two are one port of a RAM.
    """
    hints = {"no_rw_check": 1} | ({ONE_ADDRESS: 1} if one_address else {})
    return Memory(shape=width, depth=depth, init=[], attrs=hints)


class Ram(wiring.Component):
    """This block RAM has one port that reads and one that writes."""

    def __init__(self, width: int, depth: int) -> None:
        self.width, self.depth = width, depth
        super().__init__(
            {
                "read_address": In(range(depth)),  # read in every cycle
                "read_data": Out(width),  # a cycle later; undefined if that word was being written
                "write": In(1),  # stores `write_data` in this cycle
                "write_address": In(range(depth)),  # where it goes
                "write_data": In(width),  # the word to store
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = block_ram(self.width, self.depth)
        write, read = words.write_port(), words.read_port()
        m.d.comb += [
            read.addr.eq(self.read_address),
            self.read_data.eq(read.data),
            write.addr.eq(self.write_address),
            write.en.eq(self.write),
            write.data.eq(self.write_data),
        ]
        return m
