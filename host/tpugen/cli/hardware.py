"""The flags that choose a configuration."""

import argparse
import re
from typing import Any

from tpugen.spec.config import PARAMETERS, PRESETS, Config, from_settings, read_settings
from tpugen.spec.errors import InputError


def add_flags(parser: argparse.ArgumentParser, *, needs_board: bool = False) -> None:
    group = parser.add_argument_group(
        "hardware", "Parameters that are not set scale with the array."
    )
    group.add_argument(
        "--board",
        required=needs_board,
        help="such as ulx3s-85f, with its own core unless one is given",
    )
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


def chosen(arguments: argparse.Namespace) -> Config | None:
    """None if no flag was given."""
    settings: dict[str, Any] = {}
    if arguments.board is not None:
        from tpugen_synth.boards import find_board  # Amaranth is slow to load

        settings["preset"] = find_board(arguments.board).preset
    if arguments.preset is not None:
        settings["preset"] = arguments.preset
    if arguments.config is not None:
        settings = {"preset": "default"} | read_settings(arguments.config)
    if arguments.array is not None:
        size = re.fullmatch(r"(\d{1,12})[xX×](\d{1,12})", arguments.array)
        if not size:
            raise InputError(
                f"--array takes rows and columns, such as 8x8, not {arguments.array!r}"
            )
        settings |= {"rows": int(size[1]), "cols": int(size[2])}
    for setting in arguments.set:
        key, _, value = setting.partition("=")
        try:
            settings[key.strip()] = int(value, 0)
        except ValueError:
            raise InputError(
                f"--set takes KEY=VALUE with a whole number, not {setting!r}"
            ) from None
    return from_settings(settings) if settings else None
