"""Run a model or a program on a device."""

import argparse
import contextlib
import dataclasses
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

import tpugen
from tpugen.analysis.view import view_html
from tpugen.cli import flags
from tpugen.cli.report import Report, about, shortened
from tpugen.compiler.graph.samples import Arrays, Samples, read_arrays
from tpugen.compiler.image.reader import is_program
from tpugen.program import recompiled
from tpugen.runtime.limits import require_admissible
from tpugen.spec.config import optimized, require_match
from tpugen.spec.errors import InputError
from tpugen.spec.files import read_bytes, replacing


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL|PROGRAM", help="a .tflite, .onnx or .tpu file")
    flags.add_model(parser)
    flags.add_hardware(parser)
    parser.add_argument(
        "--input",
        metavar="X.npy",
        required=True,
        help="one sample, or several along axis 0; a .npz has several inputs by name",
    )
    parser.add_argument(
        "--output",
        metavar="Y.npy",
        help="the outputs, stacked as the input was; several make a .npz",
    )
    parser.add_argument(
        "--state", metavar="S.npz", help="write a program's state as the last sample left it"
    )
    parser.add_argument(
        "--device",
        default="rtl",
        help="rtl (the default), golden, pcie, axi, board-sim, serial:PORT[@BAUD] or udp:ADDRESS",
    )
    parser.add_argument(
        "--batch",
        metavar="N",
        type=int,
        help="at most N samples at once (default: the fastest; 1 on a board, or with a trace)",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="compare every layer with the golden model and the model's own runtime",
    )
    parser.add_argument("--trace", metavar="FILE.fst", help="write the rtl device's waveform")
    parser.add_argument(
        "--timeline", metavar="FILE.json", help="write the rtl units' overlap as a Chrome trace"
    )
    parser.add_argument(
        "--view",
        metavar="FILE.html",
        help="write a page that shows the array and the units at work",
    )


def execute(arguments: argparse.Namespace) -> Report:
    for flag in ("trace", "timeline", "view"):
        if getattr(arguments, flag) is not None and arguments.device != "rtl":
            raise InputError(f"--{flag} needs --device rtl")
    config = flags.config(arguments)
    compiled = is_program(read_bytes(arguments.model))
    x = read_arrays(arguments.input)
    if compiled:
        flags.require_no_objective(arguments)
        program = tpugen.load(arguments.model)
    else:
        program = tpugen.compile(arguments.model, config, **flags.model_options(arguments))

    # Refuse what is wrong before a simulator is built for it.
    require_match(program.config, config or program.config)
    if arguments.batch is not None and arguments.batch < 1:
        raise InputError(f"--batch must be 1 or more, not {arguments.batch}")
    for flag in ("timeline", "view"):
        if getattr(arguments, flag) is not None and (arguments.batch or 1) > 1:
            raise InputError(f"--{flag} shows one inference; leave out --batch")
    if arguments.state is not None and not program.graph.state:
        raise InputError(f"--state needs a program that has state, and {arguments.model} has none")
    require_admissible(program, samples := Samples(x, program.graph))
    with contextlib.ExitStack() as stack:
        output, state, trace, timeline, view = (
            None
            if (path := getattr(arguments, name)) is None
            else stack.enter_context(replacing(path))
            for name in ("output", "state", "trace", "timeline", "view")
        )
        options: dict[str, Any] = {"trace": trace} if trace else {}
        options |= {"watch": True} if timeline or view else {}
        options |= flags.device_options(arguments)
        with tpugen.open(arguments.device, config or program.config, **options) as tpu:
            may_change = config is None or config.core == tpu.config.core
            if not compiled and may_change and optimized(program.config, "cycles") != tpu.config:
                program = recompiled(program, tpu.config)  # a board or a system is what it is
            program = tpugen.batched(program, len(samples.each), _most_at_once(arguments))
            result = tpugen.check(tpu, program, x) if arguments.check else tpu.run(program, x)
            if state:
                _save(state, tpu.state(program))
            if timeline:
                tpugen.save_timeline(tpu, program, timeline)
            if view:
                view.write_text(view_html(tpu, program, arguments.model), "utf-8", "replace")
        if output:
            _save(output, result.outputs)
    return _report(
        arguments, program, result, len(samples.each), getattr(tpu.device, "call_cycles", None)
    )


def _most_at_once(arguments: argparse.Namespace) -> int | None:
    """Returns the largest batch to use, or None if the cycle model may choose freely.

    Without --batch, a board takes one sample at a time, as it has little memory and its link sets
    the pace. So does the golden model, which has no cycles to save.
    """
    gains = arguments.device.partition(":")[0] in ("rtl", "pcie", "axi", "wishbone") and not (
        arguments.trace or arguments.timeline or arguments.view
    )
    return arguments.batch or (None if gains else 1)


def _save(path: Path, outputs: Arrays) -> None:
    """Writes an array as a .npy file, or a dictionary of arrays as a .npz file.

    It avoids `numpy.savez`, which might take a tensor's name for one of its own arguments.
    """
    with path.open("wb") as file:
        if isinstance(outputs, np.ndarray):
            return np.save(file, _widened(outputs))
        with zipfile.ZipFile(file, "w") as archive:
            for name, values in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _widened(values))


def _widened(values: np.ndarray) -> np.ndarray:
    """Widens such types as bfloat16 and int4, for which a .npy file has no name."""
    if values.dtype.isbuiltin < 2:
        return values
    return values.astype(np.float32 if "float" in values.dtype.name else np.int8)


def _shown(outputs: Arrays) -> list[tuple[str, str]]:
    named = {"outputs": outputs} if isinstance(outputs, np.ndarray) else outputs
    return [
        (
            shortened(name, 16),
            np.array2string(y, threshold=200, prefix=" " * 17, max_line_width=100),
        )
        for name, y in named.items()
    ]


def _report(
    arguments: argparse.Namespace,
    program: tpugen.Program,
    result: tpugen.Result,
    samples: int,
    call_cycles: int | None,
) -> Report:
    cycles = result.counters.cycles or None
    lines = [("device", f"{arguments.device}, {program.config}"), ("samples", f"{samples:,}")]
    if cycles:
        lines += [
            ("cycles", f"{cycles:,} an inference"),
            ("utilisation", f"{result.utilization:.1%}"),
        ]
    if call_cycles:
        lines += [("from C", f"{call_cycles:,} cycles, from tpu_run to its return")]
    if result.batch_cycles:
        each = f"{result.batch_cycles / result.batch:,.0f} cycles a sample"
        lines += [("in batches", f"{each}, {result.batch} at a time")]
    lines += [
        ("MACs", f"{program.macs:,}"),
        ("on the host", ", ".join(program.host_ops) or "nothing"),
    ]
    lines += [("check" if each.used else "not checked", each.detail) for each in result.references]
    lines += [("outputs", arguments.output)] if arguments.output else _shown(result.outputs)
    data = {
        "device": arguments.device,
        "samples": samples,
        "batch": result.batch,
        "batch_cycles": result.batch_cycles,
        "cycles": cycles,
        "call_cycles": call_cycles,
        "utilization": result.utilization,
        "counters": dataclasses.asdict(result.counters),
        "checked": arguments.check,
        "references": [dataclasses.asdict(each) for each in result.references],
    }
    return about(program, lines, data)
