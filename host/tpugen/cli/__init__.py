"""Implements the command line. Each command is a module with `configure` and `execute`."""

import argparse
import io
import json
import logging
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from importlib import metadata

from tpugen.cli import (
    compare,
    compile,
    disasm,
    doctor,
    estimate,
    export,
    generate,
    regress,
    run,
    selftest,
    sweep,
    synth,
    verilog,
)
from tpugen.compiler.image.dump import dump_files
from tpugen.program import input_files
from tpugen.spec.errors import InputError, TpugenError, explained
from tpugen.spec.files import require_outputs
from tpugen.spec.progress import log
from tpugen.spec.signals import Stopped, raising_stopped

_COMMANDS = (
    *(verilog, compile, run, generate, export, disasm, regress, estimate, sweep),
    *(compare, synth, selftest, doctor),
)
# A sweep, a synthesis and an export write into a `folder`, and know their own files there.
_READ = ("model", "input", "calibration", "config", "energy")
_WRITTEN = ("output", "state", "header", "trace", "timeline", "view", "junit")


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


def _require_apart(arguments: argparse.Namespace) -> None:
    """Refuses a command if any of its outputs is also an input or another output."""
    given = vars(arguments)
    outputs = [given[name] for name in _WRITTEN if given.get(name) is not None]
    if given.get("dump") is not None:
        outputs += dump_files(given["dump"])
    if outputs:
        require_outputs(outputs, input_files(*given.get("workloads", ()), *map(given.get, _READ)))


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status.

    The status is 0 on success, 2 for bad input, and 1 for a failed check, tool or device. A signal
    gives 128 plus its number, as in a shell.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    arguments.command = shlex.join(["tpugen", *(sys.argv[1:] if argv is None else argv)])
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with raising_stopped():
            _require_apart(arguments)
            report = arguments.execute(arguments)
        print(json.dumps(report.data) if arguments.json else report.text, flush=True)
        return 1 if report.failed else 0
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (TpugenError, OSError, MemoryError) as error:
        print(f"tpugen: error: {explained(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as stop:
        return 128 + (stop.number if isinstance(stop, Stopped) else signal.SIGINT)
    finally:
        log.removeHandler(handler)
