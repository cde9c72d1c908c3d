"""Shows the progress of long work on stderr."""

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
    """Returns a bar that shows only for work on the main thread that takes over two seconds."""
    is_shown = current_thread() is main_thread() and not _is_hidden.get()
    shown: dict[str, Any] = {} if is_shown else {"disable": True}
    return tqdm(desc=what, total=total, delay=2, mininterval=1, leave=False, **shown)


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """Hides the progress bars that are made during the block."""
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
    """Says that a slow step begins, in a warning so that a Python caller sees it by default."""
    log.warning("%s ...", what)
    start = time.monotonic()
    yield
    log.info("%s took %.0f s", what.partition(", ")[0], time.monotonic() - start)
