"""The core with its RAM and its link: all of a board but the clock and the pins."""

from amaranth import Array, C, Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect

from tpugen.spec import link
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.registers import PAGE_BYTES
from tpugen_hdl.core import Core
from tpugen_hdl.host.bus import require_narrow_port
from tpugen_hdl.host.rows import RowWriter
from tpugen_hdl.host.sharing import shared_writes
from tpugen_hdl.pipeline import delayed
from tpugen_hdl.uart.link import Link
from tpugen_hdl.uart.memory import BoardMemory

_RESET_CYCLES = 7


def require_rows_fit(config: Config) -> None:
    if config.cols > link.RAM_WORD_BYTES:
        raise InputError(
            f"on-chip RAM is {link.RAM_WORD_BYTES} bytes wide, so cols must be at most "
            f"{link.RAM_WORD_BYTES}, not {config.cols}"
        )
    if config.links:
        raise InputError("the boards have no pins for links; set links=0, or use another host")
    require_narrow_port(config)


class UartShell(wiring.Component):
    """Lets a host reach the core's registers and `ram_bytes` of RAM over a serial line."""

    def __init__(self, config: Config, *, ram_bytes: int, clock_hz: int, divisor: int) -> None:
        require_rows_fit(config)
        if ram_bytes < PAGE_BYTES or ram_bytes % PAGE_BYTES:
            raise InputError(f"ram_bytes must be a multiple of {PAGE_BYTES}, not {ram_bytes}")
        self.config = config
        self.facts = {
            "version": link.VERSION,
            "ram_bytes": ram_bytes,
            "clock_hz": clock_hz,
            "divisor": divisor,
        }
        super().__init__(
            {
                "rx": In(1, init=1),  # the serial line from the host
                "tx": Out(1, init=1),  # and to it
                "working": Out(1),  # high while the core reads memory
                "accepted": Out(1),  # pulses for each good frame
                "rejected": Out(1),  # and for each damaged one
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        resetting = Signal(_RESET_CYCLES)
        core, memory = Core(self.config), BoardMemory(self.facts["ram_bytes"], self.config.cols)
        m.submodules.link = host = Link(self.facts["divisor"])
        m.submodules.core = ResetInserter(resetting[0])(core)
        m.submodules.memory = ResetInserter(resetting[0])(memory)
        connect(m, core.host_read, memory.host_read)
        connect(m, self._writes(m, core, resetting[0]), memory.host_write)
        connect(m, core.weight_read, memory.weight_read)
        m.d.comb += [
            host.rx.eq(self.rx),
            self.tx.eq(host.tx),
            self.accepted.eq(host.accepted),
            self.rejected.eq(host.rejected),
        ]
        m.d.sync += self.working.eq(core.host_read.valid | core.weight_read.valid)

        access, payload = host.bus.access, host.bus.access.payload
        in_ram = payload.address < link.REGISTERS
        in_shell = payload.address >= link.SHELL
        m.d.sync += [
            memory.link.access.valid.eq(access.valid & in_ram),
            memory.link.access.payload.eq(payload),
            resetting.eq(Mux(access.valid & payload.write & in_shell, -1, resetting >> 1)),
        ]
        answers, byte = self._words(m, core, access.valid & ~in_ram, payload, in_shell)
        m.d.sync += [
            host.bus.answer.valid.eq(answers | memory.link.answer.valid),
            host.bus.answer.payload.eq(Mux(answers, byte, memory.link.answer.payload)),
        ]
        return m

    def _writes(self, m: Module, core: Core, reset: Value) -> wiring.PureInterface:
        if not self.config.sparse:
            return core.host_write
        inner, cols = Module(), self.config.cols
        inner.submodules.rows = rows = RowWriter(cols, link.row_pitch(cols), link.RAM_WORD_BYTES)
        connect(inner, core.weight_write, rows.rows)
        bus = shared_writes(inner, core.host_write, rows.bus)
        m.submodules.writes = ResetInserter(reset)(inner)
        return bus

    def _words(
        self, m: Module, core: Core, valid: Value, access: Value, in_shell: Value
    ) -> tuple[Value, Value]:
        """Serves registers by the byte. A word is read at its first and written at its last."""
        bus, place = core.registers, access.address[:2]
        m.d.sync += bus.write.eq(valid & access.write & ~in_shell & (place == 3))
        with m.If(valid):
            m.d.sync += bus.address.eq(Cat(C(0, 2), access.address[2:]))
            m.d.sync += bus.write_data.eq(Cat(bus.write_data[8:], access.byte))

        # A read holds its address until it is answered.
        facts = Array(C(self.facts[name], 32) for name in link.SHELL_WORDS)
        word = Signal(32)
        due = delayed(m, valid & ~access.write, 2, name="due", reset=True)
        with m.If(due):
            fresh = Mux(in_shell, facts[access.address[2:4]], bus.read_data)
            m.d.sync += word.eq(Mux(place == 0, fresh, word >> 8))
        return delayed(m, due, name="answers", reset=True), word[:8]
