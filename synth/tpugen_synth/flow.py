"""From a board and a configuration to a bitstream."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from tpugen.spec.config import Config
from tpugen.spec.errors import InputError, ToolError
from tpugen.spec.files import (
    PathLike,
    make_folder,
    opening,
    replacing,
    require_outputs,
    require_own,
)
from tpugen.spec.progress import announced
from tpugen.spec.signals import stoppable
from tpugen_hdl.verilog import convert
from tpugen_synth import resources, tools
from tpugen_synth.boards import Board, find_board
from tpugen_synth.pll import Ecp5Pll
from tpugen_synth.report import Report, read_timing
from tpugen_synth.resources import Resources
from tpugen_synth.top import BoardTop, Pinned

BITSTREAM = "tpugen.bit"
# What the tools write, and the name under which each is kept.
_KEPT = {
    "board.v": "board.v",
    "netlist.v": "netlist.v",
    "top.rpt": "yosys.log",
    "top.tim": "nextpnr.log",
    "report.json": "report.json",
    "top.bit": BITSTREAM,
}
# How two of them open. The tools' files bear no mark of ours, and are known by lying beside these.
_MARKS = {
    "board.v": re.compile(rb"// The LEDs show, |/\* verilator lint_save \*/\n/\* verilator").match,
    "report.json": re.compile(rb'{\n  "board": .*,\n  "config": {\n    "rows": ').match,
}
# On this design these two are both quicker and better than nextpnr's defaults.
_PLACE_AND_ROUTE = "--placer static --router router2 --timing-allow-fail --report timing.json"
# The router reworks only the paths that miss the clock, so it is told of a faster one.
_RIP_UP, _AIM = "--tmg-ripup", 1.1


@stoppable()
def synthesize(
    board: str | Board, folder: PathLike, config: Config | None = None, *, seed: int | None = None
) -> Report:
    """Build the board's bitstream into `folder`, with a report, the netlist and the tools' logs.

    A build that misses its clock makes no bitstream. It, or one that fails, goes into
    `folder`/failed, so that it spoils no earlier one.
    """
    board, folder = find_board(board), Path(folder)
    config = config or board.config
    board = board.clocked_for(config)
    seed = board.seed if seed is None else seed
    if not 0 <= seed < 1 << 31:
        raise InputError(f"the seed must be from 0 to 2^31 - 1, not {seed}")
    _require_fit(board, config, resources.at_least(config, board.ram_bytes))
    for each in (folder, folder / "failed"):
        _require_own_files(each)
    with tempfile.TemporaryDirectory() as scratch:  # fresh, so that nothing stale can be read
        work = Path(scratch)
        commands = _prepare(board, config, seed, work)
        make_folder(folder)
        try:
            report = _build(board, config, seed, commands, work, folder / BITSTREAM)
        except ToolError as error:
            _keep(work, folder / "failed")
            raise ToolError(f"{error}\nThe logs are in {folder / 'failed'}") from None
        _keep(work, folder if report.bitstream else folder / "failed")
    return report


def _require_own_files(folder: Path) -> None:
    require_outputs(folder / name for name in _KEPT.values())
    built_here = any(mark(opening(folder / name)) for name, mark in _MARKS.items())
    for name in _KEPT.values():
        require_own(folder / name, "tpugen synth", _MARKS.get(name, lambda _: built_here))


def _require_fit(board: Board, config: Config, needed: Resources) -> None:
    if shortage := _shortage(board, needed):
        own = board.config
        if config.core == own.core or _shortage(board, resources.at_least(own, board.ram_bytes)):
            way_out = "no core fits this board"
        else:
            way_out = f"{own} fits, and is what `--board {board.name}` alone gives"
        raise InputError(f"on {board.name}, {config} {shortage}; {way_out}")


def _shortage(board: Board, needed: Resources) -> str | None:
    for name, plural in resources.NAMES.items():
        if (count := getattr(needed, name)) > (limit := getattr(board.chip, name)):
            return f"needs at least {count:,} {plural}, and the chip has {limit:,}"
    return None


def _prepare(board: Board, config: Config, seed: int, work: Path) -> list[list[str]]:
    """Write the tools' inputs, and return their commands: Yosys, nextpnr and the packer."""
    platform = board.platform()
    if getattr(platform, "family", None) != "ecp5":
        raise InputError(f"{board.name} has no ECP5, and tpugen builds only for those")
    pll = Ecp5Pll(platform.default_clk_frequency / 1e6, board.clock_mhz)
    top = BoardTop(board, config, pll, board.divisor)
    # As Verilog, and not as RTLIL, the buffer's ports are seen to share an address and a block RAM.
    with announced(f"Generating Verilog for {board.name}"):
        platform.add_file("board.v", convert(top))
    plan = platform.prepare(
        Pinned(),
        "top",
        emit_src=False,
        script_after_synth="write_verilog -noattr netlist.v",
        nextpnr_opts=f"{_PLACE_AND_ROUTE} {_RIP_UP} --seed {seed}",
    )
    plan.files["top.lpf"] = re.sub(
        r"([\d.]+) HZ", lambda hertz: f"{float(hertz[1]) * _AIM} HZ", plan.files["top.lpf"]
    )
    commands = json.loads(plan.files["build_top.json"])["commands"]
    for tool, *_ in commands:
        tools.find(tool)
    plan.extract(work)
    return commands


def _build(
    board: Board, config: Config, seed: int, commands: list[list[str]], work: Path, target: Path
) -> Report:
    yosys, nextpnr, packer = commands
    with announced("Synthesising with Yosys, which takes a minute or two"):
        tools.run(*yosys, folder=work)
    blocks = resources.by_block(work / "top.json")
    _require_fit(board, config, resources.total(blocks))
    with announced("Placing and routing with nextpnr, which takes several minutes"):
        tools.run(*nextpnr, folder=work)
    fmax_mhz, critical_path = read_timing(work / "timing.json")
    if meets_clock := fmax_mhz >= board.clock_mhz:
        tools.run(*packer, folder=work)
    report = Report(
        board=board.name,
        config=config,
        bitstream=str(target) if meets_clock else None,
        clock_mhz=board.clock_mhz,
        fmax_mhz=fmax_mhz,
        seed=seed,
        baud=board.baud,
        available=board.chip,
        blocks=blocks,
        critical_path=critical_path,
    )
    (work / "report.json").write_text(json.dumps(report.as_json(), indent=2) + "\n")
    return report


def _keep(work: Path, folder: Path) -> None:
    _require_own_files(folder)  # minutes have passed
    folder.mkdir(exist_ok=True)
    for source, name in _KEPT.items():
        if (work / source).exists():
            with replacing(folder / name) as partial:
                shutil.copyfile(work / source, partial)
        else:  # an earlier failure's
            (folder / name).unlink(missing_ok=True)
