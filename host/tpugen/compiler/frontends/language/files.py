"""Finds a model's files, in a folder or on Hugging Face, and reads its JSON."""

import importlib
import json
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from tpugen.spec.errors import InputError, ToolError
from tpugen.spec.files import PathLike, read_bytes

CONFIG = "config.json"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.tflite)(?<!\.onnx)(?<!\.(?:tpu|[ct]sv|txt))")


def extra(package: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise ToolError(
            f'{package} is not installed; in a clone, run `pip install ".[generate]"`'
        ) from None


def is_on_hub(model: PathLike) -> bool:
    """Returns whether `model` is a name on Hugging Face, which has the form owner/model.

    If the owner is also a local folder, `model` is taken as a path.
    """
    is_name = isinstance(model, str) and _HUB_NAME.fullmatch(model)
    return bool(is_name) and not Path(model).parent.exists() and Path(model).suffix != ".json"


def is_language_model(model: PathLike) -> bool:
    path = Path(model)
    return is_on_hub(model) or path.suffix.lower() == ".json" or (path / CONFIG).exists()


class Files:
    """Finds the files of a model, and fetches each from Hugging Face only when it is needed.

    `model` is a name on Hugging Face, a folder, or the configuration file in a folder.
    """

    def __init__(self, model: PathLike) -> None:
        path = Path(model)
        is_config = path.suffix.lower() == ".json"
        self.name = str(path.absolute().parent if is_config else model)
        self._folder = None if is_on_hub(model) else path.parent if is_config else path
        self.config = path.name if is_config else CONFIG
        if is_config and not path.is_file():
            raise InputError(f"there is no file {path}")
        if self._folder and not self._folder.is_dir():
            raise InputError(
                f"there is no folder {self._folder}; give a model's folder, or its whole name on "
                "Hugging Face, such as distilbert/distilgpt2"
            )

    def find(self, name: str) -> Path | None:
        if self._folder:
            return path if (path := self._folder / name).is_file() else None
        hub = extra("huggingface_hub")
        errors = extra("huggingface_hub.errors")
        try:
            return Path(hub.hf_hub_download(self.name, name))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError:
            raise ToolError(
                f"cannot fetch {name} of {self.name}: Hugging Face does not give it, and it is not "
                "in the cache; check the name and the network, or give a folder"
            ) from None
        except (errors.HfHubHTTPError, errors.HFValidationError):
            raise InputError(
                f"{self.name} is no folder, and no model that Hugging Face gives you; check the "
                "name, and for a gated model log in with `hf auth login`"
            ) from None

    def require(self, name: str) -> Path:
        if not (path := self.find(name)):
            raise InputError(f"{self.name} has no {name}; save it with transformers")
        return path

    def object_in(self, name: str) -> dict[str, Any]:
        try:
            content = json.loads(read_bytes(self.require(name)))
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name} of {self.name} is not JSON: {error}") from None
        if not isinstance(content, dict):
            raise InputError(f"{name} of {self.name} is not a JSON object")
        return content
