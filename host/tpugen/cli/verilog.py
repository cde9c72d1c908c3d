"""Write the TPU as one Verilog file, whose top module is tpugen_top."""

import argparse
import dataclasses

from tpugen.cli import hardware
from tpugen.cli.report import Report
from tpugen.spec.config import Config
from tpugen.spec.files import replacing
from tpugen.spec.progress import announced


def configure(parser: argparse.ArgumentParser) -> None:
    hardware.add_flags(parser)
    parser.add_argument("--host", choices=["none"], default="none", help="the host interface")
    parser.add_argument("-o", "--output", metavar="FILE.v", required=True)


def execute(arguments: argparse.Namespace) -> Report:
    from tpugen_hdl import generate  # Amaranth is slow to load

    config = hardware.chosen(arguments) or Config()
    with replacing(arguments.output) as partial:
        with announced(f"Generating Verilog for the {config.array} core"):
            partial.write_text(generate(config))
    return Report(
        f"Wrote {arguments.output}: tpugen_top, {config}",
        {"verilog": arguments.output, "top": "tpugen_top", "config": dataclasses.asdict(config)},
    )
