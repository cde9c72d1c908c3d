"""Defines a piece of work that can run on another machine, and gives plain JSON."""

import dataclasses
import functools
import hashlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpugen.spec.errors import ToolError
from tpugen.spec.signals import stoppable

Figures = dict[str, Any]
_PACKAGES = ("tpugen", "tpugen_hdl", "tpugen_cosim", "tpugen_synth")


@functools.cache
def code_digest() -> str:
    """Returns a hash of tpugen's sources, so that one sweep never mixes two versions' figures."""
    content = hashlib.sha256()
    for spec in map(importlib.util.find_spec, _PACKAGES):
        assert spec and spec.origin
        for file in sorted(Path(spec.origin).parent.rglob("*")):
            if file.suffix in (".py", ".cpp", ".h", ".toml"):
                content.update(file.read_bytes())
    return content.hexdigest()


@dataclass(frozen=True)
class Job:
    """Holds one piece of work. Two jobs that have the same `key` give the same figures."""

    key: str
    measure: Callable[[], Figures] = dataclasses.field(compare=False)
    code: str = dataclasses.field(default_factory=code_digest)

    @stoppable()
    def run(self) -> Figures:
        if self.code != code_digest():
            raise ToolError("the worker has another version of tpugen; install the same on all")
        return self.measure()
