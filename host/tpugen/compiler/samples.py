"""Users' arrays, as samples of a model's inputs."""

import io
import zipfile
import zlib
from collections.abc import Mapping

import numpy as np

from tpugen.compiler.graph import Array, Graph, Tensor
from tpugen.spec.errors import InputError
from tpugen.spec.files import MAX_FILE_BYTES, PathLike, read_bytes

Arrays = Array | Mapping[str, Array]  # by name, if the model has several inputs or outputs


def read_arrays(path: PathLike) -> Arrays:
    content = read_bytes(path)
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        if sum(entry.file_size for entry in loaded.zip.infolist()) > MAX_FILE_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES:,} bytes")
        return dict(loaded)
    except (ValueError, MemoryError, OverflowError, EOFError, zipfile.BadZipFile, zlib.error) as e:
        cause = "it holds no plain arrays" if "pickle" in str(e) else e
        raise InputError(
            f"{path} is not a whole .npy or .npz file ({cause}); write it with numpy.save or savez"
        ) from None


class Samples:
    """For each input, one sample in its shape, or several along axis 0: a new one, or its batch.

    An input with one sample serves for all.
    """

    def __init__(self, x: Arrays, graph: Graph, role: str = "input") -> None:
        given = dict(x) if isinstance(x, Mapping) else {"": x}
        if len(given) == len(graph.inputs) == 1:
            given = {graph.inputs[0]: given.popitem()[1]}
        if given.keys() != set(graph.inputs):
            found = ", ".join(map(repr, given)) if isinstance(x, Mapping) else "one array"
            raise InputError(
                f"the model's inputs are {', '.join(map(repr, graph.inputs))}, and it was given "
                f"{found}; give each by name, in a .npz file or a dictionary"
            )
        self._on_new_axis = False
        columns = {
            name: self._column(
                x, graph.tensors[name], f"{role} {name!r}" if len(given) > 1 else role
            )
            for name, x in given.items()
        }
        if len(counts := {len(column) for column in columns.values()} - {1}) > 1:
            raise InputError(f"the {role}s differ in their number of samples: {sorted(counts)}")
        self.each = [
            {name: column[number % len(column), ...] for name, column in columns.items()}
            for number in range(max(counts, default=1))
        ]

    def _column(self, x: Array, tensor: Tensor, role: str) -> Array:
        x, shape = np.asarray(x), tensor.shape
        if x.dtype.name != tensor.dtype and not (tensor.is_float and x.dtype.kind == "f"):
            wanted = tensor.dtype + _recipe(tensor)
            raise InputError(f"the {role}'s dtype is {x.dtype}, and the model takes {wanted}")
        on_new_axis = x.ndim == len(shape) + 1 and x.shape[1:] == shape
        batched = x.ndim == len(shape) and x.shape[1:] == shape[1:] and x.size % tensor.size == 0
        if not x.size or not (on_new_axis or batched):
            raise InputError(
                f"the {role}'s shape is {list(x.shape)}, and the model takes {list(shape)}, "
                "or several such samples along axis 0"
            )
        self._on_new_axis |= on_new_axis
        return x.astype(tensor.dtype, copy=False).reshape(-1, *shape)

    def stacked(self, results: list[Array]) -> Array:
        """A result for each sample, put together as the samples were."""
        if self._on_new_axis:
            return np.stack(results)
        return results[0] if len(results) == 1 else np.concatenate(np.atleast_1d(*results))


def _recipe(tensor: Tensor) -> str:
    if tensor.quantization is None or not tensor.is_bytes:
        return ""
    scale, zero_point = tensor.quantization.scales[0], tensor.quantization.zero_points[0]
    ends = "{0.min}, {0.max}".format(np.iinfo(tensor.dtype))
    return f"; quantise real values as clip(round(x / {scale:.9g}) {zero_point:+}, {ends})"
