"""Try a board's link, RAM and core, with no model."""

import argparse

import tpugen
from tpugen.cli import flags
from tpugen.cli.report import Report, aligned
from tpugen.runtime.selftest import self_test


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_hardware(parser, counts_cycles=False)
    parser.add_argument(
        "--device", required=True, help="serial:PORT[@BAUD], udp:ADDRESS, or a simulated one"
    )


def execute(arguments: argparse.Namespace) -> Report:
    options = flags.device_options(arguments)
    with tpugen.open(arguments.device, flags.config(arguments), **options) as tpu:
        steps = list(self_test(tpu))
    lines = [(name, f"{'ok' if good else 'FAILED'}: {found}") for name, good, found in steps]
    data = {name: {"passed": good, "found": found} for name, good, found in steps}
    return Report(aligned(lines), data, failed=not all(good for _, good, _ in steps))
