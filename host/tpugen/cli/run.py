"""Run a model or a program on a device."""

import argparse
import contextlib
import dataclasses
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tpugen
from tpugen.cli import hardware
from tpugen.cli.report import Report, aligned
from tpugen.compiler.program_file import is_program
from tpugen.runtime.samples import Samples
from tpugen.spec.config import require_match
from tpugen.spec.errors import InputError
from tpugen.spec.files import read_bytes, replacing


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL|PROGRAM", help="a .tflite or a .tpu file")
    hardware.add_flags(parser)
    parser.add_argument(
        "--input", metavar="X.npy", required=True, help="one sample, or several along axis 0"
    )
    parser.add_argument("--output", metavar="Y.npy", help="the outputs, stacked as the input was")
    parser.add_argument(
        "--device",
        default="rtl",
        help="rtl (the default), golden, pcie, axi, board-sim or serial:PORT[@BAUD]",
    )
    parser.add_argument(
        "--check", action="store_true", help="compare every layer with the golden model"
    )
    parser.add_argument("--trace", metavar="FILE.fst", help="write the rtl device's waveform")
    parser.add_argument(
        "--timeline", metavar="FILE.json", help="write the rtl units' overlap as a Chrome trace"
    )


def execute(arguments: argparse.Namespace) -> Report:
    for flag in ("trace", "timeline"):
        if getattr(arguments, flag) is not None and arguments.device != "rtl":
            raise InputError(f"--{flag} needs --device rtl")
    config = hardware.chosen(arguments)
    compiled = is_program(read_bytes(arguments.model))
    program = tpugen.load(arguments.model) if compiled else tpugen.compile(arguments.model, config)
    x = _read_array(arguments.input)

    # Refuse what is wrong before a simulator is built for it.
    require_match(program.config, config or program.config)
    samples = len(Samples(x, program.graph.tensors[program.graph.inputs[0]]).each)
    with contextlib.ExitStack() as stack:
        output, trace, timeline = (
            None if path is None else stack.enter_context(replacing(path))
            for path in (arguments.output, arguments.trace, arguments.timeline)
        )
        options: dict[str, Any] = {"trace": trace} if trace else {}
        options |= {"watch": True} if timeline else {}
        if arguments.device == "board-sim" and arguments.board:
            options["board"] = arguments.board
        with tpugen.open(arguments.device, config or program.config, **options) as tpu:
            if not compiled and config is None and tpu.config.core != program.config.core:
                program = tpugen.compile(arguments.model, tpu.config)  # a board is what it is
            result = tpugen.check(tpu, program, x) if arguments.check else tpu.run(program, x)
            if timeline:
                tpugen.save_timeline(tpu, program, timeline)
        if output:
            with output.open("wb") as file:
                np.save(file, result.outputs)
    return _report(arguments, program, result, samples)


def _read_array(path: str) -> NDArray[Any]:
    content = read_bytes(path)
    try:
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError, OverflowError) as error:
        raise InputError(
            f"{path} is not a whole .npy array ({error}); write it with numpy.save"
        ) from None


def _report(
    arguments: argparse.Namespace, program: tpugen.Program, result: tpugen.Result, samples: int
) -> Report:
    cycles = result.counters.cycles or None
    lines = [("device", f"{arguments.device}, {program.config}"), ("samples", f"{samples:,}")]
    if cycles:
        lines += [
            ("cycles", f"{cycles:,} an inference"),
            ("utilisation", f"{result.utilization:.1%}"),
        ]
    lines += [
        ("MACs", f"{program.macs:,}"),
        ("on the host", ", ".join(program.host_ops) or "nothing"),
    ]
    if arguments.check:
        lines.append(("check", "every layer equals the golden model"))
    shown = np.array2string(result.outputs, threshold=200, prefix=" " * 17, max_line_width=100)
    lines.append(("outputs", arguments.output or shown))
    data = {
        "device": arguments.device,
        "config": dataclasses.asdict(program.config),
        "samples": samples,
        "cycles": cycles,
        "macs": program.macs,
        "utilization": result.utilization,
        "host_ops": program.host_ops,
        "counters": dataclasses.asdict(result.counters),
        "checked": arguments.check,
    }
    return Report(aligned(lines), data)
