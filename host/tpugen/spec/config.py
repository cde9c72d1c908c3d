"""Defines the parameters of one TPU: their limits, how they scale, and the ways to set them."""

import dataclasses
import difflib
import functools
import math
import numbers
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike, read_bytes
from tpugen.spec.formats import ADDER_LATENCY, Format
from tpugen.spec.link import row_pitch

KIB = 1024
MIB = 1024 * KIB
_MOST_TAPS = 32  # holds 5×5; every three take a delay line as wide as the array
_MOST_SAMPLES = 4096  # bytes for all the taps; a module of Amaranth's takes at most 8 KiB of inputs
_MOST_ROWS = 32  # of weights in a burst, which a far beat must fit in
_CMEM_STEP = 4 * KIB
_BUS_BITS = (32, 64, 128, 256, 512, 1024)

PRESETS: dict[str, dict[str, int]] = {
    "default": {},
    "compact": {"lanes": 1, "save_luts": 1, "offset_bits": 25, "clock_mhz": 90},
    "small": {
        "rows": 4,
        "cols": 4,
        "buffer_bytes": 16 * KIB,
        "accumulator_rows": 512,
        "lanes": 1,
        "clock_mhz": 60,
    },
    "nano": {
        "rows": 4,
        "cols": 2,
        "buffer_bytes": 16 * KIB,
        "accumulator_rows": 512,
        "serial_rescale": 1,
        "offset_bits": 16,
        "clock_mhz": 81,
    },
    "tiny": {
        "rows": 1,
        "cols": 1,
        "buffer_bytes": 4 * KIB,
        "accumulator_rows": 256,
        "dma_fifo_words": 32,
        "buffer_latency": 3,
        "clock_mhz": 12,
    },
    "tpu-v1": {
        "rows": 256,
        "cols": 256,
        "buffer_bytes": 24 * MIB,
        "accumulator_rows": 4096,
        "weight_fifo_rows": 4 * 256,
        "host_port_bytes": 32,
        "clock_mhz": 700,
        "weight_bandwidth": 34_000,
        "host_bandwidth": 14_000,
        "whole_tiles": 1,
    },
    "edge": {"vector": 1, "int4": 1},
    "train": {"bf16": 1, "fp8": 1, "vector": 1, "sparse": 1, "clock_mhz": 50},
}
# Instructions are fetched behind the loads in flight, and a collective needs them sooner.
PRESETS["pod"] = PRESETS["train"] | {"links": 6, "dma_fifo_words": 128}
# A prompt keeps the array busy only if a batch of its tokens stays in the buffer.
PRESETS["llm"] = PRESETS["train"] | {"int4": 1, "buffer_bytes": MIB}


def _parameter(low: int, high: int, doc: str, default: int | None = None) -> Any:
    """Declares a field of `Config`. A field without a default scales with the array."""
    return dataclasses.field(default=default, metadata={"low": low, "high": high, "doc": doc})


def _setting(low: int, high: int, doc: str, default: int | None = None) -> Any:
    """Declares a field of `Config` that leaves the core as it is, and describes what is outside."""
    limits = _parameter(low, high, doc).metadata
    return dataclasses.field(default=default, metadata={**limits, "setting": True})


@dataclass(frozen=True, kw_only=True)
class Config:
    """Holds a validated TPU configuration. Parameters that are left out scale with the array."""

    rows: int = _parameter(1, 256, "Rows of the array, R: the products in one sum", 8)
    cols: int = _parameter(1, 256, "Columns of the array, C: the output channels of one pass", 8)
    buffer_bytes: int = _parameter(256, 32 * MIB, "Size of the unified buffer")
    accumulator_rows: int = _parameter(2, 8192, "Accumulator rows, in two equal banks", 1024)
    lanes: int = _parameter(
        1, 256, "Of the activation unit. Each rescales two sums a cycle, or adds to one"
    )
    weight_fifo_rows: int = _parameter(4, 8192, "Depth of the weight FIFO, in rows of C bytes")
    dma_fifo_words: int = _parameter(32, 1024, "Host reads in flight, in beats of the port", 512)
    sum_latency: int = _parameter(1, 8, "Cycles that a partial sum spends in one PE, L")
    buffer_latency: int = _parameter(3, 7, "Cycles from a buffer address to its data", 4)
    host_port_bytes: int = _parameter(8, 64, "Bytes in a beat on the host port", 8)
    bf16: int = _parameter(0, 1, "1 lets the MXU multiply in bfloat16 too, with fp32 sums", 0)
    fp8: int = _parameter(0, 1, "1 adds E4M3 and E5M2 to those formats", 0)
    vector: int = _parameter(
        0, 1, "1 adds the vector unit: for integers, and with bf16 for fp32", 0
    )
    sparse: int = _parameter(0, 1, "1 adds the SparseCore", 0)
    links: int = _parameter(0, 8, "Ports to other chips: two for each axis of a pod", 0)
    link_bytes: int = _parameter(0, 32, "Bytes that a link moves each way in a cycle")
    serial_rescale: int = _parameter(
        0, 1, "1 gives each lane one half-rate rescale, with 2 DSPs in place of 8", 0
    )
    save_luts: int = _parameter(
        0, 1, "1 puts wide queues in block RAM, and gives a ninth row its own DSPs", 0
    )
    offset_bits: int = _parameter(
        16, 32, "A run reaches 2ⁿ bytes of host memory, and 2ⁿ rows of weights", 32
    )
    cmem_bytes: int = _parameter(0, 128 * MIB, "Size of CMEM, in whole 4 KiB; 0 leaves it out", 0)
    int4: int = _parameter(0, 1, "1 lets weights of four bits stay packed until the MXU", 0)

    clock_mhz: int = _setting(1, 10_000, "The clock, for bandwidths and times", 75)
    weight_bandwidth: int = _setting(0, 10**8, "Of weight memory, in MB/s; 0 is a row a cycle")
    weight_latency: int = _setting(1, 10_000, "Cycles that weight memory takes to answer")
    host_bandwidth: int = _setting(
        0, 10**8, "To the host, in MB/s each way; 0 is a beat a cycle", 0
    )
    host_latency: int = _setting(1, 10_000, "Cycles that the host takes to answer", 32)
    link_latency: int = _setting(1, 10_000, "Cycles that a word spends between two chips", 32)
    whole_tiles: int = _setting(0, 1, "1 pads each dense weight tile to R rows, as TPU v1 does", 0)
    shared_port: int = _setting(0, 1, "1 puts weights, reads and writes on the host's one port", 0)
    bursts_in_flight: int = _setting(0, 1024, "That a port serves at once; 0 is any number", 0)
    save_energy: int = _setting(0, 1, "1 has the compiler choose by energy, and not by cycles", 0)
    bus_bits: int = _setting(
        0, 1024, "Data width of the AXI or Wishbone masters; 0 is each port's own", 0
    )

    def __post_init__(self) -> None:
        scaled = {
            "buffer_bytes": lambda: 8 * KIB * self.banks,
            "lanes": lambda: (self.cols + 1) // 2,
            "weight_fifo_rows": lambda: max(4 * self.rows, 256),
            "sum_latency": lambda: ADDER_LATENCY if self.bf16 else 1,
            "link_bytes": lambda: 4 if self.links else 0,
            "weight_bandwidth": lambda: self.host_bandwidth if self.shared_port else 0,
            "weight_latency": lambda: self.host_latency if self.shared_port else 32,
        }
        for field in sorted(dataclasses.fields(self), key=lambda field: field.name in scaled):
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
        self._check_ports()

    def _check_combination(self) -> None:
        if (self.fp8 or self.sparse) and not self.bf16:
            raise InputError("fp8 and sparse build on bf16; set bf16=1, or both to 0")
        widths = [n for n in (4, 8, 16, 32) if n <= self.banks] if self.links else [0]
        if self.link_bytes not in widths:
            raise InputError(
                f"on a {self.array} array with {self.links} links, link_bytes must be "
                f"{' or '.join(map(str, widths))}, not {self.link_bytes}"
            )
        if self.bf16 and self.sum_latency < ADDER_LATENCY:
            raise InputError(
                f"with bf16, sum_latency must be at least {ADDER_LATENCY}, not {self.sum_latency}"
            )
        if self.lanes > self.cols:
            raise InputError(f"lanes must be at most cols ({self.cols}), not {self.lanes}")
        if self.host_port_bytes.bit_count() > 1 or self.host_port_bytes > self.banks:
            raise InputError(
                f"on a {self.array} array host_port_bytes must be a power of two of at most "
                f"{self.banks}, not {self.host_port_bytes}"
            )
        if self.accumulator_rows % 2:
            raise InputError(
                f"accumulator_rows must be even, for two banks, not {self.accumulator_rows}"
            )
        if self.buffer_bytes % self.banks or self.buffer_bytes < 32 * self.banks:
            raise InputError(
                f"on a {self.array} array buffer_bytes must be a multiple of {self.banks} and "
                f"at least {32 * self.banks}, not {self.buffer_bytes}"
            )

    def _check_ports(self) -> None:
        if self.cmem_bytes % _CMEM_STEP:
            raise InputError(
                f"cmem_bytes must be a multiple of {_CMEM_STEP}, not {self.cmem_bytes}"
            )
        if self.cmem_bytes and self.offset_bits != 32:
            raise InputError(f"CMEM's addresses need offset_bits=32, not {self.offset_bits}")
        if self.bus_bits not in (0, *_BUS_BITS):
            raise InputError(f"bus_bits must be 0, or a power of two from 32, not {self.bus_bits}")
        for what in ("bandwidth", "latency") if self.shared_port else ():
            if getattr(self, f"weight_{what}") != getattr(self, f"host_{what}"):
                raise InputError(
                    f"with shared_port the weights come through the host's port, so give its "
                    f"{what} as host_{what}, and leave weight_{what} out or make it the same"
                )

    @classmethod
    def preset(cls, name: str, **overrides: int) -> "Config":
        """Returns the preset called `name`, with any given parameters replaced."""
        return from_settings({"preset": name} | overrides)

    @classmethod
    def load(cls, path: PathLike, **overrides: int) -> "Config":
        """Reads a configuration from a TOML file, and replaces any given parameters."""
        return from_settings(read_settings(path) | overrides)

    def on_one_port(self, **changes: int) -> "Config":
        """Returns a copy with `shared_port` set, and with any other `changes` made."""
        like_the_hosts: dict[str, Any] = {"weight_bandwidth": None, "weight_latency": None}
        return dataclasses.replace(self, **like_the_hosts | changes | {"shared_port": 1})

    @property
    def core(self) -> dict[str, int]:
        """Returns the parameters that shape the RTL, by name."""
        return {name: getattr(self, name) for name in CORE_PARAMETERS}

    @property
    def array(self) -> str:
        """Returns the array's size as the command line spells it, such as `8x8`."""
        return f"{self.rows}x{self.cols}"

    @property
    def banks(self) -> int:
        """Returns W, the unified buffer's byte-wide banks: the bytes that one access can move."""
        widest = max(self.rows, self.cols) * (1 + (self.bf16 or self.vector))
        return 1 << (max(widest, 8) - 1).bit_length()

    @property
    def link_words(self) -> int:
        """Returns the words that a link moves in one access to the buffer."""
        return min(4 * self.banks // self.link_bytes, 16) if self.links else 0

    @property
    def buffer_width(self) -> int:
        """Returns the number of the buffer's banks that are built.

        A core with links gets more than `banks`, so that all its links can share one port.
        """
        return max(self.banks, self.link_words * self.link_bytes)

    @property
    def operand_bytes(self) -> int:
        """Returns the bytes in the widest number that the MXU multiplies."""
        return 1 + self.bf16

    @property
    def fifo_row_bytes(self) -> int:
        """Returns the bytes in a row of the weight FIFO, which PUSH_WEIGHTS reads for each row."""
        return self.cols * self.operand_bytes

    @property
    def formats(self) -> list[Format]:
        """Returns the number formats that the MXU multiplies."""
        return [Format.INT8, *[Format.BF16] * self.bf16, *[Format.E4M3, Format.E5M2] * self.fp8]

    @property
    def vector_lanes(self) -> int:
        """Returns the vector unit's lanes: one for each word that an access to the buffer moves."""
        return self.vector * self.banks // 4

    @functools.cached_property
    def far_row_bytes(self) -> int:
        """Returns how many bytes of each weight row have far addresses, or 0 if the core has none.

        A far address is one by which a DMA reaches weight memory.
        """
        size = min(1 << self.cols.bit_length() - 1, self.host_port_bytes)
        suits = self.sparse and self.offset_bits == 32 and self.host_port_bytes <= _MOST_ROWS * size
        return size * bool(suits)

    @property
    def has_spare_port(self) -> bool:
        """Returns whether the buffer has users beyond the five units of every core."""
        return bool(self.sparse or self.links)

    @property
    def chunk_rows(self) -> int:
        """Returns the number of rows in one accumulator bank."""
        return self.accumulator_rows // 2

    @property
    def taps(self) -> int:
        """Returns the number of depthwise taps that a column applies in one pass."""
        return min(self.rows, _MOST_TAPS, _MOST_SAMPLES // self.fifo_row_bytes) + self.has_ninth_row

    @property
    def has_ninth_row(self) -> bool:
        """Returns whether the array has a ninth row, for depthwise taps.

        Eight rows are one short of a 3×3 window, so a ninth joins them.
        """
        return self.rows == 8 and self.sum_latency == 1

    @property
    def lends_multipliers(self) -> bool:
        """Returns whether the ninth row borrows the other rows' multipliers, having none itself."""
        return self.has_ninth_row and not self.save_luts

    @property
    def shaping(self) -> tuple[str, ...]:
        """Returns the names of the parameters that a core of this `shape` must have as they are."""
        far = ("host_port_bytes", "offset_bits") * self.sparse
        extras = (name for name in _EXTRAS if getattr(self, name))
        return (*_SIZES, *OPTIONS, *["sum_latency"] * self.has_ninth_row, *far, *extras)

    @property
    def shape(self) -> tuple[int, ...]:
        """Returns the numbers that a core must share with this one to run its programs.

        A program runs on just those cores that have the shape it was compiled for.
        """
        more = [self.far_row_bytes] * self.sparse + [n for e in _EXTRAS if (n := getattr(self, e))]
        return (*(getattr(self, name) for name in (*_SIZES, *OPTIONS)), self.taps, *more)

    @property
    def weight_pitch(self) -> int:
        """Returns the bytes from one row of weights to the next, on a bus."""
        return max(row_pitch(self.cols), 8)

    @functools.cached_property
    def weight_pace(self) -> Fraction:
        """Returns the cycles that weight memory needs for each row.

        A bus moves a row with its padding.
        """
        is_on_bus = self.shared_port or self.bus_bits
        return self._pace(self.weight_pitch if is_on_bus else self.cols, self.weight_bandwidth)

    @functools.cached_property
    def host_pace(self) -> Fraction:
        """Returns the cycles that the host needs for each beat."""
        return self._pace(self.host_port_bytes, self.host_bandwidth)

    @property
    def ticks(self) -> int:
        """Returns the number of ticks in a cycle.

        It is chosen so that `host_pace` and `weight_pace` are both whole numbers of ticks.
        """
        return math.lcm(self.host_pace.denominator, self.weight_pace.denominator)

    @property
    def peak_tops(self) -> float:
        """Returns the array's peak rate, in 10¹² operations a second. A MAC is two operations."""
        return 2 * self.rows * self.cols * self.clock_mhz / 1e6

    @property
    def ridge(self) -> float:
        """Returns the MACs per weight byte below which weight memory cannot keep the array busy."""
        return float(self.rows * self.weight_pace)

    def _pace(self, beat_bytes: int, bandwidth: int) -> Fraction:
        width = self.bus_bits // 8 or (self.host_port_bytes if self.shared_port else beat_bytes)
        port = min(width, beat_bytes) * self.clock_mhz
        return Fraction(beat_bytes * self.clock_mhz, min(bandwidth or port, port))

    def __str__(self) -> str:
        named = (*OPTIONS, *_EXTRAS)
        options = "".join(f", {name}={n}" for name in named if (n := getattr(self, name)))
        if self.sparse and (self.host_port_bytes, self.offset_bits) != (8, 32):
            options += f", host_port_bytes={self.host_port_bytes}, offset_bits={self.offset_bits}"
        if self.rows == 8 and not (self.bf16 or self.has_ninth_row):
            options += f", sum_latency={self.sum_latency}"
        return (
            f"{self.array} (buffer_bytes={self.buffer_bytes}, "
            f"accumulator_rows={self.accumulator_rows}{options})"
        )


_SIZES = ("rows", "cols", "buffer_bytes", "accumulator_rows")
OPTIONS = ("bf16", "fp8", "vector", "sparse", "links")
_EXTRAS = ("cmem_bytes", "int4")  # options that are part of a shape only where they are on
OBJECTIVES = ("cycles", "energy")  # by `save_energy`
PARAMETERS = tuple(field.name for field in dataclasses.fields(Config))
CORE_PARAMETERS = tuple(f.name for f in dataclasses.fields(Config) if "setting" not in f.metadata)


def optimized(config: Config, objective: str | None) -> Config:
    """Returns `config` with the compiler set to choose by `objective`, if one is given."""
    if objective is None:
        return config
    if objective not in OBJECTIVES:
        raise unknown_name("objective", objective, OBJECTIVES)
    return dataclasses.replace(config, save_energy=OBJECTIVES.index(objective))


def require_match(program: Config, device: Config) -> None:
    """Raises `InputError` unless the parameters that shape a program agree with the device's.

    The other parameters only change the program's speed.
    """
    if device.shape != program.shape:
        raise InputError(
            f"the program was compiled for {program}, and the device is {device}; "
            "compile it again for this device"
        )


def from_settings(settings: Mapping[str, Any]) -> Config:
    """Builds a configuration from parameters by name, over an optional `preset`."""
    check_names(settings)
    values = dict(settings)
    return Config(**(PRESETS[values.pop("preset", "default")] | values))


def check_names(settings: Mapping[str, Any]) -> None:
    preset = settings.get("preset", "default")
    if not isinstance(preset, str) or preset not in PRESETS:
        raise unknown_name("preset", str(preset), PRESETS)
    for key in settings:
        if key not in ("preset", *PARAMETERS):
            raise unknown_name("parameter", key, PARAMETERS)


def array_size(text: str) -> dict[str, int]:
    size = re.fullmatch(r"(\d{1,12})[xX×](\d{1,12})", text.strip())
    if not size:
        raise InputError(f"an array is its rows and columns, such as 8x8, not {text!r}")
    return {"rows": int(size[1]), "cols": int(size[2])}


def read_settings(path: PathLike) -> dict[str, Any]:
    content = read_bytes(path)
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8; save it as that") from None
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))  # it has no attribute before Python 3.14
        raise InputError(
            f"{path} is not TOML, at {f'line {line[1]}' if line else 'its end'}; give each key "
            'once, on a line such as rows = 8 or preset = "small"'
        ) from None


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    close = difflib.get_close_matches(name.lower(), known, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return InputError(f"unknown {kind} {name!r}{hint}; the {kind}s are {', '.join(known)}")
