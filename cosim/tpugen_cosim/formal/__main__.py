"""Runs the proofs, and leaves a trace of each in build/formal."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tpugen.spec.errors import TpugenError
from tpugen.spec.files import make_folder
from tpugen_cosim.formal import PROOFS
from tpugen_cosim.formal.prover import check

FOLDER = Path("build/formal")


def verdict(name: str) -> tuple[bool, str]:
    start = time.perf_counter()
    try:
        return (
            True,
            f"{check(PROOFS[name], make_folder(FOLDER))} ({time.perf_counter() - start:.0f} s)",
        )
    except TpugenError as error:
        return False, f"FAILED: {error}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROOF", help=", ".join(PROOFS))
    names = parser.parse_args().names or list(PROOFS)
    if unknown := set(names) - set(PROOFS):
        parser.error(f"there is no proof {min(unknown)!r}; choose from {', '.join(PROOFS)}")
    failures = 0
    with ProcessPoolExecutor() as pool:
        for name, (passed, text) in zip(names, pool.map(verdict, names), strict=True):
            print(f"{name:20}{text}", flush=True)
            failures += not passed
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
