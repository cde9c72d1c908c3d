"""The command line. Each command is a module with `configure` and `execute`."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from tpugen.cli import compile, disasm, doctor, estimate, regress, run, sweep, synth, verilog
from tpugen.spec.errors import InputError, TpugenError
from tpugen.spec.progress import log

_COMMANDS = (verilog, compile, run, disasm, regress, estimate, sweep, synth, doctor)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tpugen",
        description="Generate a TPU, and run int8 networks on its RTL.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=metadata.version("tpugen"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name, doc = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=doc, description=doc, allow_abbrev=False)
        module.configure(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 2 for bad input, and 1 for a failed check, tool or device."""
    arguments = _parser().parse_args(argv)
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        report = arguments.execute(arguments)
        print(json.dumps(report.data) if arguments.json else report.text, flush=True)
        return 1 if report.failed else 0
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (TpugenError, OSError, MemoryError) as error:
        print(f"tpugen: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
