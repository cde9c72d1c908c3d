"""What a command has to say."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Report:
    text: str
    data: dict[str, Any]  # for --json
    failed: bool = False


def aligned(rows: Iterable[Sequence[str]]) -> str:
    """Pairs of a label and a value, a line each."""
    return "\n".join(f"{label:<16} {value}" for label, value in rows)


def table(rows: Sequence[Sequence[str]], *, text_columns: int) -> str:
    """Text to the left, and the numbers that follow it to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{'<' if n < text_columns else '>'}{width}" for n, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, forms)).rstrip() for row in rows)


def shortened(name: str, most: int = 36) -> str:
    """A user's name, safe for a terminal. Converters' long ones differ near their start."""
    name = "".join(character if character.isprintable() else "?" for character in name)
    return name if len(name) <= most else f"{name[: most - 3]}..."
