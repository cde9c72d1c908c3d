"""Users' files: read with a clear error, and written whole or not at all."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from tpugen.spec.errors import InputError

PathLike = str | os.PathLike[str]
MAX_FILE_BYTES = 1 << 31


def read_bytes(path: PathLike) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def make_folder(path: PathLike) -> Path:
    """One that can be written into, made now if it is not there."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise InputError(f"cannot write into the folder {path}: {error.strerror}") from None
    return Path(path)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A file to fill, which becomes `path` if the block succeeds. A bad path fails at once."""
    if Path(path).is_char_device() or Path(path).is_fifo():  # such as /dev/stdout
        yield Path(path)
        return
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.touch()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
