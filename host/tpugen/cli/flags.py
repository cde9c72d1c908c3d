"""Defines the flags that commands share: those for the hardware, for a model and for workloads."""

import argparse
import re
from collections.abc import Mapping
from typing import Any

from tpugen.analysis.serving import USUAL_CONTEXT
from tpugen.analysis.workloads import Source, collective_size, gemm_shape
from tpugen.compiler.frontends.language.formats import FORMATS
from tpugen.spec.config import (
    OBJECTIVES,
    PARAMETERS,
    PRESETS,
    Config,
    array_size,
    from_settings,
    read_settings,
)
from tpugen.spec.errors import InputError


def add_hardware(
    parser: argparse.ArgumentParser,
    *,
    needs_board: bool = False,
    counts_cycles: bool = True,
    board_help: str = "such as ulx3s-85f, with its own core unless one is given",
) -> None:
    group = parser.add_argument_group(
        "hardware", "Parameters that are not set scale with the array."
    )
    group.add_argument("--board", required=needs_board, help=board_help)
    if counts_cycles:
        group.add_argument(
            "--memory",
            metavar="BOARD",
            help="model that board's RAM and clock (default: --board's)",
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


def add_clock(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clock", metavar="MHZ", type=int, help="of the core (default: the board's)"
    )


def config(arguments: argparse.Namespace, usual: Mapping[str, Any] = {}) -> Config | None:
    """Returns the `usual` settings with the hardware flags applied, or None if none was given."""
    given = settings(arguments)
    if "memory" in arguments and (arguments.board, arguments.memory) != (None, None):
        from tpugen_synth.boards import on_board  # Amaranth is slow to load

        given = on_board({"preset": "default", **usual, **given}, arguments.board, arguments.memory)
    return from_settings({**usual, **given}) if given else None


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


def device_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"board": arguments.board} if arguments.device == "board-sim" and arguments.board else {}


def add_objective(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--optimize", choices=OBJECTIVES, help="what the compiler chooses by (default: cycles)"
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    add_objective(parser)
    parser.add_argument(
        "--calibration", metavar="X.npy", help="typical inputs, to quantise a float model by"
    )
    parser.add_argument(
        "--shape",
        metavar="NAME=1x16",
        action="append",
        default=[],
        help="fixes the open sizes of a model's input; may be repeated",
    )


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the flags that `add_model` defines, as keyword arguments."""
    shapes = {}
    for text in arguments.shape:
        if not (given := re.fullmatch(r"(.+)=(\d{1,9}(?:[xX×]\d{1,9})*)", text)):
            raise InputError(
                f"--shape takes an input's name and sizes, such as x=1x16, not {text!r}"
            )
        shapes[given[1]] = tuple(map(int, re.findall(r"\d+", given[2])))
    return {"calibration": arguments.calibration, "shapes": shapes, "optimize": arguments.optimize}


def require_no_objective(arguments: argparse.Namespace) -> None:
    """Refuses --optimize for a program that is already compiled, and is used as it is."""
    if arguments.optimize:
        raise InputError(f"{arguments.model} is compiled already; give --optimize to `compile`")


def add_weights(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights", choices=FORMATS, help="the format of a language model's (default: bf16)"
    )


def add_workloads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "workloads",
        metavar="WORKLOAD",
        nargs="*",
        help="a .tflite or .onnx model, a program, a SCALE-Sim topology .csv, or a language "
        "model: its folder, its config.json or its name on Hugging Face",
    )
    parser.add_argument(
        "--gemm",
        metavar="MxKxN",
        action="append",
        default=[],
        help="as a workload, int8 M×K times K×N, giving int32; add :bf16, :e4m3 or :e5m2",
    )
    parser.add_argument(
        "--collective",
        metavar="NAME:BYTES",
        action="append",
        default=[],
        help="as a workload on a pod: all_reduce, reduce_scatter, all_gather or all_to_all",
    )
    parser.add_argument("--batch", metavar="N", type=int, default=1, help="(default: 1)")
    parser.add_argument(
        "--context",
        metavar="N",
        type=int,
        help=f"tokens in a language model's prompt (default: {USUAL_CONTEXT})",
    )
    add_weights(parser)
    add_model(parser)
    parser.add_argument("--energy", metavar="FILE.toml", help="picojoules for each operation")


def workloads(arguments: argparse.Namespace) -> list[Source]:
    return [
        *arguments.workloads,
        *map(gemm_shape, arguments.gemm),
        *map(collective_size, arguments.collective),
    ]
