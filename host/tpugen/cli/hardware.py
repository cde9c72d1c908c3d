"""The flags that choose a configuration."""

import argparse
from typing import Any

from tpugen.spec.config import PARAMETERS, PRESETS, Config, array_size, from_settings, read_settings
from tpugen.spec.errors import InputError


def add_flags(
    parser: argparse.ArgumentParser,
    *,
    needs_board: bool = False,
    board_help: str = "such as ulx3s-85f, with its own core unless one is given",
) -> None:
    group = parser.add_argument_group(
        "hardware", "Parameters that are not set scale with the array."
    )
    group.add_argument("--board", required=needs_board, help=board_help)
    base = group.add_mutually_exclusive_group()
    base.add_argument("--preset", metavar="NAME", help=f"one of {', '.join(PRESETS)}")
    base.add_argument("--config", metavar="FILE.toml", help="parameters, and optionally a preset")
    group.add_argument("--array", metavar="RxC", help="rows and columns, such as 16x8")
    group.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help=f"one of {', '.join(PARAMETERS)}; may be repeated",
    )


def chosen(arguments: argparse.Namespace, preset: str = "default") -> Config | None:
    """None if no flag was given."""
    return from_settings({"preset": preset} | given) if (given := settings(arguments)) else None


def settings(arguments: argparse.Namespace) -> dict[str, Any]:
    given: dict[str, Any] = {}
    if arguments.board is not None:
        from tpugen_synth.boards import find_board  # Amaranth is slow to load

        given["preset"] = find_board(arguments.board).preset
    if arguments.preset is not None:
        given["preset"] = arguments.preset
    if arguments.config is not None:
        given = {"preset": "default"} | read_settings(arguments.config)
    if arguments.array is not None:
        given |= array_size(arguments.array)
    for setting in arguments.set:
        key, _, value = setting.partition("=")
        try:
            given[key.strip()] = int(value, 0)
        except ValueError:
            raise InputError(
                f"--set takes KEY=VALUE with a whole number, not {setting!r}"
            ) from None
    return given
