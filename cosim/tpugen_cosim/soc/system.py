"""Joins VexRiscv, a main memory and the TPU into one system with LiteX.

This module runs as a program, as LiteX takes over the logging of any process that imports it.
"""

import json
import sys
from pathlib import Path
from typing import Any

from litedram.common import LiteDRAMNativePort
from litedram.modules import MT48LC16M16
from litedram.phy.model import SDRAMPHYModel
from litex.build.generic_platform import Pins
from litex.build.sim import SimPlatform
from litex.gen import LiteXModule
from litex.soc.integration import export
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect import wishbone
from litex.soc.interconnect.csr import CSRStatus, CSRStorage
from migen import ClockDomain, If, Memory, Mux, Signal

from tpugen.spec.config import Config
from tpugen_cosim.soc.memories import BASE, CPU_RAM, MEMORIES
from tpugen_hdl.litex_core import add_tpu
from tpugen_hdl.verilog import TOP

_WORD_BITS = 64
_PINS = {"clk": 1, "rst": 1, "cpu_rst": 1}
_PINS |= dict.fromkeys(("request", "first", "second", "answered", "answer"), 32)
_PINS |= {f"load_{pin}": 1 for pin in ("stb", "we", "ack")}
_PINS |= {"load_adr": 30, "load_dat_w": 32, "load_dat_r": 32}


class _Mailbox(LiteXModule):
    """Has the pins through which the harness asks the firmware for something and gets an answer."""

    def __init__(self, pins: dict[str, Signal]) -> None:
        for name in ("request", "first", "second"):
            setattr(self, name, register := CSRStatus(32, name=name))
            self.comb += register.status.eq(pins[name])
        for name in ("answer", "answered"):
            setattr(self, name, register := CSRStorage(32, name=name))
            self.comb += pins[name].eq(register.storage)
        self.cycles = CSRStatus(32, name="cycles")
        self.sync += self.cycles.status.eq(self.cycles.status + 1)


class _OnChipRam(LiteXModule):
    """Holds a dual-port RAM: `bus` serves the CPU, and `port` serves the TPU a word a cycle."""

    def __init__(self, size: int) -> None:
        words = Memory(_WORD_BITS, 8 * size // _WORD_BITS)
        self.bus = wishbone.Interface(data_width=_WORD_BITS, address_width=32, addressing="word")
        self.ram = wishbone.SRAM(words, bus=self.bus)
        self.port = port = LiteDRAMNativePort("both", (words.depth - 1).bit_length(), _WORD_BITS)
        access = words.get_port(write_capable=True, we_granularity=8)
        self.specials += access
        # As with DRAM, a write's data follows its command, and read data cannot be refused.
        writes, address = Signal(name="writes"), Signal(len(access.adr), name="address")
        self.comb += [
            port.cmd.ready.eq(~writes),
            port.wdata.ready.eq(writes),
            access.adr.eq(Mux(writes, address, port.cmd.addr)),
            access.dat_w.eq(port.wdata.data),
            If(writes & port.wdata.valid, access.we.eq(port.wdata.we)),
            port.rdata.data.eq(access.dat_r),
        ]
        self.sync += [
            writes.eq(Mux(writes, ~port.wdata.valid, port.cmd.valid & port.cmd.we)),
            If(~writes, address.eq(port.cmd.addr)),
            port.rdata.valid.eq(port.cmd.valid & port.cmd.ready & ~port.cmd.we),
        ]


def write_system(folder: Path, config: Config | None, memory: str) -> None:
    """Writes the system's Verilog files, and a `system.h` with its addresses.

    Without a `config`, the system has no TPU.
    """
    platform = SimPlatform("", [(name, 0, Pins(width)) for name, width in _PINS.items()])
    soc = _system(platform, folder, config, memory)
    soc.finalize()
    text = platform.get_verilog(soc, name=TOP, regular_comb=False).main_source
    (folder / "system.v").write_text(text)
    for source, *_ in platform.sources:
        (folder / Path(source).name).write_bytes(Path(source).read_bytes())
    listed = json.loads(export.get_csr_json(soc.csr_regions, soc.constants, soc.mem_regions))
    numbers = {name: each["addr"] for name, each in listed["csr_registers"].items()}
    if config:
        numbers |= {"tpu_registers": soc.bus.regions["tpu"].origin, "tpu_line": soc.irq.locs["tpu"]}
    lines = (f"#define SYSTEM_{name.upper()} {value:#x}u\n" for name, value in numbers.items())
    (folder / "system.h").write_text("".join(lines))


def _system(platform: Any, folder: Path, config: Config | None, memory: str) -> Any:
    pins = {name: platform.request(name) for name in _PINS}
    hertz = (config or Config()).clock_mhz * 1e6
    soc = SoCCore(
        platform,
        hertz,
        cpu_type="vexriscv",
        cpu_reset_address=CPU_RAM.start,
        integrated_sram_size=len(CPU_RAM),
        with_uart=False,
        with_timer=not config,  # LiteX wants at least one interrupt
        with_ctrl=False,
    )
    soc.sram.mem.init = None  # or it would want a file of first contents
    soc.cd_sys = ClockDomain("sys")
    soc.comb += [soc.cd_sys.clk.eq(pins["clk"]), soc.cd_sys.rst.eq(pins["rst"])]
    soc.comb += soc.cpu.reset.eq(pins["cpu_rst"])
    soc.mailbox = _Mailbox(pins)

    # A debugger's way into memory.
    loader = wishbone.Interface(data_width=32, address_width=32, addressing="word")
    soc.comb += [
        getattr(loader, pin).eq(pins[f"load_{pin}"]) for pin in ("stb", "we", "adr", "dat_w")
    ]
    soc.comb += [pins[f"load_{pin}"].eq(getattr(loader, pin)) for pin in ("ack", "dat_r")]
    soc.comb += [loader.cyc.eq(loader.stb), loader.sel.eq(0b1111)]
    soc.bus.add_master("loader", loader)

    port = None
    if memory == "sdram":
        chip = MT48LC16M16(hertz, "1:1")
        soc.sdram_model = SDRAMPHYModel(chip, data_width=16, clk_freq=hertz)
        soc.add_sdram("sdram", soc.sdram_model, chip, origin=BASE, l2_cache_size=0)
    else:
        soc.main_ram = ram = _OnChipRam(MEMORIES[memory].size)
        soc.bus.add_slave("main_ram", ram.bus, SoCRegion(BASE, MEMORIES[memory].size, mode="rwx"))
        port = ram.port if memory == "sram" else None
    if config:
        add_tpu(soc, config, folder, port=port)
    return soc


if __name__ == "__main__":
    settings = json.loads(sys.argv[2])
    write_system(Path.cwd(), settings and Config(**settings), sys.argv[1])
