"""Reads SCALE-Sim's topology files, in their convolution and GEMM forms."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace

from tpugen.spec.errors import InputError
from tpugen.spec.progress import log

MAX_LAYERS = 10_000


@dataclass(frozen=True)
class Convolution:
    """Describes a convolution layer. Its `height` and `width` include any padding."""

    name: str
    height: int
    width: int
    filter_height: int
    filter_width: int
    channels: int
    filters: int
    stride: int
    stride_across: int | None = None
    _: KW_ONLY
    batch: int = 1
    sparsity: str | None = None  # as N:M, if some weights are zeros


@dataclass(frozen=True)
class Gemm:
    """Describes a product of M×K inputs and K×N weights.

    Each product in a `batch` has its own weights, as attention heads do.
    """

    name: str
    m: int
    n: int
    k: int
    _: KW_ONLY
    batch: int = 1
    sparsity: str | None = None


Layer = Convolution | Gemm
Line = tuple[str, list[str]]  # where it is, and its cells

# The titles of each form's columns, without case, spaces or punctuation.
_TITLES: dict[type[Layer], tuple[str, ...]] = {
    Gemm: ("m", "n", "k"),
    Convolution: (
        *("ifmaph(eight)?", "ifmapw(idth)?", "filterh(eight)?", "filterw(idth)?"),
        *("(num)?channels?", "(num)?filters?", "strides?(h|height|y)?"),
    ),
}
_STRIDE_ACROSS = "strides?(w|width|x)"
_BATCH, _SPARSITY = "batch(size)?", "(nm)?sparsity(ratio)?"
_RATIO = re.compile(r"(\d{1,4}) ?: ?(\d{1,4})(:00)?( AM)?")  # a spreadsheet takes it for a time
# Names of a row that adds up the others. The second kind may also be a layer's.
_TOTAL = re.compile(r"(grand|sub)?[ -]?(totals?|totale|totaal|gesamt\w*|summe)\b.*", re.IGNORECASE)
_PERHAPS_TOTAL = re.compile(r"(sum|all|overall|σ|∑)?\W*", re.IGNORECASE)
_FORMS = (
    "`Layer, M, N, K` or `Layer, IFMAP Height, IFMAP Width, Filter Height, Filter Width, "
    "Channels, Num Filter, Strides`"
)


def read_topology(content: bytes, name: str) -> tuple[Layer, ...]:
    try:
        lines = list(_lines(content.decode("utf-8-sig"), name))
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{name} is not CSV in UTF-8; save it as that") from None
    header, lines = _header(lines)
    if not 0 < len(lines) <= MAX_LAYERS:
        raise InputError(
            f"{name} has {len(lines):,} layers; give from 1 to {MAX_LAYERS:,}, as {_FORMS}"
        )
    kind, columns = _form(header, lines[0][1], name)
    extras = {key: _titled(header, key)[:1] for key in (_BATCH, _SPARSITY)}
    used = [*columns, *itertools.chain(*extras.values())]
    if unused := [title for n, title in enumerate(header) if title and n not in used]:
        log.warning("%s: these columns are not used: %s", name, ", ".join(map(repr, unused)))
    rows, more, width = [], {}, max(len(header), max(columns) + 1)
    for where, cells in lines:
        rows.append((where, [cells[n] if n < len(cells) else "" for n in columns]))
        batch, ratio = ("".join(cells[n] for n in own if n < len(cells)) for own in extras.values())
        if not ratio:
            ratio, cells = _untitled_ratio(cells, header, columns)
        more[where] = batch, ratio
        if not _TOTAL.fullmatch(rows[-1][1][0]):
            _require_aligned(kind, columns, width, cells, where)
    layers = [
        _with_extras(_layer(kind, row, where), *more[where], where)
        for where, row in _without_totals(rows)
    ]
    if not layers:
        raise InputError(f"{name} has a total, but no layers")
    if (count := sum(each.batch if kind is Gemm else 1 for each in layers)) > MAX_LAYERS:
        raise InputError(
            f"{name} has {count:,} products with its batches; give at most {MAX_LAYERS:,}"
        )
    return tuple(layers)


def _untitled_ratio(
    cells: list[str], header: list[str], columns: list[int]
) -> tuple[str, list[str]]:
    """Returns a sparsity ratio that has no column of its own, or "", and the line's other cells.

    SCALE-Sim reads the ratio from the cell after the last size, whatever that column's title.
    """
    for number, cell in enumerate(cells):
        is_free = number == max(columns) + 1 or not "".join(header[number : number + 1])
        if is_free and number not in columns and re.match(r"\d+ ?[:/]", cell):
            return cell, cells[:number] + [""] * (number < len(cells) - 1) + cells[number + 1 :]
    return "", cells


def _with_extras(layer: Layer, batch: str, sparsity: str, where: str) -> Layer:
    if not (count := _number(batch or "1")):
        raise InputError(f"{where}: the batch must be from 1 to 999999999, not {batch[:60]!r}")
    ratio = _RATIO.fullmatch(sparsity or "1:1")
    if not (ratio and 0 < (kept := int(ratio[1])) <= (block := int(ratio[2]))):
        raise InputError(f"{where}: sparsity must be N:M, such as 2:4, not {sparsity[:60]!r}")
    return replace(layer, batch=count, sparsity=f"{kept}:{block}" if kept < block else None)


def _lines(text: str, name: str) -> Iterator[Line]:
    """Yields the cells of each line that is not blank, a comment or a section's title."""
    delimiter = max(",;\t", key=re.sub("#.*", "", text).count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [
            cell.partition("#")[0].strip() if n else cell.strip() for n, cell in enumerate(row)
        ]
        while cells and not cells[-1]:
            cells.pop()
        where = f"{name}, line {reader.line_num}"
        if not cells or cells[0].startswith("#"):
            continue
        if len(cells) > 1:
            yield where, cells
        elif re.search(r"([,;\t]\s*\d+\s*){3}", cells[0]):
            raise InputError(f"{where}: its cells are not split by {delimiter!r}, as the rest are")
        else:
            _skip(where, cells[0], "a title")


def _skip(where: str, text: str, role: str) -> None:
    log.warning("%s: %r is taken as %s, and skipped", where, text[:60], role)


def _header(lines: list[Line]) -> tuple[list[str], list[Line]]:
    """Returns the columns' titles, if there are any, and the lines below them."""
    if lines and not any(map(_is_numeric, lines[0][1][1:])):
        return lines[0][1], [line for line in lines if line[1] != lines[0][1]]
    return [], lines


def _titled(header: list[str], *patterns: str) -> list[int]:
    titles = [re.sub(r"[\W_]", "", title.lower()) for title in header]
    return [n for p in patterns for n, title in enumerate(titles) if re.fullmatch(p, title)]


def _form(header: list[str], first: list[str], name: str) -> tuple[type[Layer], list[int]]:
    """Returns the kind of layer that the file holds, and the column of each of its fields."""
    find = functools.partial(_titled, header)
    for kind, patterns in _TITLES.items():
        if all(len(find(pattern)) == 1 for pattern in patterns):
            columns = find(*patterns) + (find(_STRIDE_ACROSS)[:1] if kind is Convolution else [])
            others = [n for n in range(len(header) + 1) if n not in columns]
            return kind, [*(find("layer|layername|name") or others)[:1], *columns]
    # SCALE-Sim itself goes by position alone, so files with mistyped titles are about.
    numbers = len(header) - 1 if header else sum(map(_is_numeric, first[1:]))
    if numbers >= 7:
        return Convolution, list(range(9 if numbers == 8 and not header else 8))
    if numbers == 3 and not header:
        return Gemm, list(range(4))
    raise InputError(f"{name} is not a SCALE-Sim topology; its columns must be {_FORMS}")


def _require_aligned(
    kind: type[Layer], columns: list[int], width: int, cells: list[str], where: str
) -> None:
    """Refuses a line whose cells seem to have moved to the wrong columns.

    A comma in a number or a name moves all the cells after it.
    """
    surplus = cells[width:]
    # Some of SCALE-Sim's own files give the stride again, for across, under no title.
    repeats_stride = kind is Convolution and surplus == cells[columns[-1] : columns[-1] + 1]
    if repeats_stride and not any(re.fullmatch(r"\d{3}", cell) for cell in cells[2:]):
        return
    if is_remark := surplus and width - 1 in columns and not any(map(_is_numeric, surplus)):
        _skip(where, ", ".join(surplus), "a remark")
    if surplus and not is_remark:
        raise InputError(
            f"{where} has {len(cells)} cells, and the file has {width} columns; "
            "write numbers with no separators, as in 1024, and give each column a title"
        )
    for before, cell in itertools.pairwise(cells if len(cells) > len(columns) else ()):
        if before.isdecimal() and re.fullmatch(r"0\d\d", cell):
            raise InputError(f"{where}: {before},{cell} may be one number; write it with no comma")


def _without_totals(rows: list[Line]) -> Iterator[Line]:
    """Yields the rows that are layers, and skips the totals.

    A total adds up all the layers above it, or those since the total before.
    """
    layers: list[list[str]] = []
    section = 0
    for where, row in rows:
        name, *texts = row
        named, partial = _TOTAL.fullmatch(name), not all(texts)
        adds_up = (named or _PERHAPS_TOTAL.fullmatch(name)) and any(
            len(above) >= (1 if named else 2) and _adds_up(row, above)
            for above in (layers, layers[section:])
        )
        if adds_up or (named and partial):
            _skip(where, name, "a total")
            section = len(layers)
        elif named:
            raise InputError(
                f"{where}: {name[:60]!r} is not the sum of the layers above it; "
                "delete it, or if it is a layer give it another name"
            )
        else:
            layers.append(row)
            yield where, row


def _adds_up(row: list[str], above: list[list[str]]) -> bool:
    columns = list(zip(row, *above, strict=True))[1:]
    return all(not total or _number(total) == sum(map(_number, rest)) for total, *rest in columns)


def _layer(kind: type[Layer], row: list[str], where: str) -> Layer:
    name, *texts = row
    sizes = [_number(text) for text in texts]
    # A program that writes three decimals writes them everywhere.
    has_decimals = all(text.endswith(".000") for text in texts)
    for field, text, size in zip(kind.__match_args__[1:], texts, sizes, strict=False):
        if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", text) and not (size and has_decimals):
            raise InputError(
                f"{where}: {field} is {text[:60]!r}, whose separator may mark thousands or a "
                f"fraction; write a whole number with none, such as {re.sub('[.,]', '', text[:60])}"
            )
        if not size:
            raise InputError(f"{where}: {field} must be from 1 to 999999999, not {text[:60]!r}")
    layer = kind(name or "layer", *sizes)
    if isinstance(layer, Convolution) and (
        layer.filter_height > layer.height or layer.filter_width > layer.width
    ):
        raise InputError(f"{where}: the filter is larger than the input, padding included")
    return layer


def _is_numeric(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d[\d.,'’\s]*([eE][-+]?\d+)?", text))


def _number(text: str) -> int:
    """Returns the whole number in a cell, or 0 if there is none.

    A spreadsheet may have grouped the digits with spaces, or added a fraction of zeros.
    """
    if power := re.fullmatch(r"([1-9])[.,]?(\d*)[eE]\+?0?(\d)", text):
        # With fewer digits than the number has, it may have been rounded.
        digits, length = power[1] + power[2], int(power[3]) + 1
        return _number(f"{digits[:length]}.{digits[length:]}") if len(digits) >= length else 0
    whole = re.fullmatch(r"(\d{1,9}|\d{1,3}(?:['’\s]\d{3}){1,2})([.,]0*)?", text)
    return int(re.sub(r"\D", "", whole[1])) if whole else 0
