"""Runs random programs against the golden model, and mutated ones, on all processors or on Dask."""

import argparse
import functools
import importlib
import random
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tpugen.jobs.job import Figures, Job, code_digest
from tpugen.jobs.store import outcomes_of
from tpugen.spec.config import Config
from tpugen.spec.errors import CheckError, DeviceError, explained
from tpugen.spec.files import make_folder
from tpugen.spec.ranges import pieces
from tpugen_cosim.programs.mutated_programs import mutated_program
from tpugen_cosim.programs.random_programs import random_program
from tpugen_cosim.programs.token_programs import token_program
from tpugen_cosim.shapes import SHAPES
from tpugen_cosim.sources import Variant, simulated_verilog
from tpugen_cosim.testbed import Testbed

CONFIGS = tuple(SHAPES.values())
_SHARE = 100  # programs in a job


@functools.cache
def _core(config: Config) -> Variant:
    return Variant(simulated_verilog(config))


def random_case(bed: Testbed, seed: int) -> str:
    kind = random.Random(seed).choices(["small", "large", "tokens"], [97, 2, 1])[0]
    if kind == "tokens":
        bed.must_equal_golden(token_program(bed.config, seed))
    else:
        bed.must_equal_golden(random_program(bed.config, seed, large=kind == "large"))
    return "equal the golden model"


def mutated_case(bed: Testbed, seed: int) -> str:
    fault = bed.must_end(mutated_program(bed.config, seed))
    far = sum(map(len, bed.activity().units.values())) >= 10
    bed.must_equal_golden(random_program(bed.config, seed, actions=1))  # it recovers
    ending = f"fault with {fault.cause.name}" if fault else "halt"
    return f"finish {'ten or more' if far else 'under ten'} instructions, and {ending}"


CASES: dict[str, Callable[[Testbed, int], str]] = {"random": random_case, "mutated": mutated_case}


def run_case(kind: str, seed: int, trace: str | None = None) -> tuple[bool, str]:
    """Runs one case, and returns whether it passed and a line about it.

    The seed gives the configuration, the core's state at power-up, the timing and the program.
    """
    config = CONFIGS[seed % len(CONFIGS)]
    try:
        with Testbed(config, seed, _core(config), trace) as bed:
            bed.vary_timing()
            return True, CASES[kind](bed, seed)
    except (CheckError, DeviceError) as error:
        replay = f"{sys.executable} -m {__spec__.name} --replay {kind} --seed {seed}"
        return False, f"seed {seed} fails on {config}: {error}\n  For its waveform: {replay}"


def _share(kind: str, seeds: range) -> Figures:
    results = [run_case(kind, seed) for seed in seeds]
    tally = Counter(text if passed else "FAIL" for passed, text in results)
    return {"tally": tally, "failures": [text for passed, text in results if not passed]}


def soak(kind: str, seeds: range, store: Path, scheduler: str | None = None) -> bool:
    """Runs the cases with those seeds, and returns whether all passed.

    It skips the shares of seeds whose results `store` has from this version of tpugen.
    """
    step, tally = len(CONFIGS), Counter[str]()
    # A share keeps to one configuration, so that a worker seldom needs another simulator.
    shares = [own for n in range(step) for own in pieces(seeds[n::step], _SHARE)]
    names = (f"{kind}-{own.start}-{len(own)}-{code_digest()[:16]}" for own in shares)
    jobs = [
        Job(n, functools.partial(_share, kind, own)) for n, own in zip(names, shares, strict=True)
    ]
    for job, outcome in outcomes_of(jobs, store, scheduler, f"{kind} programs").items():
        if isinstance(outcome, BaseException):
            outcome = {"tally": {"FAIL": 1}, "failures": [f"{job.key}: {explained(outcome)}"]}
        tally.update(outcome["tally"])
        for text in outcome["failures"]:
            print(text)
    print(f"Of {len(seeds):,} {kind} programs, on {min(len(seeds), len(CONFIGS))} configurations:")
    for text, count in tally.most_common():
        print(f"{count:9,} {text}", flush=True)
    return "FAIL" not in tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first program (default: 0)")
    parser.add_argument("--random", metavar="N", type=int, default=10_000)
    parser.add_argument("--mutated", metavar="N", type=int, default=1_000)
    parser.add_argument("--replay", choices=CASES, help="run one program, and write its waveform")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")
    parser.add_argument("--folder", default="build/soak", help="give it again to resume")
    arguments = parser.parse_args()
    first = arguments.seed
    if arguments.replay:
        passed, text = run_case(arguments.replay, first, trace := f"{arguments.replay}-{first}.fst")
        print(f"{'It passes' if passed else text.splitlines()[0]}\nThe waveform is {trace}")
    else:
        counts = {kind: getattr(arguments, kind) for kind in CASES}
        where = make_folder(arguments.folder), arguments.scheduler
        verdicts = [soak(kind, range(first, first + n), *where) for kind, n in counts.items() if n]
        passed = all(verdicts)
    sys.exit(not passed)


if __name__ == "__main__":
    # Workers find a job's function by its module's name.
    importlib.import_module(__spec__.name).main()
