"""Reads SCALE-Sim's topology files, in their convolution and GEMM forms."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tpugen.spec.errors import InputError
from tpugen.spec.progress import log

MAX_LAYERS = 10_000


@dataclass(frozen=True)
class Convolution:
    """`height` and `width` include any padding."""

    name: str
    height: int
    width: int
    filter_height: int
    filter_width: int
    channels: int
    filters: int
    stride: int
    stride_across: int | None = None


@dataclass(frozen=True)
class Gemm:
    """M×K inputs times K×N weights."""

    name: str
    m: int
    n: int
    k: int


Layer = Convolution | Gemm

# The titles of each form's columns, without case, spaces or punctuation.
_TITLES: dict[type[Layer], tuple[str, ...]] = {
    Gemm: ("m", "n", "k"),
    Convolution: (
        *("ifmaph(eight)?", "ifmapw(idth)?", "filterh(eight)?", "filterw(idth)?"),
        *("(num)?channels?", "(num)?filters?", "strides?(h|height|y)?"),
    ),
}
_STRIDE_ACROSS = "strides?(w|width|x)"
_FORMS = (
    "`Layer, M, N, K` or `Layer, IFMAP Height, IFMAP Width, Filter Height, Filter Width, "
    "Channels, Num Filter, Strides`"
)


def read_topology(content: bytes, name: str) -> tuple[Layer, ...]:
    try:
        lines = list(_lines(content.decode("utf-8-sig"), name))
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{name} is not CSV in UTF-8 ({error}); save it as that") from None
    header = lines[0][1] if lines and not any(map(_number, lines[0][1][1:])) else []
    lines = [(where, cells) for where, cells in lines if cells != header]
    if not 0 < len(lines) <= MAX_LAYERS:
        raise InputError(
            f"{name} has {len(lines):,} layers; give from 1 to {MAX_LAYERS:,}, as {_FORMS}"
        )
    kind, columns = _form(header, lines[0][1], name)
    if unused := [title for n, title in enumerate(header) if title and n not in columns]:
        log.warning("%s: these columns are not used: %s", name, ", ".join(map(repr, unused)))
    return tuple(_layer(kind, columns, cells, where) for where, cells in lines)


def _lines(text: str, name: str) -> Iterator[tuple[str, list[str]]]:
    """The cells of each line that is not blank, a comment or a section's title."""
    delimiter = max(",;\t", key=re.sub("#.*", "", text).count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [
            cell.partition("#")[0].strip() if n else cell.strip() for n, cell in enumerate(row)
        ]
        while cells and not cells[-1]:
            cells.pop()
        where = f"{name}, line {reader.line_num}"
        if cells and not cells[0].startswith("#"):
            if len(cells) > 1:
                yield where, cells
            else:
                log.warning("%s: %r is taken as a title, and skipped", where, cells[0][:60])


def _form(header: list[str], first: list[str], name: str) -> tuple[type[Layer], list[int]]:
    """The kind of layer, and the column of each of its fields."""
    titles = [re.sub(r"[\W_]", "", title.lower()) for title in header]

    def find(*patterns: str) -> list[int]:
        return [n for p in patterns for n, title in enumerate(titles) if re.fullmatch(p, title)]

    for kind, patterns in _TITLES.items():
        if all(len(find(pattern)) == 1 for pattern in patterns):
            columns = find(*patterns) + (find(_STRIDE_ACROSS)[:1] if kind is Convolution else [])
            others = [n for n in range(len(titles) + 1) if n not in columns]
            return kind, [*(find("layer|layername|name") or others)[:1], *columns]
    # SCALE-Sim itself goes by position alone, so files with mistyped titles are about.
    numbers = len(header) - 1 if header else sum(1 for cell in first[1:] if _number(cell))
    if numbers >= 7:
        return Convolution, list(range(9 if numbers == 8 and not header else 8))
    if numbers == 3 and not header:
        return Gemm, list(range(4))
    raise InputError(f"{name} is not a SCALE-Sim topology; its columns must be {_FORMS}")


def _layer(kind: type[Layer], columns: list[int], cells: list[str], where: str) -> Layer:
    name, *texts = (cells[n] if n < len(cells) else "" for n in columns)
    sizes = [_number(text) for text in texts]
    for field, text, size in zip(kind.__match_args__[1:], texts, sizes, strict=False):
        if not size:
            raise InputError(f"{where}: {field} must be from 1 to 999999999, not {text[:60]!r}")
    layer = kind(name or "layer", *sizes)
    if isinstance(layer, Convolution) and (
        layer.filter_height > layer.height or layer.filter_width > layer.width
    ):
        raise InputError(f"{where}: the filter is larger than the input, padding included")
    return layer


def _number(text: str) -> int:
    """0 if it is none. Spreadsheets may write a whole number with a fraction of zeros."""
    whole = re.fullmatch(r"(\d{1,9})(\.0*)?", text)
    return int(whole[1]) if whole else 0
