"""Supplies a model's numbers from its safetensors, or blanks of the same sizes for an estimate."""

import functools
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tpugen.compiler.frontends.language.architecture import Architecture
from tpugen.compiler.frontends.language.files import Files, extra
from tpugen.compiler.frontends.language.formats import BF16, Matrix, WeightFormat, varied
from tpugen.compiler.graph.ir import Array, zeros
from tpugen.spec.errors import InputError

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
HEAD = "lm_head.weight"
_FLOATS = ("F32", "F16", "BF16", "F64")


class Parameters(Protocol):
    """Supplies a model's numbers by name.

    A repeated call gives the same array as before, so that a model's programs can share it.
    """

    format: WeightFormat

    def floats(self, name: str, *shape: int) -> Array: ...

    def table(self, name: str, entries: int, width: int) -> Array:
        """Returns an embedding table, in bf16."""

    def matrix(self, name: str, inputs: int, outputs: int) -> Matrix: ...

    def head(self, embedding: str, inputs: int, outputs: int) -> Matrix:
        """Returns the matrix that gives the logits, less an amount common to all tokens."""


class Blanks:
    def __init__(self, format: WeightFormat) -> None:
        self.format, self._blank = format, functools.cache(format.blank)

    def floats(self, name: str, *shape: int) -> Array:
        return varied(shape)

    def table(self, name: str, entries: int, width: int) -> Array:
        return zeros((entries, width), BF16)

    def matrix(self, name: str, inputs: int, outputs: int) -> Matrix:
        return self._blank(inputs, outputs)

    head = matrix


class Checkpoint:
    """Reads a model's numbers from its safetensors files.

    Names are given without the prefix, such as `model.`, that only some files have.
    """

    def __init__(self, files: Files, architecture: Architecture, format: WeightFormat) -> None:
        self.format, self._model, self._architecture = format, files.name, architecture
        self._homes = {
            name.removeprefix("model.").removeprefix("transformer."): (shard, name)
            for shard in map(_opened, _shards(files))
            for name in shard.offset_keys()
        }
        self._known: dict[tuple[str, str], Any] = {}

    def floats(self, name: str, *shape: int) -> Array:
        return self._once("floats", name, lambda: self._read(name, shape).astype(np.float32))

    def table(self, name: str, entries: int, width: int) -> Array:
        return self._once("table", name, lambda: self._read(name, (entries, width)).astype(BF16))

    def matrix(self, name: str, inputs: int, outputs: int) -> Matrix:
        def encoded() -> Matrix:
            if self._architecture.family == "gpt2":
                return self.format.encoded(self._read(name, (inputs, outputs)))
            return self.format.encoded(self._read(name, (outputs, inputs)).T)

        return self._once("matrix", name, encoded)

    def head(self, embedding: str, inputs: int, outputs: int) -> Matrix:
        def encoded() -> Matrix:
            is_tied = self._architecture.ties_embedding and HEAD not in self._homes
            rows = self._read(embedding if is_tied else HEAD, (outputs, inputs))
            # GPT-2's tokens have a large part in common, which would use up a format's precision.
            if self._architecture.family == "gpt2":
                rows = rows.astype(np.float32) - rows.astype(np.float32).mean(axis=0)
            return self.format.encoded(rows.T)

        return self._once("head", embedding, encoded)

    def _once(self, role: str, name: str, make: Any) -> Any:
        if (role, name) not in self._known:
            self._known[role, name] = make()
        return self._known[role, name]

    def _read(self, name: str, shape: tuple[int, ...]) -> Array:
        if name not in self._homes:
            raise InputError(f"the weights of {self._model} have no {name}")
        shard, key = self._homes[name]
        entry, whose = shard.get_slice(key), f"{key} of {self._model}"
        if entry.get_dtype() not in _FLOATS:
            raise InputError(f"{whose} is {entry.get_dtype()}; give the model in floats")
        if tuple(entry.get_shape()) != shape:
            raise InputError(
                f"{whose} has shape {entry.get_shape()}, and its configuration needs {list(shape)}"
            )
        values = shard.get_tensor(key)
        if not np.isfinite(values).all():
            raise InputError(f"{whose} holds NaN or infinity")
        return values


def _shards(files: Files) -> list[Path]:
    if whole := files.find(WEIGHTS):
        return [whole]
    if not files.find(INDEX):
        raise InputError(f"{files.name} has no {WEIGHTS}; save it with transformers")
    homes = files.object_in(INDEX).get("weight_map")
    names = list(homes.values()) if isinstance(homes, dict) else [None]
    if not all(isinstance(name, str) and name == Path(name).name for name in names):
        raise InputError(f"in {INDEX} of {files.name}, weight_map must name files beside it")
    return [files.require(str(name)) for name in dict.fromkeys(names)]


def _opened(path: Path) -> Any:
    safetensors = extra("safetensors")
    try:
        return safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or incomplete ({error}); fetch it again") from None
