"""Puts random faults into the default core's netlist, and runs the regression against each."""

import argparse
import functools
import logging
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tpugen.spec.config import Config
from tpugen.spec.errors import CheckError
from tpugen_cosim.bench_runner import run_bench
from tpugen_cosim.benches import WHOLE_CORE
from tpugen_cosim.signoff.netlist_faults import choosing, with_faults

LEAST_SHARE = 0.9


def catcher(verilog: Path, number: int) -> str | None:
    """Returns the name of the first bench that fails with this fault, or None if all pass."""
    logging.disable(logging.ERROR)  # failures are what is wanted here
    for name in WHOLE_CORE:
        try:
            run_bench(name, Config(), seed=1, variant=choosing(verilog, number))
        except CheckError:
            return name
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2, help="of the draw (default: 2)")
    parser.add_argument("--faults", metavar="N", type=int, default=100, choices=range(1, 10_001))
    parser.add_argument("--only", metavar="N", type=int, nargs="+", help="run just these of them")
    arguments = parser.parse_args()
    faults, verilog = with_faults(Config(), arguments.seed, arguments.faults)
    numbers, caught = arguments.only or range(1, len(faults) + 1), 0
    if not set(numbers) <= set(range(1, len(faults) + 1)):
        parser.error(f"the faults are numbered from 1 to {len(faults)}")
    with ProcessPoolExecutor() as pool:
        verdicts = pool.map(functools.partial(catcher, verilog), [0, *numbers])
        if bench := next(verdicts):
            pool.shutdown(cancel_futures=True)
            sys.exit(f"The {bench} bench fails with no fault, so it would prove nothing.")
        for number, bench in zip(numbers, verdicts, strict=True):
            caught += bench is not None
            print(f"{number:4}  {bench or 'SURVIVES':9} {faults[number - 1]}", flush=True)
    print(
        f"The regression caught {caught} of {len(numbers)} faults, drawn by seed {arguments.seed}."
    )
    sys.exit(caught < LEAST_SHARE * len(numbers))


if __name__ == "__main__":
    main()
