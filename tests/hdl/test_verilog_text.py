"""The Verilog of random logic, in Icarus Verilog, against Amaranth's own simulator."""

import operator
import random
import subprocess

import pytest
from amaranth import Array, Cat, Const, Module, Mux, Shape, Signal, signed
from amaranth.hdl import DriverConflict
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from tpugen_cosim.toolchain import icarus_folder, verilator
from tpugen_hdl.verilog import convert

CYCLES = 40
BINARY = "add sub mul and_ or_ xor eq ne lt le gt ge".split()  # noqa: SIM905
UNARY = "__neg__ __invert__ __abs__ any all xor bool as_unsigned".split()  # noqa: SIM905
FIELDS = data.StructLayout({"table": 3, "inner": data.StructLayout({"a": signed(4), "b": 1})})


class RandomLogic(wiring.Component):
    """Has statements of every kind, on nets of both signs and on a struct."""

    def __init__(self, seed):
        self.seed = seed
        super().__init__({"i": In(48), "o": Out(200)})

    def elaborate(self, platform):
        m, self.dice = Module(), random.Random(self.seed)
        self.pool, shown = [self.i[n : n + 6] for n in range(0, 48, 6)], []
        for number in range(20):
            domain = self.dice.choice(["comb", "sync"])
            shape = Shape(self.dice.randint(1, 9), self.dice.random() < 0.4)
            target = Signal(shape, init=self.dice.getrandbits(shape.width - 1), name="wire")
            target = Signal(FIELDS).as_value() if number % 7 == 0 else target
            self.pool += [target] * (domain == "sync")
            self.statements(m, m.d[domain], target, 2)
            self.pool.append(target)
            shown.append(target)
        m.d.comb += self.o.eq(Cat(shown))
        return m

    def statements(self, m, domain, target, depth):
        for kind in self.dice.choices(
            ["set", "if", "switch"][: 3 if depth else 1], k=1 + depth % 2
        ):
            if kind == "set":
                domain += self.part_of(target).eq(self.value(3))
            elif kind == "if":
                for opens in (m.If, m.Elif)[: self.dice.randint(1, 2)]:
                    with opens(self.value(1).as_unsigned()):
                        self.statements(m, domain, target, depth - 1)
                if self.dice.random() < 0.5:
                    with m.Else():
                        self.statements(m, domain, target, depth - 1)
            else:
                with m.Switch(self.index(2)):
                    for patterns in self.dice.sample([(0,), (1, 2), (3,), ("1-",), (0,)], 3):
                        with m.Case(*patterns):
                            self.statements(m, domain, target, depth - 1)
                    with m.Default():
                        if self.dice.random() < 0.5:
                            self.statements(m, domain, target, 0)

    def part_of(self, target):
        edge = self.dice.randrange(len(target))
        low, high = target[:edge], target[edge:]
        turned, either = Cat(high, low), Array([low, high])[self.index(1)]
        return self.dice.choice(
            [target] * 4 + [high, turned, either, target.word_select(self.index(2), 2)]
        )

    def index(self, width):
        return Cat(self.value(1), Const(0, width))[:width]

    def value(self, depth):
        dice = self.dice
        if not depth:
            number = dice.choice([0, 1, -1, 7, dice.randint(-40, 63)])
            return Const(number) if dice.random() < 0.25 else dice.choice(self.pool)
        a, b = self.value(depth - 1), self.value(dice.randrange(depth))
        start = dice.randint(0, len(a))
        made = dice.choice(
            [
                *[lambda: getattr(operator, dice.choice(BINARY))(a, b)] * 8,
                *[lambda: getattr(a, dice.choice(UNARY))()] * 2,
                lambda: dice.choice([operator.lshift, operator.rshift])(a, self.index(3)),
                lambda: dice.choice([operator.lshift, operator.rshift])(a, dice.randrange(8)),
                lambda: dice.choice([operator.floordiv, operator.mod])(Cat(a), Cat(b)),
                lambda: a[start : dice.randint(start, len(a))],
                lambda: a[:start],
                lambda: Cat(a, b, 1).as_signed(),
                lambda: Mux(self.value(1), a, b),
                # Amaranth's simulator lets bits from above an operator's result into a part.
                lambda: Cat(a).word_select(self.index(2), dice.randint(1, 4)),
                lambda: Cat(Array([a, b, Const(5)])[self.index(2)]),
            ]
        )()
        self.pool += [made] * (len(made) < 12 and depth == 1)
        return made


def simulated(logic, inputs):
    outputs, simulator = [], Simulator(logic)

    async def drive(ctx):
        for value in inputs:
            ctx.set(logic.i, value)
            outputs.append(f"{ctx.get(logic.o):0200b}")
            await ctx.tick()

    simulator.add_clock(1e-6)
    simulator.add_testbench(drive)
    simulator.run()
    return outputs


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(n, marks=pytest.mark.large) for n in range(3, 40))]
)
def test_random_logic_equals_amaranths_simulator_and_passes_lint(seed, tmp_path):
    dice = random.Random(seed)
    inputs = [0, *(dice.getrandbits(48) for _ in range(CYCLES))]
    steps = "".join(f'i = 48\'d{n}; #1 $display("%b", o); clk = 1; #1 clk = 0;\n' for n in inputs)
    (tmp_path / "top.v").write_text(convert(RandomLogic(seed)))
    (tmp_path / "bench.v").write_text(
        "module bench; reg clk = 0; reg [47:0] i = 0; wire [199:0] o;\n"
        f"tpugen_top top(.clk(clk), .rst(1'b0), .i(i), .o(o));\ninitial begin\n{steps}end endmodule"
    )
    expected = simulated(RandomLogic(seed), inputs)
    for language in ("-g2005", "-g2012"):
        build = [icarus_folder() / "iverilog", language, "top.v", "bench.v"]
        subprocess.run(build, cwd=tmp_path, check=True)
        printed = subprocess.check_output(
            [icarus_folder() / "vvp", "a.out"], cwd=tmp_path, text=True
        )
        assert printed.split() == expected
    # Random logic may compare what cannot differ.
    verilator().run("--lint-only", "-Wno-CMPCONST", "-Wno-UNSIGNED", "top.v", cwd=tmp_path)


def test_a_net_with_two_drivers_is_refused():
    class Clash(wiring.Component):
        def elaborate(self, platform):
            m, inner = Module(), Module()
            m.submodules.inner = inner
            m.d.comb += self.o.eq(0)
            inner.d.comb += self.o.eq(1)
            return m

    with pytest.raises(DriverConflict, match="two modules drive o"):
        convert(Clash({"o": Out(1)}))
