"""Reads the weights that an ONNX model keeps in files beside it."""

from pathlib import Path

import onnx
from google.protobuf.message import Error as ProtobufError

from tpugen.spec.errors import InputError
from tpugen.spec.files import MAX_FILE_BYTES


def whole_model(content: bytes, path: str) -> onnx.ModelProto:
    """Returns the model with all its weights inside it."""
    model = onnx.load_model_from_string(content)
    for tensor in _external_tensors(model):
        tensor.raw_data = _external_data(tensor, Path(path))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return model


def external_files(content: bytes, path: str) -> list[Path]:
    """Returns the files in which a model keeps weights. A damaged model has none."""
    try:
        tensors = _external_tensors(onnx.load_model_from_string(content))
        return sorted({Path(path).parent / _fields(tensor)["location"] for tensor in tensors})
    except (ProtobufError, LookupError, TypeError, ValueError):
        return []


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    nodes = (node for body in (model.graph, *model.functions) for node in body.node)
    tensors = (*model.graph.initializer, *(entry.t for node in nodes for entry in node.attribute))
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]


def _fields(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _external_data(tensor: onnx.TensorProto, model: Path) -> bytes:
    """Reads a tensor's bytes from its file, which must be in the model's folder.

    Links may also lead to the folder where the model itself really is, as in a download cache.
    """
    fields = _fields(tensor)
    location = Path(fields["location"])
    file, subject = model.parent / location, f"{model} keeps weights in {str(location)!r}"
    try:
        real = file.resolve()
        homes = (model.parent.resolve(), model.resolve().parent)
        if location.is_absolute() or ".." in location.parts:
            raise InputError(f"{subject}, outside its own folder; save it with them beside it")
        if not any(map(real.is_relative_to, homes)):
            raise InputError(f"{subject}, a link that leads out of its folder; copy the file there")
        if not real.is_file():
            raise InputError(f"{subject}, and there is no such file beside it")
        offset, size = int(fields.get("offset", 0)), real.stat().st_size
        length = int(fields.get("length", 0)) or size - offset
        if min(offset, length) < 0 or offset + length > size:
            raise InputError(f"{subject}, which is truncated; get it again")
        if length > MAX_FILE_BYTES:
            raise InputError(f"{subject}, and a tensor may have at most {MAX_FILE_BYTES:,} bytes")
        with real.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)
    except OSError as error:
        raise InputError(f"{subject}, which cannot be read: {error.strerror}") from None
    except RuntimeError:
        raise InputError(f"{subject}, a link that leads back to itself") from None
