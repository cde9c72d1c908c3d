"""Turns a harness into an and-inverter graph with Yosys, and has ABC prove it or find a trace."""

import inspect
import re
import tempfile
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tpugen.spec.errors import CheckError
from tpugen_cosim.formal.harness import Harness
from tpugen_cosim.toolchain import run_yosys

_Step = tuple[str, str | None]
_SECONDS = 600
_FROM_ANY_STATE = "logic; init -d; undc; strash; zero"
# ABC's commands, from the cheapest, and what each prints if it proves all the rules. Only a first
# breach counts, so a search from any state is an induction. The search before it is its base case.
_TO_PROVE = (
    ("sim3 -F 100 -R 1", None),
    ("bmc3 -F 1", None),
    (f"{_FROM_ANY_STATE}; bmc3 -S 1 -F 2", "No output asserted"),
    ("bmc3 -F 4", None),
    (f"{_FROM_ANY_STATE}; bmc3 -S 4 -F 5", "No output asserted"),
    ("bmc3 -F 5", None),
)
_TO_BREAK = (
    _TO_PROVE[0],
    ("bmc3 -F 10", None),
    ("scorr; pdr -T 5", "Property proved"),
    ("bmc3 -F 60 -T 60", None),
)
_BY_INVARIANT = f"scorr; pdr -T {_SECONDS}", "Property proved"
_BY_ALL_STATES = f"scorr; dc2; reach -T {_SECONDS} -B 5000000 -F 1000", "is proved unreachable"
_FLATTEN = "read_rtlil harness.il; prep -flatten -top top; memory_map; opt_clean"
_FOUND = re.compile(r"Output +(\d+) of miter .* was asserted in frame +(\d+)")


@dataclass(frozen=True)
class Proof:
    """Describes one proof, and the faults that it must catch.

    `describe` takes its blocks from `module`, or from a copy with one of the `faults` in it. A
    fault is a piece of the module's text, and what replaces it.
    """

    name: str
    module: types.ModuleType
    describe: Callable[[Harness, types.ModuleType], None]
    faults: Mapping[str, str]
    quick: bool = True


def check(proof: Proof, folder: Path) -> str:
    """Proves the rules, writes a trace to the goal, and checks that each fault is caught.

    Returns a line for the report.
    """
    harness = _harness(proof, proof.module)
    trace = folder / f"{proof.name}.vcd"
    if rule := broken_rule(harness, _TO_PROVE, trace):
        raise CheckError(f"{proof.name} breaks its rule that {rule}; the trace is {trace}")
    cycles = _cover(_harness(proof, proof.module), trace)
    for old, new in proof.faults.items():
        faulty = _harness(proof, _edited(proof.module, old, new))
        faulty.forget_lemmas()
        if not broken_rule(faulty, _TO_BREAK):
            raise CheckError(f"{proof.name} still holds with `{new}` in place of `{old}`")
    return (
        f"{len(harness.rules)} rules hold; covered in {cycles} cycles; "
        f"{len(proof.faults)} of {len(proof.faults)} faults break it"
    )


def broken_rule(harness: Harness, steps: Sequence[_Step], trace: Path | None = None) -> str | None:
    """Returns the name of a rule that can be broken, or None if all the rules are proved."""
    last = _BY_ALL_STATES if harness.has_few_states else _BY_INVARIANT
    with tempfile.TemporaryDirectory() as scratch:
        work = _graph(harness, Path(scratch), leave_out="reached")
        for commands, proves in (*steps, last):
            log = _abc(work, commands)
            if _FROM_ANY_STATE not in commands and (found := _FOUND.search(log)):
                if trace:
                    _trace(work, trace)
                return list(harness.rules)[int(found[1])]
            if proves and proves in log:
                return None
    raise CheckError(f"ABC could not decide within {_SECONDS} s")


def _cover(harness: Harness, trace: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        return _trace(_graph(harness, Path(scratch), leave_out="broken"), trace)


def _trace(work: Path, trace: Path) -> int:
    """Writes a trace of the shortest run that sets an output, and returns its length in cycles."""
    found = _FOUND.search(_abc(work, f"bmc3 -F 400 -T {_SECONDS}; write_cex -a trace.aiw"))
    if not found:
        raise CheckError(f"no run reaches the goal of {trace.stem}")
    replay = "sim -clock clk -r trace.aiw -map graph.aim -vcd trace.vcd"
    run_yosys("yosys", "-p", f"{_FLATTEN}; {replay}", cwd=work)
    trace.write_bytes((work / "trace.vcd").read_bytes())
    return int(found[2]) + 1


def _harness(proof: Proof, module: types.ModuleType) -> Harness:
    proof.describe(harness := Harness(), module)
    return harness


def _edited(module: types.ModuleType, old: str, new: str) -> types.ModuleType:
    source, copy = inspect.getsource(module), types.ModuleType(module.__name__)
    if source.count(old) != 1:
        raise CheckError(f"{module.__name__} no longer has `{old}` once, so it cannot be broken")
    exec(compile(source.replace(old, new), f"<{module.__name__}>", "exec"), vars(copy))
    return copy


def _graph(harness: Harness, work: Path, leave_out: str) -> Path:
    (work / "harness.il").write_text(harness.as_rtlil())
    lower = "techmap; opt -fast -nosdff -nodffe; dffunmap; setundef -zero; aigmap; opt_clean"
    write = "write_aiger -zinit -no-startoffset -map graph.aim graph.aig"
    script = f"{_FLATTEN}; delete -output w:{leave_out}; {lower}; {write}"
    run_yosys("yosys", "-p", script, cwd=work)
    return work


def _abc(work: Path, commands: str) -> str:
    return run_yosys("yosys-abc", "-c", f"read graph.aig; strash; {commands}", cwd=work)
