"""Describes the scalars, and the instructions that use them."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa, latencies
from tpugen.spec.config import Config
from tpugen_hdl.control.jumps import JUMP
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.pipeline import delayed, fires, named
from tpugen_hdl.unit import view_as

_BITS = 8 * isa.SCALAR_BYTES


class ScalarUnit(wiring.Component):
    """Every instruction here adds a constant to a scalar, so one adder serves them all.

    It works on whatever `instruction` holds, and has the sum two cycles later. The decoder spends
    those on its checks, so a transfer gets its offset for nothing.
    """

    def __init__(self, config: Config, instruction_bits: int) -> None:
        self.config = config
        super().__init__(
            {
                "instruction": In(instruction_bits),  # the one that the decoder has in hand
                "total": Out(_BITS),  # the sum; for a transfer, its first host byte
                "start": In(1),  # pulses to execute the instruction, once `total` is there
                "done": Out(1),  # pulses when it has been executed
                "jump": Out(JUMP),  # to the fetcher
                "lookup": Out(BufferShape.of(config).lookup_port()),  # LOAD_SCALAR's read
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sets, loads, loops = (
            view_as(kind, self.config, self.instruction)
            for kind in (isa.SetScalar, isa.LoadScalar, isa.Loop)
        )
        transfer = view_as(isa.Transfer, self.config, self.instruction)
        source = Signal(range(isa.SCALARS))
        addend = Signal(_BITS)
        destination = Signal.like(sets.to)
        is_load = Signal()
        jumps = Signal()
        with m.Switch(sets.opcode):
            with m.Case(isa.SetScalar.opcode):
                m.d.comb += [source.eq(sets.base), addend.eq(sets.value), destination.eq(sets.to)]
            with m.Case(isa.LoadScalar.opcode):
                m.d.comb += [is_load.eq(1), destination.eq(loads.to)]
            with m.Case(isa.Loop.opcode):
                m.d.comb += [source.eq(loops.scalar), addend.eq(-1), destination.eq(loops.scalar)]
                m.d.comb += jumps.eq(self.total != 0)
            with m.Case(isa.Branch.opcode):
                m.d.comb += [source.eq(loops.scalar), jumps.eq(self.total == 0)]
            with m.Default():
                m.d.comb += [source.eq(transfer.offset), addend.eq(transfer.host)]

        lookup, latency = self.lookup, latencies.lookup(self.config.buffer_latency)
        m.d.sync += lookup.address.valid.eq(self.start & is_load)
        loaded = delayed(m, lookup.address.valid, latency, name="loaded", reset=True)
        computed = named(m, self.start & ~is_load, "computed")
        result = Mux(loaded, lookup.data[:_BITS], self.total)
        scalar = self._scalars(m, source, Mux(computed | loaded, destination, 0), result)

        m.d.comb += [lookup.address.payload.eq(loads.address), self.jump.payload.eq(loops.words)]
        m.d.sync += [
            self.total.eq(scalar + delayed(m, addend, name="held_addend")),
            self.jump.valid.eq(self.start & jumps | self.jump.valid & ~self.jump.ready),
            self.done.eq(computed & ~jumps | loaded | fires(self.jump)),
        ]
        return m

    def _scalars(self, m: Module, source: Value, destination: Value, result: Value) -> Value:
        """Writes `result` in every cycle. Returns scalar `source`, a cycle later.

        They lie in a RAM, which no reset clears, so each reads as zero until it is written.
        """
        m.submodules.scalars = ram = memory.Memory(shape=_BITS, depth=isa.SCALARS, init=[])
        write, read = ram.write_port(), ram.read_port(domain="comb")
        written = Signal(isa.SCALARS)
        m.d.sync += written.eq((written | 1 << destination) & ~1)  # scalar 0 stays zero
        m.d.comb += [
            write.addr.eq(destination),
            write.data.eq(result),
            write.en.eq(1),
            read.addr.eq(source),
        ]
        return delayed(m, Mux(written.bit_select(source, 1), read.data, 0), name="scalar")
