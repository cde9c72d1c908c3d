"""Puts random faults into every block's netlist, and finds a test that catches each."""

import argparse
import functools
import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tpugen.spec.errors import CheckError
from tpugen.spec.progress import bar
from tpugen_cosim.signoff.designs import DESIGNS, Case
from tpugen_cosim.signoff.netlist_faults import Fault, choosing, with_faults

LEAST_SHARE = 0.9
_MOST_CYCLES = 1 << 28
_SLACK = 3  # a run that takes so many times as long as it should has hung


def culprits(suspects: list[int], fails: Callable[[list[int]], bool]) -> Iterator[int]:
    """Yields suspects that fail alone. Few faults outlive many tests, so it tries them together."""
    if suspects and fails(suspects):
        if len(suspects) == 1:
            yield suspects[0]
            return
        for half in (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]):
            yield from culprits(half, fails)


def caught_by(case: Case, verilog: Path, suspects: list[int]) -> list[int]:
    """Returns the suspects that each make the case fail, or make it take far too long."""

    @functools.cache
    def error_with(cycles: int, *faults: int) -> Exception | None:
        try:
            case.run(choosing(verilog, faults, cycles))
        except Exception as error:  # a broken core can give its driver any nonsense
            return error
        return None

    limit = case.cycles
    if not error_with(_SLACK * limit, *suspects):
        return []
    while error := error_with(limit):
        if (limit := 4 * limit) > _MOST_CYCLES:
            raise CheckError(f"{case.name} fails with no fault, so it proves nothing") from error
    return list(culprits(suspects, lambda some: bool(error_with(_SLACK * limit, *some))))


def verdicts(name: str, seed: int, programs: int) -> dict[Fault, str | None]:
    """Returns each fault of a design, with the first test that catches it, or else None."""
    logging.disable(logging.ERROR)  # failures are what is wanted here
    faults, verilog = with_faults(DESIGNS[name], seed)
    catchers: dict[int, str] = {}
    regression = list(DESIGNS[name].regression(programs))
    with bar(name, total=len(regression)) as progress:
        for case in regression:
            if suspects := [number for number in range(len(faults)) if number not in catchers]:
                catchers |= dict.fromkeys(caught_by(case, verilog, suspects), case.name)
            progress.update()
    return {fault: catchers.get(number) for number, fault in enumerate(faults)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2, help="of the draw (default: 2)")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--programs", metavar="N", type=int, default=1000, help="for each core")
    arguments = parser.parse_args()
    judge = functools.partial(verdicts, seed=arguments.seed, programs=arguments.programs)
    injected, caught = Counter[str](), Counter[str]()
    with ProcessPoolExecutor() as pool:
        for name, own in zip(arguments.designs, pool.map(judge, arguments.designs), strict=True):
            for number, (fault, catcher) in enumerate(own.items()):
                injected[fault.block] += 1
                caught[fault.block] += catcher is not None
                print(f"{name} {number:<4}{catcher or 'SURVIVES':18} {fault}", flush=True)
    for block, count in injected.items():
        print(f"{block:26}{caught[block]:4} of {count}")
    print(f"The tests caught {caught.total()} of {injected.total()} faults.")
    sys.exit(caught.total() < LEAST_SHARE * injected.total())


if __name__ == "__main__":
    main()
