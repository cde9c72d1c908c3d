"""Keeps generated Verilog in the cache, under a digest of all that it is made from."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from types import ModuleType

import tpugen.spec
import tpugen_hdl
import tpugen_synth
from tpugen.spec.config import Config
from tpugen.spec.progress import announced
from tpugen_cosim.cache import cached, digest
from tpugen_hdl.generator import shaping
from tpugen_hdl.uart.shell import require_rows_fit
from tpugen_hdl.verilog import convert
from tpugen_synth.boards import Board
from tpugen_synth.litex import PACKAGES, litex_verilog
from tpugen_synth.pll import NoPll
from tpugen_synth.top import BoardTop
from tpugen_synth.wiring import Simulated

_FIRST_VALUE = re.compile(r"^(  (?:output )?reg .*) = \w+'\w+", re.MULTILINE)


@dataclass(frozen=True)
class Variant:
    """Describes a core's Verilog with something added, and the options that it then needs.

    `flags` are for Verilator, and `arguments` for the simulator that Verilator builds.
    """

    verilog: Path | None = None
    flags: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    name: str | None = None  # for messages, if it is not the TPU's core


AS_GENERATED = Variant()


def power_up_arguments(seed: int) -> tuple[str, ...]:
    return "+verilator+rand+reset+2", f"+verilator+seed+{seed % (2**31 - 1) + 1}"


def source_digest(*packages: ModuleType) -> str:
    """Returns a digest of those packages, and of the tools that turn them into Verilog.

    It changes with any edit to the packages, or with a new version of a tool.
    """
    folders = [folder for package in packages for folder in package.__path__]
    files = [file for folder in folders for file in sorted(Path(folder).rglob("*.py"))]
    tools = [metadata.version(name) for name in ("amaranth", "tpugen")]
    return digest(*tools, *(file.read_bytes() for file in files))


# Taken as the code is loaded, so that a later edit cannot lend its name to what the old code makes.
GENERATOR = source_digest(tpugen.spec, tpugen_hdl, tpugen_synth)


def cached_verilog(what: str, make: Callable[[], str], *inputs: object) -> Path:
    def write(folder: Path) -> None:
        with announced(f"Generating Verilog for {what}"):
            (folder / "top.v").write_text(make())

    return cached(f"verilog/{digest(GENERATOR, what, repr(inputs))}", write) / "top.v"


def core_verilog(config: Config, host: str = "none") -> Path:
    what = f"the {config.array} {'core' if host == 'none' else f'{host} shell'}"
    return cached_verilog(what, lambda: tpugen_hdl.generate(config, host), shaping(config, host))


def simulated_verilog(config: Config, host: str = "none") -> Path:
    return stored_verilog(without_first_values(core_verilog(config, host).read_text()))


def without_first_values(verilog: str) -> str:
    """Removes the registers' first values, so that they power up at random, as a chip's do."""
    return _FIRST_VALUE.sub(r"\1", verilog)


def stored_verilog(text: str) -> Path:
    folder = cached(f"verilog/{digest(text)}", lambda new: (new / "top.v").write_text(text))
    return folder / "top.v"


def block_verilog(bench: ModuleType, config: Config) -> Path:
    """Returns the path of the Verilog of the block that a bench's `design` function makes.

    If the bench has its own `verilog` function, that is used instead.
    """
    if hasattr(bench, "verilog"):
        return bench.verilog(config)
    source = inspect.getsource(bench)
    return cached_verilog(
        bench.__name__, lambda: convert(bench.design(config)), source, config.core
    )


def board_verilog(board: Board, config: Config, divisor: int) -> list[Path]:
    """Returns the Verilog files of the board's top level, and then of any of LiteX's modules.

    The top level is clocked straight from its pins.
    """
    require_rows_fit(config)

    def make() -> str:
        return convert(Simulated(board, BoardTop(board, config, NoPll(), divisor)))

    files = [cached_verilog(board.name, make, board, config.core, divisor)]
    if (part := board.dram) is not None:

        def write(folder: Path) -> None:
            with announced(f"Generating Verilog for the {part} and its controller"):
                modules = litex_verilog(part, board.address, None).values()
            (folder / "litex.v").write_text("\n".join(modules))

        versions = map(metadata.version, PACKAGES)
        key = digest(GENERATOR, part, board.address or "", *versions)
        files.append(cached(f"verilog/{key}", write) / "litex.v")
    return files
