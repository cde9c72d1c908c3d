"""Runs random programs against the golden model, and mutated ones, on every processor."""

import argparse
import functools
import random
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from tqdm import tqdm

from tpugen.spec.config import Config
from tpugen.spec.errors import CheckError, DeviceError
from tpugen_cosim.programs.mutated_programs import mutated_program
from tpugen_cosim.programs.random_programs import random_program
from tpugen_cosim.programs.token_programs import token_program
from tpugen_cosim.shapes import SHAPES
from tpugen_cosim.sources import Variant, simulated_verilog
from tpugen_cosim.testbed import Testbed

CONFIGS = tuple(SHAPES.values())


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
    """The seed gives the configuration, its state at power-up, the timing and the program."""
    config = CONFIGS[seed % len(CONFIGS)]
    try:
        with Testbed(config, seed, _core(config), trace) as bed:
            bed.vary_timing()
            return True, CASES[kind](bed, seed)
    except (CheckError, DeviceError) as error:
        replay = f"{sys.executable} -m {__spec__.name} --replay {kind} --seed {seed}"
        return False, f"seed {seed} fails on {config}: {error}\n  For its waveform: {replay}"


def soak(kind: str, seeds: range) -> bool:
    tally: Counter[str] = Counter()
    with ProcessPoolExecutor() as pool:
        results = pool.map(functools.partial(run_case, kind), seeds, chunksize=5)
        for passed, text in tqdm(results, f"{kind} programs", len(seeds), disable=None):
            tally[text if passed else "FAIL"] += 1
            if not passed:
                tqdm.write(text)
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
    arguments = parser.parse_args()
    first = arguments.seed
    if arguments.replay:
        passed, text = run_case(arguments.replay, first, trace := f"{arguments.replay}-{first}.fst")
        print(f"{'It passes' if passed else text.splitlines()[0]}\nThe waveform is {trace}")
    else:
        counts = {kind: getattr(arguments, kind) for kind in CASES}
        verdicts = [soak(kind, range(first, first + n)) for kind, n in counts.items() if n]
        passed = all(verdicts)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
