"""Reads a program file. It holds only numbers and JSON, so loading executes no code."""

import io
import json
import struct
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tpugen.compiler.graph import codec
from tpugen.compiler.graph.format_1 import decode_format_1
from tpugen.compiler.graph.ir import Array, Graph, Quantization, Tensor, check_structure
from tpugen.compiler.image import layout
from tpugen.compiler.image.binary import Binary
from tpugen.compiler.image.entries import gathered
from tpugen.compiler.image.layout import Space
from tpugen.compiler.image.stage import Contents, DeviceStage, HostStage, check_stages
from tpugen.spec import isa
from tpugen.spec.config import Config, from_settings
from tpugen.spec.errors import InputError

_VERSION = struct.Struct("<I")
_NONSENSE = (
    *(struct.error, zipfile.BadZipFile, EOFError, ValueError, TypeError, LookupError),
    *(AttributeError, ArithmeticError, MemoryError, RecursionError, StopIteration),
)


class Image:
    """Reads the tables of a program file of the current format, in place."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self.header = np.frombuffer(content, layout.HEADER, 1)[0]
        self.settings = self.table(layout.SETTING, self.header["settings"])
        self.tensors = self.table(layout.TENSOR, self.header["tensors"])
        self.stages = self.table(layout.STAGE, self.header["stages"])
        self.config = from_settings({self.name_of(row): int(row["value"]) for row in self.settings})

    def table(self, item: np.dtype, span: Any) -> Array:
        offset, count = span
        return np.frombuffer(self._content, item, int(count), int(offset))

    def bytes_at(self, span: Any) -> bytes:
        return self.table(layout.BYTE, span).tobytes()

    def name_of(self, row: np.void) -> str:
        return self.bytes_at(row["name"]).decode(errors="surrogatepass")

    def tensor(self, number: int) -> Tensor:
        row = self.tensors[number]
        shape = tuple(self.table(layout.WORD, row["shape"]).tolist())
        scales = tuple(self.table(layout.FLOAT, row["scales"]).tolist())
        zeros = tuple(self.table(layout.INTEGER, row["zero_points"]).tolist())
        way = Quantization(scales, zeros, int(row["axis"])) if scales else None
        return Tensor(self.name_of(row), shape, layout.TYPES[row["type"]], way)

    def device_stage(self, row: np.void) -> DeviceStage:
        cols, pitch = self.config.cols, self.config.weight_pitch
        inputs, outputs = (self.table(layout.PLACE, row[side]) for side in ("inputs", "outputs"))
        offsets: dict[int, dict[str, int]] = {space: {} for space in Space}
        tensors = {}
        for number, space, offset, _ in (*inputs.tolist(), *outputs.tolist()):
            tensor = tensors[number] = self.tensor(number)
            offsets[space][tensor.name] = offset
        labels = self.table(layout.LABEL, row["labels"])
        binary = Binary(
            code=self.bytes_at(row["code"]),
            code_offset=int(row["code_offset"]),
            instructions=int(row["instructions"]),
            constants=self.bytes_at(row["constants"]),
            weights=gathered(self.bytes_at(row["weights"]), cols, pitch),
            offsets=offsets[Space.WINDOW],
            tables={name: n // pitch * cols for name, n in offsets[Space.WEIGHTS].items()},
            labels=tuple((int(label["instruction"]), self.name_of(label)) for label in labels),
        )
        takes, gives = (tuple(tensors[n] for n in side["tensor"]) for side in (inputs, outputs))
        return DeviceStage(takes, gives, binary)


def is_program(content: bytes) -> bool:
    return content.startswith(layout.MAGIC[:6])


def unpack(content: bytes, name: str) -> Contents:
    """Checks a program file, and returns its contents.

    The contents have no stages if the file was made for another instruction set, or in an older
    format.
    """
    if not is_program(content):
        raise InputError(f"{name} is not a tpugen program; make one with `tpugen compile`")
    if content[: layout.SEALED_FROM] != layout.MAGIC + layout.seal_of(content):
        raise InputError(f"{name} is truncated or damaged: its checksum is wrong; compile it again")
    try:
        (version,) = _VERSION.unpack_from(content, layout.SEALED_FROM)
        if read := {1: _format_1, layout.FORMAT_VERSION: _flat}.get(version):
            contents = read(content)
            check_structure(contents.graph)
            check_stages(contents)
            return contents
    except _NONSENSE:
        raise InputError(
            f"{name} is a damaged program: its checksum is right, but its parts do not fit "
            "together; compile it again"
        ) from None
    raise InputError(
        f"{name} has format version {version}, and this tpugen reads up to "
        f"{layout.FORMAT_VERSION}; upgrade it"
    )


def _flat(content: bytes) -> Contents:
    image = Image(content)
    header, stages = image.header, []
    if header["crc"] != zlib.crc32(content[layout.CHECKED_FROM : header["image_bytes"]]):
        raise ValueError("firmware would refuse it")
    section = json.loads(image.bytes_at(header["graph"]))
    if header["isa_version"] == isa.VERSION:
        on_host = (HostStage(codec.decode(each, image.bytes_at)) for each in section["host_stages"])
        stages = [
            image.device_stage(row) if row["code"]["count"] else next(on_host)
            for row in image.stages
        ]
    return _contents(section, image.config, codec.decode(section["graph"], image.bytes_at), stages)


def _format_1(content: bytes) -> Contents:
    """Reads a file of format 1, which holds a .npz archive.

    Only its graph and its configuration are still of use.
    """
    arrays = np.load(io.BytesIO(content[layout.SEALED_FROM + _VERSION.size :]), allow_pickle=False)
    if sum(entry.compress_type for entry in arrays.zip.infolist()):
        raise ValueError("its archive is compressed")  # and so might unpack to any size
    header = json.loads(arrays["header"].tobytes())
    graph = decode_format_1(header["graph"], arrays)
    return _contents(header, from_settings(header["config"]), graph, [])


def _contents(plain: Mapping[str, Any], config: Config, graph: Graph, stages: list) -> Contents:
    errors = {name: float(error) for name, error in plain["quantization_error"].items()}
    return Contents(config, graph, bool(plain["keep_layers"]), tuple(stages), errors)
