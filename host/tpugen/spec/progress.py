"""Progress of long work, on stderr."""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger("tpugen")

T = TypeVar("T")


def counted(items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    """`items`, with a bar if they take more than two seconds."""
    return tqdm(items, desc=what, total=total, delay=2, mininterval=1, leave=False)


@contextlib.contextmanager
def announced(what: str) -> Iterator[None]:
    """Say that a slow step begins. It is a warning so that a Python caller sees it by default."""
    log.warning("%s ...", what)
    start = time.monotonic()
    yield
    log.info("%s took %.0f s", what, time.monotonic() - start)
