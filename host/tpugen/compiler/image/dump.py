"""Writes a folder with a text file for each level of the compiler."""

from collections.abc import Iterable
from pathlib import Path

from tpugen.spec.files import PathLike, make_folder, require_outputs, require_own, write_together

LEVELS = ("graph", "kernels", "steps", "image")
_MARK = "; tpugen's "


def dump_files(folder: PathLike) -> list[Path]:
    return [Path(folder, f"{level}.txt") for level in LEVELS]


class Dump:
    """Collects the text of each level of the compiler, and writes it to a folder.

    It refuses an unfit folder at once, and writes nothing there until it has every level.
    """

    def __init__(self, folder: PathLike, inputs: Iterable[PathLike]) -> None:
        self._files = dump_files(folder)
        self._parts = {level: [_MARK + level] for level in LEVELS}
        require_outputs(self._files, inputs)
        for path in self._files:
            require_own(path, "a dump", lambda start: start.startswith(_MARK.encode()))
        make_folder(folder)

    def add(self, level: str, structure: object) -> None:
        self._parts[level].append(str(structure).rstrip("\n"))

    def write(self) -> None:
        texts = ("\n\n".join(parts) + "\n" for parts in self._parts.values())
        contents = (text.encode(errors="backslashreplace") for text in texts)
        write_together(dict(zip(self._files, contents, strict=True)))
