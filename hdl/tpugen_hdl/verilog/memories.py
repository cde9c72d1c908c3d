"""Each shape of memory is a module of its own, which an ASIC flow can replace with a macro."""

import string
from dataclasses import dataclass

from amaranth import ClockSignal, Instance, Shape, Value
from amaranth.lib.memory import Memory, ReadPort, WritePort

from tpugen_hdl.memory.ram import ONE_ADDRESS
from tpugen_hdl.verilog.names import bits, comment
from tpugen_hdl.verilog.printer import indented

_MEANINGS = {
    "w": "writes at a clock edge",
    "r": "reads at a clock edge, and holds the word until its next read",
    "rw": "writes and reads at a clock edge, and holds the word until its next read",
    "a": "reads at once, with no clock",
}


@dataclass(frozen=True)
class _Port:
    letter: str
    write: WritePort | None
    read: ReadPort | None

    @property
    def kind(self) -> str:
        if self.read and self.read.domain == "comb":
            return "a"
        return "r" * bool(self.read) + "w" * bool(self.write)

    @property
    def pins(self) -> dict[str, tuple[str, Value]]:
        pins = {"address": ("i", (self.write or self.read).addr)}  # type: ignore[union-attr]
        if self.write:
            pins |= {"write": ("i", self.write.en), "write_data": ("i", self.write.data)}
        if self.read:
            pins |= {"read": ("i", self.read.en)} if self.kind != "a" else {}
            pins |= {"read_data": ("o", self.read.data)}
        values = {pin: (way, Value.cast(value)) for pin, (way, value) in pins.items()}
        return {f"{self.letter}_{pin}": each for pin, each in values.items() if len(each[1])}


class MemoryModule:
    """It has one clock and one write port, and nothing relies on its first contents."""

    def __init__(self, memory: Memory) -> None:
        (write,), reads = memory.write_ports, list(memory.read_ports)
        if len(write.en) > 1 or any(read.transparent_for for read in reads):
            raise NotImplementedError("a memory writes whole words, and forwards none")
        self._width, self._depth = Shape.cast(memory.shape).width, memory.depth
        self._domain, self._attributes = write.domain, dict(memory.attrs)
        shared = reads.pop() if self._attributes.pop(ONE_ADDRESS, None) else None
        pairs = [(write, shared), *((None, read) for read in reads)]
        self._ports = [
            _Port(x, *pair) for x, pair in zip(string.ascii_lowercase, pairs, strict=False)
        ]

    @property
    def name(self) -> str:
        return f"memory_{self._depth}x{self._width}_{'_'.join(port.kind for port in self._ports)}"

    def instance(self, name: str) -> Instance:
        pins = ((way, pin, value) for x in self._ports for pin, (way, value) in x.pins.items())
        return Instance(name, ("i", "clk", ClockSignal(self._domain)), *pins)

    @property
    def head(self) -> list[str]:
        text = (
            f"A memory of {self._depth:,} words of {self._width} bits, with any first contents.\n"
        )
        text += "".join(f"Port {x.letter} {_MEANINGS[x.kind]}.\n" for x in self._ports)
        if "no_rw_check" in self._attributes:
            return comment(text + "A word that is read as it is written may be anything.")
        return comment(text + "A word that is read as it is written has its old value.")

    @property
    def ports(self) -> list[str]:
        lines = ["input  wire clk,"]
        for port in self._ports:
            kinds = {"i": "input  wire", "o": "output wire" if port.kind == "a" else "output reg "}
            lines += [
                "",
                *(f"{kinds[way]} {bits(len(x))}{pin}," for pin, (way, x) in port.pins.items()),
            ]
        return [*lines[:-1], lines[-1].rstrip(",")]

    @property
    def body(self) -> list[str]:
        hints = ", ".join(
            f"{key} = {value!r}".replace("'", '"') for key, value in self._attributes.items()
        )
        lines = [f"(* {hints} *)"] * bool(hints)
        lines += [f"reg {bits(self._width)}words [0:{self._depth - 1}];", ""]
        for port in self._ports:
            x = port.letter
            word = f"words[{x}_address]" if self._depth > 1 else "words[0]"
            if port.write:
                lines.append(f"always @(posedge clk) if ({x}_write) {word} <= {x}_write_data;")
            if port.kind == "a":
                lines.append(f"assign {x}_read_data = {word};")
            elif port.read:
                lines.append(f"always @(posedge clk) if ({x}_read) {x}_read_data <= {word};")
        return ["", *indented(lines)]
