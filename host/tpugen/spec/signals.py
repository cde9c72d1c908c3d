"""Runs other programs, stops at a signal as at an exception, and leaves no process running."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import psutil

from tpugen.spec.errors import ToolError

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 5


class Stopped(KeyboardInterrupt):
    """Unwinds the stack at SIGTERM or SIGHUP, as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@contextlib.contextmanager
def raising_stopped() -> Iterator[None]:
    """Makes a signal end the processes that the block has started, and then raise `Stopped`.

    A signal that is ignored, as under nohup, or that already has a handler, is left as it is.
    """
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    handlers = {n: handler for n in _STOPPING if (handler := signal.getsignal(n)) in defaults}
    if not handlers or threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier, received = psutil.Process().children(), []

    def stop(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second must not cut the cleaning short
            _end([child for child in psutil.Process().children() if child not in earlier])
            raise Stopped(number)

    try:
        for number in handlers:
            signal.signal(number, stop)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:  # whatever the block made of it, or of its children's end
            raise Stopped(max(received)) from None


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Lets a block clean up its files or processes before a signal has its usual effect."""
    try:
        with raising_stopped():
            yield
    except Stopped as stopped:
        signal.raise_signal(stopped.number)
        raise


def _end(children: Collection[psutil.Process]) -> None:
    """Ends the children and all that they started. Each is asked first, so that it can clean up."""
    family = list(_frozen(children))
    for number in (signal.SIGTERM, signal.SIGCONT):
        _send(family, number)
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(map(_is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.02)
    _send(list(_frozen(family)), signal.SIGKILL)


def _frozen(processes: Collection[psutil.Process]) -> Iterator[psutil.Process]:
    """Yields the processes and their descendants.

    Each is suspended first, or it might start another unseen.
    """
    for process in processes:
        with contextlib.suppress(psutil.Error):
            # Python's trackers of semaphores ignore SIGTERM, and end after their owners.
            if not any("resource_tracker import main" in word for word in process.cmdline()):
                process.suspend()
                yield process
                yield from _frozen(process.children())


def _send(processes: Collection[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@stoppable()
def run_command(name: str, command: Sequence[str | Path], folder: Path, **environment: str) -> str:
    """Runs a command and returns what it prints. If it fails, the error has the end of that."""
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        ending = "\n".join(line[:200] for line in done.stdout.splitlines()[-20:])
        raise ToolError(f"{name} failed with status {done.returncode}:\n{ending}")
    return done.stdout
