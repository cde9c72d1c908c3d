"""Build a bitstream for a board with Yosys and nextpnr."""

import argparse

from tpugen.cli import flags
from tpugen.cli.report import Report


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_hardware(parser, needs_board=True)
    parser.add_argument("-o", "--output", dest="folder", metavar="DIR", required=True)
    parser.add_argument("--baud", type=int, help="of the link (default: the board's, 3000000)")
    parser.add_argument(
        "--seed", metavar="N", type=int, help="of placement (default: the board's own)"
    )
    parser.add_argument("--flash", action="store_true", help="then load it with openFPGALoader")


def execute(arguments: argparse.Namespace) -> Report:
    from tpugen_synth import flash, synthesize  # Amaranth is slow to load
    from tpugen_synth.boards import find_board
    from tpugen_synth.flash import find_loader

    board, config = find_board(arguments.board), flags.config(arguments)
    if arguments.baud is not None:
        board = board.at_baud(arguments.baud)
    if arguments.flash:
        find_loader()  # now, and not after minutes of routing
    report = synthesize(board, arguments.folder, config, seed=arguments.seed)
    if report.bitstream is None:
        advice = f"No bitstream was made; see {arguments.folder}/failed. Try another --seed."
        return Report(f"{report}\n{advice}", report.as_json(), failed=True)
    if arguments.flash:
        flash(board, report.bitstream)
    return Report(f"{report}\nWrote {report.bitstream}", report.as_json())
