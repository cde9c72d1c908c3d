"""Runs jobs side by side, and gives each one's figures or its error as it ends."""

import contextlib
import signal
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent import futures
from multiprocessing import resource_tracker
from typing import Any

from tpugen.jobs.job import Figures, Job
from tpugen.spec.errors import InputError, ToolError

Outcomes = Generator[tuple[Job, Figures | BaseException], None, None]
_PATIENCE_SECONDS = 10


@contextlib.contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Blocks Ctrl-C for any process that is started in the `with` block.

    Such a process never hears the signal, and so prints nothing before the sweep ends it.
    """
    resource_tracker.ensure_running()  # as it starts, it unblocks the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def locally(jobs: Iterable[Job]) -> Outcomes:
    """Runs the jobs on this computer's cores, and yields each job with its outcome as it ends.

    Each process has a pool to itself, so a process that is killed fails only its own job.
    """
    import loky

    def pool() -> Any:
        # With a timeout, it ends by itself if the sweep is killed.
        return loky.ProcessPoolExecutor(1, timeout=_PATIENCE_SECONDS, env={"TQDM_DISABLE": "1"})

    waiting, pools = deque(jobs), [pool() for _ in range(loky.cpu_count())]
    idle = list(range(len(pools)))
    running: dict[futures.Future[Figures], tuple[Job, int]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                job, place = waiting.popleft(), idle.pop()
                with _deaf_to_ctrl_c():
                    running[pools[place].submit(job.run)] = job, place
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                job, place = running.pop(future)
                idle.append(place)
                error = future.exception()
                if isinstance(error, loky.BrokenProcessPool):
                    pools[place] = pool()
                    error = ToolError("its process was killed, perhaps for want of memory")
                yield job, error or future.result()
    finally:
        for each in pools:
            each.shutdown(kill_workers=bool(running))


def on_cluster(jobs: Iterable[Job], scheduler: str) -> Outcomes:
    try:
        import distributed
    except ImportError:
        raise ToolError('Dask is not installed; in a clone, run `pip install ".[dask]"`') from None
    try:
        client = distributed.Client(scheduler, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except ValueError:
        raise InputError(f"{scheduler!r} is no address such as tcp://HOST:8786") from None
    except OSError:
        raise ToolError(f"no Dask scheduler answers at {scheduler}") from None
    with client:
        running = {client.submit(job.run, pure=False): job for job in jobs}
        for future in distributed.as_completed(running, loop=client.loop):
            if future.cancelled():
                raise ToolError(f"lost the scheduler at {scheduler}; run it again to resume")
            yield running.pop(future), future.exception() or future.result()
