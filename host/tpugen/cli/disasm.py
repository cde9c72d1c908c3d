"""List a program's instructions."""

import argparse
import dataclasses

import tpugen
from tpugen.cli.report import Report
from tpugen.spec.encoding import decode


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", metavar="PROGRAM.tpu")


def execute(arguments: argparse.Namespace) -> Report:
    program = tpugen.load(arguments.program)
    text = program.disassemble()
    instructions = [
        {"mnemonic": instruction.mnemonic} | vars(instruction)
        for binary in program.binaries
        for instruction in decode(binary.code, program.config)
    ]
    return Report(
        text, {"config": dataclasses.asdict(program.config), "instructions": instructions}
    )
