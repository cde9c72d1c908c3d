"""The parameters of one TPU: their limits, how they scale, and the ways to set them."""

import dataclasses
import difflib
import numbers
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike, read_bytes

KIB = 1024
MIB = 1024 * KIB

PRESETS: dict[str, dict[str, int]] = {
    "default": {},
    "small": {
        "rows": 4,
        "cols": 4,
        "buffer_bytes": 16 * KIB,
        "accumulator_rows": 512,
        "lanes": 1,
    },
    "tiny": {
        "rows": 1,
        "cols": 1,
        "buffer_bytes": 4 * KIB,
        "accumulator_rows": 256,
        "dma_fifo_words": 32,
        "buffer_latency": 3,
    },
}


def _parameter(low: int, high: int, doc: str, default: int | None = None) -> Any:
    """A field of `Config`. One without a default scales with the array."""
    return dataclasses.field(default=default, metadata={"low": low, "high": high, "doc": doc})


@dataclass(frozen=True, kw_only=True)
class Config:
    """A validated TPU configuration. Parameters that are left out scale with the array."""

    rows: int = _parameter(1, 256, "Rows of the array, R: the products in one sum", 8)
    cols: int = _parameter(1, 256, "Columns of the array, C: the output channels of one pass", 8)
    buffer_bytes: int = _parameter(256, 32 * MIB, "Size of the unified buffer")
    accumulator_rows: int = _parameter(2, 8192, "Accumulator rows, in two equal banks", 1024)
    lanes: int = _parameter(1, 256, "Sums that the activation unit takes each cycle")
    weight_fifo_rows: int = _parameter(4, 8192, "Depth of the weight FIFO, in rows of C bytes")
    dma_fifo_words: int = _parameter(32, 1024, "Host reads in flight, in 8-byte words", 512)
    sum_latency: int = _parameter(1, 8, "Cycles that a partial sum spends in one PE, L", 1)
    buffer_latency: int = _parameter(3, 7, "Cycles from a buffer address to its data", 4)

    def __post_init__(self) -> None:
        scaled = {
            "buffer_bytes": lambda: 8 * KIB * self.banks,
            "lanes": lambda: (self.cols + 1) // 2,
            "weight_fifo_rows": lambda: max(4 * self.rows, 256),
        }
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None and field.name in scaled:
                value = scaled[field.name]()
            low, high = field.metadata["low"], field.metadata["high"]
            if isinstance(value, bool) or not isinstance(value, numbers.Integral):
                raise InputError(f"{field.name} must be a whole number, not {value!r}")
            if not low <= value <= high:
                raise InputError(f"{field.name} must be from {low} to {high}, not {value}")
            object.__setattr__(self, field.name, int(value))
        self._check_combination()

    def _check_combination(self) -> None:
        if self.lanes > self.cols:
            raise InputError(f"lanes must be at most cols ({self.cols}), not {self.lanes}")
        if self.accumulator_rows % 2:
            raise InputError(
                f"accumulator_rows must be even, for two banks, not {self.accumulator_rows}"
            )
        if self.buffer_bytes % self.banks or self.buffer_bytes < 32 * self.banks:
            raise InputError(
                f"on a {self.array} array buffer_bytes must be a multiple of {self.banks} and "
                f"at least {32 * self.banks}, not {self.buffer_bytes}"
            )

    @classmethod
    def preset(cls, name: str, **overrides: int) -> "Config":
        """A named configuration, with any parameters replaced."""
        return from_settings({"preset": name} | overrides)

    @classmethod
    def load(cls, path: PathLike, **overrides: int) -> "Config":
        """The configuration in a TOML file, with any parameters replaced."""
        return from_settings(read_settings(path) | overrides)

    @property
    def array(self) -> str:
        """The array's size as the command line spells it."""
        return f"{self.rows}x{self.cols}"

    @property
    def banks(self) -> int:
        """Byte-wide banks in the unified buffer, W: the bytes that one access can move."""
        return 1 << (max(self.rows, self.cols, 8) - 1).bit_length()

    @property
    def chunk_rows(self) -> int:
        """Rows in one accumulator bank."""
        return self.accumulator_rows // 2

    @property
    def taps(self) -> int:
        """Depthwise taps that a column applies in one pass."""
        return min(self.rows, 3)

    def __str__(self) -> str:
        return (
            f"{self.array} (buffer_bytes={self.buffer_bytes}, "
            f"accumulator_rows={self.accumulator_rows})"
        )


PARAMETERS = tuple(field.name for field in dataclasses.fields(Config))


def require_match(program: Config, device: Config) -> None:
    """The parameters that shape a program must agree. The others only change its speed."""
    shaping = ("rows", "cols", "buffer_bytes", "accumulator_rows")
    if any(getattr(device, name) != getattr(program, name) for name in shaping):
        raise InputError(
            f"the program was compiled for {program}, and the device is {device}; "
            "compile it again for this device"
        )


def from_settings(settings: Mapping[str, Any]) -> Config:
    """Build a configuration from parameters by name, over an optional `preset`."""
    values = dict(settings)
    preset = values.pop("preset", "default")
    if not isinstance(preset, str) or preset not in PRESETS:
        raise unknown_name("preset", str(preset), PRESETS)
    for key in values:
        if key not in PARAMETERS:
            raise unknown_name("parameter", key, PARAMETERS)
    return Config(**(PRESETS[preset] | values))


def read_settings(path: PathLike) -> dict[str, Any]:
    content = read_bytes(path)
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    close = difflib.get_close_matches(name.lower(), known, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return InputError(f"unknown {kind} {name!r}{hint}; the {kind}s are {', '.join(known)}")
