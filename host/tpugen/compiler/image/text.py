"""Writes a program file's image as text: its header, its tables and its instructions."""

from collections.abc import Iterator, Sequence

import numpy as np

from tpugen.compiler.image import layout
from tpugen.compiler.image.binary import Binary
from tpugen.compiler.image.layout import Role, Space
from tpugen.compiler.image.reader import Image
from tpugen.spec.config import Config
from tpugen.spec.disassembly import listing

_SHOWN_SCALES = 4


def image_text(content: bytes) -> str:
    image = Image(content)
    lines = [*_header(image), "", "tensors"]
    lines += [f"{number:6}  {_tensor(image, number)}" for number in range(len(image.tensors))]
    for number, row in enumerate(image.stages):
        lines += ["", *_stage(image, number, row)]
    return "\n".join(lines)


def labelled(binary: Binary, config: Config) -> Iterator[str]:
    """Yields a line for each instruction, under the name of the tensor that it helps to make."""
    labels = dict(binary.labels)
    for index, line in enumerate(listing(binary.code, config)):
        if index in labels:
            yield f"; {labels[index]!r}"
        yield line


def _header(image: Image) -> Iterator[str]:
    header = image.header
    yield f"format {header['format']}, instruction set {header['isa_version']}"
    yield f"{header['image_bytes']:,} bytes with CRC-32 {header['crc']:08x}, and then the graph"
    yield " ".join(f"{image.name_of(row)}={row['value']}" for row in image.settings)


def _tensor(image: Image, number: int) -> str:
    row, tensor = image.tensors[number], image.tensor(number)
    words = [f"{tensor.name!r} {tensor.dtype}{list(tensor.shape)}"]
    if way := tensor.quantization:
        words += [f"scale={_few(way.scales)}", f"zero_point={_few(way.zero_points)}"]
    words += [str(role.name).lower() for role in Role(int(row["role"]))]
    if row["partner"] != number:
        words.append(f"partner={row['partner']}")
    return " ".join(words)


def _few(values: Sequence[float]) -> str:
    shown = ",".join(f"{value:.6g}" for value in values[:_SHOWN_SCALES])
    return shown + ",..." * (len(values) > _SHOWN_SCALES)


def _stage(image: Image, number: int, row: np.void) -> Iterator[str]:
    on_device = bool(row["code"]["count"])
    yield f"stage {number}, on the {'device' if on_device else 'host'}"
    for side, verb in (("inputs", "takes"), ("outputs", "gives")):
        for tensor, space, offset, size in image.table(layout.PLACE, row[side]).tolist():
            place = f", {size:,} bytes at {offset:#x} of the {Space(space).name.lower()}"
            yield f"  {verb} {image.tensor(tensor).name!r}{place * on_device}"
    for operator in image.table(layout.OPERATOR, row["operators"]):
        yield f"  {_operator(image, operator)}"
    if on_device:
        for part in ("code", "constants", "weights"):
            yield f"  {part}: {row[part]['count']:,} bytes at {row[part]['offset']:#x} of the file"
        yield f"  the code goes to {row['code_offset']:#x} of the window"
        yield from labelled(image.device_stage(row).binary, image.config)


def _operator(image: Image, row: np.void) -> str:
    operands, results = (
        [repr(image.tensor(number).name) for number in image.table(layout.WORD, row[side])]
        for side in ("inputs", "outputs")
    )
    attributes = image.table(layout.ATTRIBUTE, row["attributes"])
    operands += [f"{image.name_of(each)}={each['value']:g}" for each in attributes]
    return f"{', '.join(results)} = {image.name_of(row)}({', '.join(operands)})"
