"""Keeps the user's cache of tools and builds, which any number of processes may share."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from tpugen.spec.errors import ToolError
from tpugen.spec.signals import stoppable


def cache_root() -> Path:
    root = Path(os.environ.get("TPUGEN_CACHE") or platformdirs.user_cache_path("tpugen")).absolute()
    if " " in str(root):
        raise ToolError(
            f"Verilator cannot build in {root}: set TPUGEN_CACHE to a path without spaces"
        )
    return root


def digest(*parts: str | bytes) -> str:
    """Returns a short name for this content, made from its hash."""
    hashes = (hashlib.sha256(p.encode() if isinstance(p, str) else p).digest() for p in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:20]


def finished(name: str) -> Path | None:
    """Returns the cache's folder `name` if it has been built, or else None."""
    folder = cache_root() / name
    return folder if (folder / ".finished").exists() else None


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """Returns the cache's folder `name`, which `build` fills the first time.

    A build that does not finish is thrown away.
    """
    folder = cache_root() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not finished(name):
            _fill(folder, build)
    return folder


@stoppable()
def _fill(folder: Path, build: Callable[[Path], object]) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # a process that was killed could not do it
    try:
        folder.mkdir()
        build(folder)
        (folder / ".finished").touch()
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
