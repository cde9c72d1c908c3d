"""Compiles C for RV32IM with the clang in the ziglang package."""

import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

from tpugen.spec.errors import ToolError
from tpugen.spec.progress import announced
from tpugen.spec.signals import run_command
from tpugen_cosim.cache import cache_root, cached, digest

_TARGET = ("-target", "riscv32-freestanding", "-mcpu=generic_rv32+m+zicsr")
_FLAGS = (
    *("-std=c99", "-Wall", "-Wextra", "-Werror"),
    *("-ffunction-sections", "-fdata-sections", "-g0"),
)


def compiler_version() -> str:
    if not importlib.util.find_spec("ziglang"):
        raise ToolError("C for RISC-V needs a cross compiler: install tpugen[soc]")
    return metadata.version("ziglang")


def cross_compile(*arguments: str | Path, folder: Path) -> None:
    caches = dict.fromkeys(
        ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(cache_root() / "zig")
    )
    command = [sys.executable, "-m", "ziglang", "cc", *_TARGET, *_FLAGS, *arguments]
    run_command("the C compiler", command, folder, **caches)


def memory_image(what: str, files: Mapping[str, bytes], flags: Sequence[str] = ()) -> bytes:
    """Returns the memory image of those C files and headers, laid out by their `link.ld`."""

    def build(folder: Path) -> None:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        link = ("-T", "link.ld", "-Wl,--gc-sections", "-o", "image.elf")
        with announced(f"Compiling {what}"):
            cross_compile(
                "-O2", *flags, *link, *(x for x in files if x.endswith(".c")), folder=folder
            )
            flat = ("objcopy", "-O", "binary", "image.elf", "image.bin")
            run_command("objcopy", [sys.executable, "-m", "ziglang", *flat], folder)

    key = digest(compiler_version(), *_TARGET, *_FLAGS, *flags, *files, *files.values())
    return (cached(f"firmware/{key}", build) / "image.bin").read_bytes()
