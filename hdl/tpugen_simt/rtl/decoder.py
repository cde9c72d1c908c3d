"""Turns an instruction's word into its operation and its three operands."""

from amaranth import C, Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.pipeline import named, one_of
from tpugen_simt import isa
from tpugen_simt.isa import Opcode
from tpugen_simt.rtl.common import OPERATION, PC_BITS, Unit

OPERANDS = 3
SOURCES = data.ArrayLayout(5, OPERANDS)
DECODED = data.StructLayout(
    {
        "operation": OPERATION,
        "rd": 5,
        "sources": SOURCES,  # the registers of a, b and c, or zero
        "b": 32,  # in place of a register
        "c": 32,
        "numbers_lanes": 1,  # a is the lane's number
        "calls": 1,
        "returns": 1,
    }
)
_UNITS = {
    Unit.MULTIPLY: ("mul", "mulh", "mulhsu", "mulhu"),
    Unit.DIVIDE: ("div", "divu", "rem", "remu"),
    Unit.DOT: ("dot",),
    Unit.LOAD: ("lb", "lh", "lw", "lbu", "lhu"),
    Unit.STORE: ("sb", "sh", "sw"),
    Unit.BRANCH: ("beq", "bne", "blt", "bge", "bltu", "bgeu"),
    Unit.JUMP: ("jal", "jalr"),
    Unit.BARRIER: ("barrier",),
    Unit.EXIT: ("ecall",),
}


class Decoder(wiring.Component):
    """It has no clock. A store's data and a dot product's sum are both operand c."""

    def __init__(self) -> None:
        super().__init__(
            {
                "word": In(32),  # the instruction
                "pc": In(PC_BITS),  # its place, in words
                "first_thread": In(32),  # of its warp
                "decoded": Out(DECODED),  # what it does
                "is_legal": Out(1),  # the core has it
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word, out, pc = self.word, self.decoded, Cat(C(0, 2), self.pc)
        matches = {
            name: named(m, word & kind.form.fixed == kind.bits, f"is_{name}")
            for name, kind in isa.KINDS.items()
        }

        def is_any(*names: str) -> Value:
            return Cat(matches[name] for name in names).any()

        def register(field: str) -> Value:
            users = (name for name, kind in isa.KINDS.items() if field in kind.form.registers)
            return named(m, Mux(is_any(*users), word[isa.FIELDS[field] :][:5], 0), field)

        rd, rs1, rs2 = map(register, isa.FIELDS)
        immediate = named(m, self._immediate(), "immediate")
        relative = named(m, (pc + immediate)[:32], "relative")
        stores, branches, jumps = (is_any(*_UNITS[x]) for x in (Unit.STORE, Unit.BRANCH, Unit.JUMP))
        only_adds = is_any("lui", "auipc", "hartid")
        m.d.comb += [
            self.is_legal.eq(is_any(*matches)),
            out.operation.unit.eq(
                one_of([(is_any(*x), C(unit, Unit)) for unit, x in _UNITS.items()])
            ),
            out.operation.funct3.eq(Mux(only_adds, 0, word[12:15])),
            out.operation.alternate.eq(is_any("sub", "sra", "srai")),
            out.rd.eq(rd),
            out.sources[0].eq(rs1),
            out.sources[1].eq(Mux(stores, 0, rs2)),
            out.sources[2].eq(one_of([(stores, rs2), (matches["dot"], rd)])),
            out.c.eq(one_of([(branches, relative), (jumps, pc + 4)])),
            out.numbers_lanes.eq(matches["hartid"]),
            out.calls.eq(jumps & (rd == isa.RA)),
            out.returns.eq(jumps & (rd != isa.RA) & (rs1 == isa.RA)),
        ]
        with m.If(is_any("auipc", "jal")):
            m.d.comb += out.b.eq(relative)
        with m.Elif(matches["hartid"]):
            m.d.comb += out.b.eq(self.first_thread)
        with m.Elif(~branches):
            m.d.comb += out.b.eq(immediate)
        return m

    def _immediate(self) -> Value:
        forms: dict[Opcode, isa.Pieces] = {k.opcode: k.form.immediate for k in isa.KINDS.values()}
        cases = []
        for opcode, pieces in forms.items():
            if pieces:
                bits = Cat(C(0, pieces[0][1]), *(self.word[at : at + n] for at, _, n in pieces))
                extended = Cat(bits, self.word[31].replicate(32 - len(bits)))
                cases.append((self.word[:7] == opcode, extended))
        return one_of(cases)
