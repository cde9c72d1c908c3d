"""Reads users' files with clear errors, and writes them whole or not at all."""

import contextlib
import os
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from tpugen.spec.errors import InputError
from tpugen.spec.signals import stoppable

PathLike = str | os.PathLike[str]
MAX_FILE_BYTES = 1 << 31
_OPENING_BYTES = 4096


def read_bytes(path: PathLike) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def make_folder(path: PathLike) -> Path:
    """Returns a folder that can be written into, and makes it if it is not there."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise InputError(f"cannot write into the folder {path}: {error.strerror}") from None
    return Path(path)


def require_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike] = ()) -> None:
    """Raises `InputError` unless each output can be written and is a file of its own.

    An output may be neither an input nor another output, under any name.
    """
    taken = [("input", path) for path in inputs]
    for output in outputs:
        if output is None or _is_stream(output):
            continue
        for role, other in taken:
            if _identity(other) == _identity(output):
                raise InputError(
                    f"cannot write {output}: it is also the {role} {other}; "
                    "give each output a file of its own"
                )
        _replaced(output)
        taken.append(("output", output))


def opening(path: Path) -> bytes:
    """Returns enough of a file's start to tell what wrote it, or nothing if it cannot be read."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_OPENING_BYTES)
    return b""


def require_own(path: Path, writer: str, is_own: Callable[[bytes], object]) -> None:
    """Raises `InputError` if there is a file at `path` that `writer` did not write.

    This guards names that the user did not choose. `is_own` judges the file's opening bytes.
    """
    if _replaced(path) and not is_own(opening(path)):
        raise InputError(
            f"{path} was not written by {writer}, which would replace it; "
            "move it, or choose another folder"
        )


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a file to fill, which becomes `path` if the block succeeds.

    A bad path fails at once.
    """
    if _is_stream(path):
        yield Path(path)
        return
    old, target = _replaced(path), Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    with stoppable(), contextlib.ExitStack() as cleaning:
        cleaning.callback(_discard, partial)
        try:
            partial.touch(old.st_mode & 0o600 if old else 0o666)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        yield partial
        if old:
            for owners in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError):  # only root may give a file away
                    os.chown(partial, *owners)
            partial.chmod(stat.S_IMODE(old.st_mode))
        partial.replace(target)


def write_together(files: Mapping[Path, bytes]) -> None:
    """Writes several files, and replaces none until all are filled."""
    with contextlib.ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(replacing(path)).write_bytes(content)


def _discard(partial: Path) -> None:
    with contextlib.suppress(OSError):  # it was never made, or has become the output
        partial.unlink()


def _status(path: PathLike) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return Path(path).stat()
    return None


def _is_stream(path: PathLike) -> bool:
    """Returns whether `path` is a pipe or a character device, such as /dev/stdout."""
    status = _status(path)
    return status is not None and stat.S_IFMT(status.st_mode) in (stat.S_IFCHR, stat.S_IFIFO)


def _identity(path: PathLike) -> object:
    real = os.path.realpath(path)
    return (status.st_dev, status.st_ino) if (status := _status(real)) else real


def _replaced(path: PathLike) -> os.stat_result | None:
    """Returns the status of the file that writing to `path` would replace, if there is one.

    It raises `InputError` if that file may not be replaced.
    """
    if (status := _status(os.path.realpath(path))) is None:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise InputError(f"cannot write {path}: it is a folder")
    # Root may write to anything, but the mode still says what the file's owner wants.
    if not status.st_mode & 0o222 or not os.access(os.path.realpath(path), os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")
    return status
