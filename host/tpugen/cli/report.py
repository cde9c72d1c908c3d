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
