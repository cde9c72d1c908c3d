"""Rewrites the tables that derive from the spec, and the RTL's figure. `make docs` runs it."""

import dataclasses
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from amaranth.hdl import UnusedElaboratable
from amaranth.lib.wiring import Out

from tpugen.analysis import multiply
from tpugen.spec import isa, registers
from tpugen.spec.config import PRESETS, Config
from tpugen.spec.encoding import format_of
from tpugen.spec.faults import MEANINGS
from tpugen_hdl.generator import top_of
from tpugen_hdl.parts import ports_of

PAGES = sorted(Path(__file__).parent.glob("*.md"))
FIGURE = Path(__file__).parent / "tutorial/multiply.svg"


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _having(kind: type[isa.Instruction]) -> Config:
    if kind.option == "cmem_bytes":
        return Config(cmem_bytes=1 << 20)
    return Config.preset({None: "default", "links": "pod"}.get(kind.option, "train"))


def parameters() -> str:
    presets = [Config.preset(name) for name in PRESETS]
    rows = [
        [
            f"`{field.name}`",
            field.metadata["doc"],
            f"{field.metadata['low']} to {field.metadata['high']}",
            *(getattr(config, field.name) for config in presets),
        ]
        for field in dataclasses.fields(Config)
    ]
    return _table(["Parameter", "Meaning", "Limits", *(f"`{name}`" for name in PRESETS)], rows)


def opcodes() -> str:
    rows = [
        [
            kind.opcode,
            kind.mnemonic,
            kind.unit.name if issubclass(kind, isa.Queued) else "",
            format_of(kind, _having(kind)).words,
            f"With `{kind.option}`. " * bool(kind.option) + str(kind.__doc__),
        ]
        for kind in isa.INSTRUCTIONS
    ]
    return _table(["Opcode", "Mnemonic", "Unit", "Words", "Effect"], rows)


def fields(kind: str) -> str:
    instruction = getattr(isa, kind)
    every = format_of(instruction, _having(instruction)).fields
    shared = len(dataclasses.fields(instruction.__base__))
    rows = [
        [f"`{f.name}`", f"{f.offset}+{f.width}", f"{f.values[0]} to {f.values[-1]}", f.doc]
        for f in every[shared:]
    ]
    return _table(["Field", "Bits", "Values", "Meaning"], rows)


def register_map(group: str = "ALL") -> str:
    rows = [[f"{r.offset:#05x}", r.name, r.access, r.doc] for r in getattr(registers, group)]
    return _table(["Offset", "Name", "Access", "Meaning"], rows)


def faults() -> str:
    rows = [[cause.value, cause.name, meaning] for cause, meaning in MEANINGS.items()]
    return _table(["Value", "Name", "Cause"], rows)


def ports(host: str) -> str:
    """Of the default core: a row for each interface."""
    warnings.simplefilter("ignore", UnusedElaboratable)
    rows: dict[str, tuple[list[str], list[str]]] = {}
    for path, (value, flow) in ports_of(top_of(Config(), host), ".").items():
        *prefix, name = path.split(".")
        row = rows.setdefault(f"`{'_'.join(prefix)}_`" if prefix else "", ([], []))
        row[flow == Out].append(f"`{name}`" + f" {len(value)}" * (len(value) > 1))
    lines = [[prefix, *map(", ".join, row)] for prefix, row in rows.items()]
    return _table(["Prefix", "Inputs", "Outputs"], lines)


def refreshed(page: Path) -> str:
    """A table follows a comment that names its function, as in `<!-- table: fields Matmul -->`."""

    def table(match: re.Match[str]) -> str:
        name, *arguments = match[1].split()
        return f"<!-- table: {match[1]} -->\n{globals()[name](*arguments)}\n"

    return re.sub(r"<!-- table: (.*) -->\n(?:\|.*\n)*", table, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    FIGURE.write_text(multiply.picture(multiply.record()), encoding="utf-8")
    for page in PAGES:
        page.write_text(refreshed(page), encoding="utf-8")
