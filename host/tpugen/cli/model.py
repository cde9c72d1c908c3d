"""What the commands that take a model share."""

import argparse
from collections.abc import Mapping

from tpugen.cli.report import shortened, table


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--calibration", metavar="X.npy", help="typical inputs, to quantise a float model by"
    )


def error_table(errors: Mapping[str, float]) -> str:
    """Ready to go before a summary, and empty if the model was not calibrated."""
    rows = [(shortened(name, 60), f"{error:.2%}") for name, error in errors.items()]
    head = ("Layer", "RMS error against float (modelled)")
    return table([head, *rows], text_columns=1) + "\n\n" if rows else ""
