"""Runs random programs on cores, pods and a board, on all processors or on Dask."""

import argparse
import functools
import importlib
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tpugen.jobs.job import Figures, Job, code_digest
from tpugen.jobs.store import outcomes_of
from tpugen.spec.config import PRESETS, Config
from tpugen.spec.errors import CheckError, DeviceError, explained
from tpugen.spec.files import make_folder
from tpugen_cosim.shapes import SHAPES
from tpugen_cosim.signoff import cases
from tpugen_cosim.sources import AS_GENERATED, Variant, simulated_verilog

CONFIGS = tuple(dict.fromkeys([*SHAPES.values(), *map(Config.preset, PRESETS)]))
_SHARE = 100  # cases in a job


class Kind(NamedTuple):
    run: Callable[..., str]
    configs: Sequence[Config]
    cases: int  # unless another number is asked for


KINDS = {
    "random": Kind(cases.random_case, CONFIGS, 100_000),
    "mutated": Kind(cases.mutated_case, list(SHAPES.values()), 1_000),
    "pods": Kind(cases.pod_case, [SHAPES["pod3x2"]], 60),
    "boards": Kind(cases.board_case, [cases.BOARD_CORE], 30),
}
_TRACED = ("random", "mutated")  # the kinds that run on one bare core


@functools.cache
def _core(config: Config) -> Variant:
    return Variant(simulated_verilog(config))


def config_of(kind: str, seed: int) -> Config:
    """Draws a configuration. One that is slower to simulate is drawn less often."""
    configs = KINDS[kind].configs
    odds = [1 / (64 + each.rows * each.cols * (8 if each.bf16 else 1)) for each in configs]
    return random.Random(f"configuration {seed}").choices(configs, odds)[0]


def run_case(kind: str, seed: int, *trace: str) -> tuple[bool, str]:
    """Runs one case, and returns whether it passed and a line about it.

    The seed gives the configuration, the state at power-up, the timing and the program.
    """
    config = config_of(kind, seed)
    variant = AS_GENERATED if kind == "boards" else _core(config)
    try:
        return True, KINDS[kind].run(config, seed, variant, *trace)
    except (CheckError, DeviceError) as error:
        replay = f"{sys.executable} -m {__spec__.name} --replay {kind} --seed {seed}"
        return False, f"seed {seed} fails on {config}: {error}\n  To run it again: {replay}"


def _share(kind: str, seeds: list[int]) -> Figures:
    results = [run_case(kind, seed) for seed in seeds]
    tally = Counter(text if passed else "FAIL" for passed, text in results)
    return {"tally": tally, "failures": [text for passed, text in results if not passed]}


def soak(kind: str, seeds: range, store: Path, scheduler: str | None = None) -> bool:
    """Runs the cases with those seeds, and returns whether all passed.

    It skips the shares of seeds whose results `store` has from this version of tpugen.
    """
    drawn, tally = defaultdict[Config, list[int]](list), Counter[str]()
    for seed in seeds:
        drawn[config_of(kind, seed)].append(seed)
    # A share keeps to one configuration, so that a worker seldom needs another simulator.
    shares = [own[n : n + _SHARE] for own in drawn.values() for n in range(0, len(own), _SHARE)]
    names = (f"{kind}-{own[0]}-{len(own)}-{code_digest()[:16]}" for own in shares)
    jobs = [
        Job(n, functools.partial(_share, kind, own)) for n, own in zip(names, shares, strict=True)
    ]
    for job, outcome in outcomes_of(jobs, store, scheduler, kind).items():
        if isinstance(outcome, BaseException):
            outcome = {"tally": {"FAIL": 1}, "failures": [f"{job.key}: {explained(outcome)}"]}
        tally.update(outcome["tally"])
        for text in outcome["failures"]:
            print(text)
    print(f"Of {len(seeds):,} cases of `{kind}`, on {len(drawn)} configurations:")
    for text, count in tally.most_common():
        print(f"{count:9,} {text}", flush=True)
    return "FAIL" not in tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first program (default: 0)")
    for name, kind in KINDS.items():
        count = f"(default: {kind.cases})"
        parser.add_argument(f"--{name}", metavar="N", type=int, default=kind.cases, help=count)
    parser.add_argument("--replay", choices=KINDS, help="run one case; a core writes its waveform")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")
    parser.add_argument("--folder", default="build/soak", help="give it again to resume")
    arguments = parser.parse_args()
    first = arguments.seed
    if arguments.replay:
        traces = [f"{arguments.replay}-{first}.fst"] * (arguments.replay in _TRACED)
        passed, text = run_case(arguments.replay, first, *traces)
        print("It passes" if passed else text.splitlines()[0])
        for trace in traces:
            print(f"The waveform is {trace}")
    else:
        counts = {kind: getattr(arguments, kind) for kind in KINDS}
        where = make_folder(arguments.folder), arguments.scheduler
        verdicts = [soak(kind, range(first, first + n), *where) for kind, n in counts.items() if n]
        passed = all(verdicts)
    sys.exit(not passed)


if __name__ == "__main__":
    # Workers find a job's function by its module's name.
    importlib.import_module(__spec__.name).main()
