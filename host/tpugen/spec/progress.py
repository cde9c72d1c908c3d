"""Progress of long work, on stderr."""

import contextlib
import logging
import time
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from threading import current_thread, main_thread
from typing import Any, TypeVar

from tqdm import tqdm

log = logging.getLogger("tpugen")

T = TypeVar("T")
_is_hidden = ContextVar("is_hidden", default=False)


def bar(what: str, *, total: int | None) -> tqdm:
    """A bar that shows only if the work takes more than two seconds, and is the main thread's."""
    is_shown = current_thread() is main_thread() and not _is_hidden.get()
    shown: dict[str, Any] = {} if is_shown else {"disable": True}
    return tqdm(desc=what, total=total, delay=2, mininterval=1, leave=False, **shown)


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """No bar shows during the block."""
    before = _is_hidden.set(True)
    try:
        yield
    finally:
        _is_hidden.reset(before)


def counted(items: Collection[T], what: str) -> Iterator[T]:
    with bar(what, total=len(items)) as progress:
        for item in items:
            yield item
            progress.update()


@contextlib.contextmanager
def announced(what: str) -> Iterator[None]:
    """Say that a slow step begins. It is a warning so that a Python caller sees it by default."""
    log.warning("%s ...", what)
    start = time.monotonic()
    yield
    log.info("%s took %.0f s", what, time.monotonic() - start)
