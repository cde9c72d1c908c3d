"""Reads users' arrays, and splits them into samples of a model's inputs."""

import copy
import io
import zipfile
import zlib
from collections.abc import Mapping

import ml_dtypes
import numpy as np

from tpugen.compiler.graph.ir import Array, Graph, Tensor
from tpugen.spec.errors import InputError
from tpugen.spec.files import MAX_FILE_BYTES, PathLike, read_bytes

Arrays = Array | Mapping[str, Array]  # by name, if the model has several inputs or outputs


def read_arrays(path: PathLike) -> Arrays:
    content = read_bytes(path)
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        if sum(entry.file_size for entry in loaded.zip.infolist()) <= MAX_FILE_BYTES:
            return dict(loaded)
    except (ValueError, MemoryError, OverflowError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is not a whole .npy or .npz file of plain numbers; "
            "write it with numpy.save or savez"
        ) from None
    raise InputError(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES:,} bytes")


class Samples:
    """Splits the arrays that a user gave into samples of the graph's inputs.

    Each input is one sample in its own shape, or several along axis 0, which is either a new axis
    or the batch axis. A single sample may lack a batch axis of 1. If an input has only one sample,
    that serves for all the samples of the other inputs.
    """

    def __init__(self, x: Arrays, graph: Graph, role: str = "input") -> None:
        given = dict(x) if isinstance(x, Mapping) else {"": x}
        if len(given) == len(graph.given) == 1:
            given = {graph.given[0]: given.popitem()[1]}
        if given.keys() != set(graph.given):
            found = ", ".join(map(repr, given)) if isinstance(x, Mapping) else "one array"
            raise InputError(
                f"the model's inputs are {', '.join(map(repr, graph.given))}, and it was given "
                f"{found}; give each by name, in a .npz file or a dictionary"
            )
        self._on_new_axis = self._without_batch = False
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

    @property
    def are_one_batch(self) -> bool:
        return len(self.each) > 1 and not self._on_new_axis

    def apart(self) -> "Samples":
        """Returns the same samples, each to be run as if it were the only one."""
        apart = copy.copy(self)
        apart._on_new_axis = True
        return apart

    def _column(self, x: Array, tensor: Tensor, role: str) -> Array:
        x, shape = np.asarray(x), tensor.shape
        is_real = x.dtype.kind == "f" or x.dtype == ml_dtypes.bfloat16
        # A .npy file cannot hold such types as bfloat16.
        is_narrow = tensor.is_real and np.dtype(tensor.dtype).isbuiltin > 1
        takes_any_float = tensor.is_float or is_narrow
        if x.dtype.name != tensor.dtype and not (takes_any_float and is_real):
            wanted = tensor.dtype + _recipe(tensor)
            raise InputError(f"the {role}'s dtype is {x.dtype}, and the model takes {wanted}")
        on_new_axis = x.ndim == len(shape) + 1 and x.shape[1:] == shape
        batched = x.ndim == len(shape) and x.shape[1:] == shape[1:] and x.size % tensor.size == 0
        without_batch = (1, *x.shape) == shape
        if not x.size or not (on_new_axis or batched or without_batch):
            raise InputError(
                f"the {role}'s shape is {list(x.shape)}, and the model takes {list(shape)}, "
                "or several such samples along axis 0"
            )
        self._on_new_axis |= on_new_axis
        self._without_batch |= without_batch
        return _narrowed(x, tensor.dtype, role).reshape(-1, *shape)

    def stacked(self, results: list[Array]) -> Array:
        """Puts the samples' results together in the way that the samples were given."""
        if self._on_new_axis:
            return np.stack(results)
        if len(results) > 1:
            return np.concatenate(np.atleast_1d(*results))
        (result,) = results
        return result[0, ...] if self._without_batch and result.shape[:1] == (1,) else result


def _narrowed(x: Array, dtype: str, role: str) -> Array:
    with np.errstate(over="ignore"):
        narrow = x.astype(dtype, copy=False)
    if x.itemsize > narrow.itemsize and (lost := x[~np.isfinite(narrow) & np.isfinite(x)]).size:
        raise InputError(f"the {role} holds {lost[0]:g}, which is too large for {dtype}")
    return narrow


def _recipe(tensor: Tensor) -> str:
    if tensor.quantization is None or not tensor.is_bytes:
        return ""
    scale, zero_point = tensor.quantization.scales[0], tensor.quantization.zero_points[0]
    ends = "{0.min}, {0.max}".format(np.iinfo(tensor.dtype))
    return f"; quantise real values as clip(round(x / {scale:.9g}) {zero_point:+}, {ends})"
