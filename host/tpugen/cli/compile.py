"""Compile an int8 TFLite model into a program."""

import argparse
import dataclasses

import tpugen
from tpugen.cli import hardware
from tpugen.cli.report import Report, aligned


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .tflite file, or a program to retarget")
    hardware.add_flags(parser)
    parser.add_argument("-o", "--output", metavar="PROGRAM.tpu", required=True)


def execute(arguments: argparse.Namespace) -> Report:
    program = tpugen.compile(arguments.model, hardware.chosen(arguments))
    program.save(arguments.output)
    binary = program.binary
    lines = [
        ("program", arguments.output),
        ("for", str(program.config)),
        ("instructions", f"{binary.instructions:,}"),
        ("weight memory", f"{len(binary.weights):,} bytes"),
        ("host memory", f"{binary.window_bytes:,} bytes"),
        ("MACs", f"{program.macs:,}"),
        ("on the host", ", ".join(program.host_ops) or "nothing"),
    ]
    data = {
        "program": arguments.output,
        "config": dataclasses.asdict(program.config),
        "instructions": binary.instructions,
        "weight_memory_bytes": len(binary.weights),
        "host_memory_bytes": binary.window_bytes,
        "macs": program.macs,
        "host_ops": program.host_ops,
    }
    return Report(aligned(lines), data)
