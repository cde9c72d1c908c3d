"""Build a bitstream for a board with Yosys and nextpnr."""

import argparse
import dataclasses
from typing import Any

from tpugen.cli import flags
from tpugen.cli.report import Report
from tpugen.spec.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_hardware(parser, needs_board=True, counts_cycles=False)
    parser.add_argument("-o", "--output", dest="folder", metavar="DIR", required=True)
    flags.add_clock(parser)
    parser.add_argument("--baud", type=int, help="of the UART (default: the board's, 3000000)")
    parser.add_argument("--ip", metavar="ADDRESS", help="of the Ethernet port, if it has one")
    parser.add_argument(
        "--seed", metavar="N", type=int, help="of placement (default: the board's own)"
    )
    parser.add_argument("--flash", action="store_true", help="then load it with openFPGALoader")


def execute(arguments: argparse.Namespace) -> Report:
    from tpugen_synth import flash, synthesize  # Amaranth is slow to load
    from tpugen_synth.boards import find_board
    from tpugen_synth.families import family_of
    from tpugen_synth.flash import find_loader

    board, config = find_board(arguments.board), flags.config(arguments)
    assert config is not None
    if arguments.ip is not None and board.address is None:
        raise InputError(f"--ip is for an Ethernet port, and {board.name} has none")
    # All at once, as the baud must suit the clock.
    given = {"clock_mhz": arguments.clock, "baud": arguments.baud, "address": arguments.ip}
    changes: dict[str, Any] = {"clock_mhz": board.clock_for(config)}
    changes |= {name: value for name, value in given.items() if value is not None}
    board = dataclasses.replace(board, **changes)
    if arguments.flash:
        if not family_of(board).routes:
            raise InputError(f"only Vivado makes a bitstream for {board.name}; leave out --flash")
        find_loader()  # now, and not after minutes of routing
    report = synthesize(
        board, arguments.folder, config, seed=arguments.seed, clock_mhz=board.clock_mhz
    )
    if report.script is not None:
        advice = f"Wrote {report.script}, for Vivado, in which it is untried. Run it in its folder."
        return Report(f"{report}\n{advice}", report.as_json())
    if report.bitstream is None:
        advice = (
            f"No bitstream was made; see {arguments.folder}/failed. "
            "Try another --seed, or a lower --clock."
        )
        return Report(f"{report}\n{advice}", report.as_json(), failed=True)
    if arguments.flash:
        flash(board, report.bitstream)
    network = f", which answers as udp:{report.address}" if report.address else ""
    return Report(f"{report}\nWrote {report.bitstream}{network}", report.as_json())
