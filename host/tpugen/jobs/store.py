"""Keeps each job's figures in a folder, so that a run that was stopped can go on."""

import contextlib
import json
from pathlib import Path

from tpugen.jobs import workers
from tpugen.jobs.job import Figures, Job
from tpugen.spec.files import replacing
from tpugen.spec.progress import bar, log


def outcomes_of(
    jobs: list[Job], store: Path, scheduler: str | None, what: str
) -> dict[Job, Figures | BaseException]:
    """Runs the jobs that `store` lacks. Only figures are stored, so a failed job is tried again."""
    outcomes: dict[Job, Figures | BaseException] = {}
    for job in jobs:
        with contextlib.suppress(OSError, ValueError):
            outcomes[job] = json.loads((store / f"{job.key}.json").read_bytes())
    if outcomes:
        log.info("Resuming: %d of %d measurements are in %s", len(outcomes), len(jobs), store)
    left = [job for job in jobs if job not in outcomes]
    ending = workers.locally(left) if scheduler is None else workers.on_cluster(left, scheduler)
    with contextlib.closing(ending), bar(what, total=len(left)) as progress:
        for job, outcome in ending:
            outcomes[job] = outcome
            if not isinstance(outcome, BaseException):
                with replacing(store / f"{job.key}.json") as partial:
                    partial.write_text(json.dumps(outcome))
            progress.update()
    return outcomes
