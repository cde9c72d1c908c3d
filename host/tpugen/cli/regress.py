"""Run the cocotb regression on a configuration."""

import argparse
import dataclasses

from tpugen.cli import flags
from tpugen.cli.report import Report, aligned
from tpugen.spec.config import Config


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_hardware(parser, counts_cycles=False)
    parser.add_argument("--seed", metavar="N", type=int, default=1, help="(default: 1)")
    parser.add_argument("--junit", metavar="FILE.xml", help="also write the results as JUnit XML")


def execute(arguments: argparse.Namespace) -> Report:
    from tpugen_cosim.regression import regress  # cocotb and Amaranth are slow to load

    config = flags.config(arguments) or Config()
    verdicts = regress(config, seed=arguments.seed, junit=arguments.junit)
    passed = sum(verdicts.values())
    lines = aligned((name, "passed" if good else "FAILED") for name, good in verdicts.items())
    summary = f"{passed} of {len(verdicts)} benches passed on {config}, with seed {arguments.seed}"
    data = {
        "config": dataclasses.asdict(config),
        "seed": arguments.seed,
        "passed": passed,
        "failed": len(verdicts) - passed,
        "benches": verdicts,
    }
    return Report(f"{lines}\n{summary}", data, failed=passed < len(verdicts))
