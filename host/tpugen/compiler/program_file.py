"""The program file, as docs/compiler.md describes it. It holds only numbers and JSON."""

import dataclasses
import hashlib
import io
import json
import struct
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpugen.compiler.binary import Binary
from tpugen.compiler.graph import Graph, Node, Quantization, Tensor
from tpugen.spec import isa
from tpugen.spec.config import Config, from_settings
from tpugen.spec.errors import InputError

MAGIC = b"TPUGEN\r\n"
FORMAT_VERSION = 1
_VERSION = struct.Struct("<I")
_CHECKED_FROM = len(MAGIC) + hashlib.sha256().digest_size
_BLOBS = ("code", "constants", "weights")


@dataclass(frozen=True)
class Contents:
    config: Config
    graph: Graph
    keep_layers: bool
    binary: Binary | None  # none if it was for another version of the instruction set


def is_program(content: bytes) -> bool:
    return content.startswith(MAGIC[:6])


def pack(config: Config, graph: Graph, keep_layers: bool, binary: Binary) -> bytes:
    tensors = list(graph.tensors.values())
    header = {
        "isa_version": isa.VERSION,
        "config": dataclasses.asdict(config),
        "keep_layers": keep_layers,
        "graph": vars(graph) | {"tensors": [_without(t, "data") for t in tensors]},
        "binary": _without(binary, *_BLOBS),
    }
    blobs = {name: getattr(binary, name) for name in _BLOBS}
    blobs["header"] = json.dumps(header, default=vars).encode()
    arrays: dict[str, Any] = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
    arrays |= {f"tensor{n}": t.data for n, t in enumerate(tensors) if t.data is not None}
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    checked = _VERSION.pack(FORMAT_VERSION) + archive.getvalue()
    return MAGIC + hashlib.sha256(checked).digest() + checked


def unpack(content: bytes, name: str) -> Contents:
    if not is_program(content):
        raise InputError(f"{name} is not a tpugen program; make one with `tpugen compile`")
    checked = content[_CHECKED_FROM:]
    if content[:_CHECKED_FROM] != MAGIC + hashlib.sha256(checked).digest():
        raise InputError(f"{name} is truncated or damaged: its checksum is wrong; compile it again")
    try:
        (version,) = _VERSION.unpack_from(checked)
        if version == FORMAT_VERSION:
            return _contents(np.load(io.BytesIO(checked[_VERSION.size :]), allow_pickle=False))
    except (
        struct.error,
        zipfile.BadZipFile,
        EOFError,
        ValueError,
        TypeError,
        LookupError,
    ) as error:
        raise InputError(f"{name} is a damaged program ({error}); compile it again") from None
    raise InputError(
        f"{name} has format version {version}, and this tpugen reads {FORMAT_VERSION}; upgrade it"
    )


def _without(record: object, *left_out: str) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in left_out}


def _contents(arrays: Mapping[str, NDArray[Any]]) -> Contents:
    header = json.loads(arrays["header"].tobytes())
    binary = None
    if header["isa_version"] == isa.VERSION:
        fields = header["binary"] | {name: arrays[name].tobytes() for name in _BLOBS}
        binary = Binary(**fields | {"labels": tuple(map(tuple, fields["labels"]))})
    graph = _graph(header["graph"], arrays)
    return Contents(from_settings(header["config"]), graph, header["keep_layers"], binary)


def _graph(stored: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Graph:
    tensors = {}
    for number, t in enumerate(stored["tensors"]):
        q = t["quantization"]
        quantization = q and Quantization(tuple(q["scales"]), tuple(q["zero_points"]))
        data = arrays.get(f"tensor{number}")
        tensors[t["name"]] = Tensor(t["name"], tuple(t["shape"]), t["dtype"], quantization, data)
    nodes = (
        Node(n["op"], tuple(n["inputs"]), tuple(n["outputs"]), n["attributes"])
        for n in stored["nodes"]
    )
    return Graph(tensors, tuple(nodes), tuple(stored["inputs"]), tuple(stored["outputs"]))
