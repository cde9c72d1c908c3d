"""Defines the report that a command returns, and formats its text."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tpugen.program import Program


@dataclass(frozen=True)
class Report:
    text: str
    data: dict[str, Any]  # for --json
    failed: bool = False


def about(program: Program, lines: Iterable[Sequence[str]], data: dict[str, Any]) -> Report:
    """Returns a report of these lines and data, with what every report on a program has.

    If the program was calibrated, its layers' errors come first.
    """
    errors = program.quantization_error
    rows = [(shortened(name, 60), f"{error:.2%}") for name, error in errors.items()]
    head = ("Layer", "RMS error against float (modelled)")
    opening = table([head, *rows], text_columns=1) + "\n\n" if rows else ""
    shared = {"config": asdict(program.config), "macs": program.macs, "host_ops": program.host_ops}
    return Report(opening + aligned(lines), data | shared | {"quantization_error": errors})


def aligned(rows: Iterable[Sequence[str]]) -> str:
    """Formats pairs of a label and a value, with a line for each pair."""
    return "\n".join(f"{label:<16} {value}" for label, value in rows)


def table(rows: Sequence[Sequence[str]], *, text_columns: int) -> str:
    """Formats a table, with its first `text_columns` aligned left and the numbers aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{'<' if n < text_columns else '>'}{width}" for n, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, forms)).rstrip() for row in rows)


def shortened(name: str, most: int = 36) -> str:
    """Cuts a user's name short, and makes it safe to print on a terminal.

    It keeps the start, as that is where the long names that converters make differ.
    """
    name = "".join(character if character.isprintable() else "?" for character in name)
    return name if len(name) <= most else f"{name[: most - 3]}..."
