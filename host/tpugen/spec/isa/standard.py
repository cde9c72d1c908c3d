"""Defines the instructions of the units in every core: the DMAs, MXU and activation unit."""

import enum
import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from tpugen.spec import windows
from tpugen.spec.config import Config
from tpugen.spec.formats import Format
from tpugen.spec.isa import fields
from tpugen.spec.isa.base import Queued, Rule, Unit
from tpugen.spec.isa.control import SCALARS

MAX_TRANSFER_COUNT = 1 << 16
MAX_GROUPS = 4096
MAX_LINES = 256
MAX_PASSES = 4096
MAX_IMAGES = 64
TABLE_ENTRIES = 256
TABLE_ENTRY_BYTES = 4
RESIDUAL_SHIFT = 19

# One channel's parameters. C of them travel in the weight stream, one byte of each to a row.
CHANNEL_PARAMETERS = np.dtype([("bias", "<i4"), ("multiplier", "<u4"), ("shift", "u1")])
PARAMETER_ROWS = CHANNEL_PARAMETERS.itemsize
BIAS_ROWS = CHANNEL_PARAMETERS["bias"].itemsize
MULTIPLIER_BITS = 31
SHIFT_BITS = 5
SHIFT_LEFT = 1 << SHIFT_BITS  # in `shift`: left before the multiply, not right after it


class Mode(enum.IntEnum):
    """Says what ACTIVATE makes of each sum; q is the sum requantised to int8, r the residual."""

    REQUANTIZE = 0  # q
    RAW = 1  # sum + bias, as int32
    LOOKUP = 2  # the low byte of table[q]
    ADD = 3  # table[q] + (r << RESIDUAL_SHIFT), requantised
    ADD_SWAPPED = 4  # table[r] + (q << RESIDUAL_SHIFT), requantised


def _operand_format(doc: str) -> Any:
    return fields.choice(Format, doc, lambda c: range(len(c.formats)))


def _tallest(config: Config) -> int:
    return max(config.rows, config.taps)


def _most_lines(config: Config) -> int:
    return windows.segments(config.taps)


class Transfer(Queued):
    """A copy between strided rows in host memory and consecutive bytes in the buffer."""

    host: int = fields.unsigned(32, "First host byte, from the start of the DMA window")
    address: int = fields.address("First buffer byte")
    length: int = fields.count(lambda c: c.buffer_bytes, "Bytes in a row")
    rows: int = fields.count(MAX_TRANSFER_COUNT, "Rows in a plane")
    row_stride: int = fields.unsigned(32, "Host bytes from row to row")
    planes: int = fields.count(MAX_TRANSFER_COUNT, "Planes")
    plane_stride: int = fields.unsigned(32, "Host bytes from plane to plane")
    offset: int = fields.of(
        lambda c: range(SCALARS if c.vector else 1), "A scalar to add to `host`", 0
    )


class ReadHost(Transfer):
    """Gather rows of host memory into consecutive bytes of the unified buffer."""

    opcode, mnemonic, unit = 8, "READ_HOST", Unit.LOAD


class WriteHost(Transfer):
    """Scatter consecutive bytes of the unified buffer into rows of host memory."""

    opcode, mnemonic, unit = 9, "WRITE_HOST", Unit.STORE


class ReadWeights(Queued):
    """Append rows of C bytes from weight memory to the weight FIFO."""

    opcode, mnemonic, unit = 10, "READ_WEIGHTS", Unit.WEIGHTS
    first: int = fields.unsigned(32, "First row")
    rows: int = fields.count(1 << 32, "Rows")
    wide: int = fields.of(
        lambda c: range(1 + c.bf16), "Join them in pairs, as bf16 weights need", 0
    )

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        yield (self.wide == 0) | (self.rows & 1 == 0)


class PushWeights(Queued):
    """Append rows from the unified buffer to the weight FIFO."""

    opcode, mnemonic, unit = 14, "PUSH_WEIGHTS", Unit.WEIGHTS
    address: int = fields.address("First byte")
    groups: int = fields.count(MAX_GROUPS, "Groups of rows")
    group_stride: int = fields.address("Bytes from group to group")
    rows: int = fields.count(MAX_TRANSFER_COUNT, "Rows in a group")
    row_stride: int = fields.address("Bytes from row to row")


class Matmul(Queued):
    """Slide windows over an image in the buffer, through weight tiles, into the accumulators."""

    opcode, mnemonic, unit = 11, "MATMUL", Unit.MATRIX
    address: int = fields.address("First byte of the image")
    row_bytes: int = fields.of(lambda c: range(c.buffer_bytes + 1), "Bytes in an image row", 0)
    last_row: int = fields.address("Bytes from the image's first row to its last")
    x: int = fields.coordinate("First window's byte within a row; negative in the padding")
    y: int = fields.coordinate("First window's row, in bytes from the first row")
    pad: int = fields.int8("What bytes outside the image read as")
    groups: int = fields.count(MAX_GROUPS, "Groups of C output channels; each fills one chunk")
    last_cols: int = fields.count(lambda c: c.cols, "Channels in the last group")
    lines: int = fields.count(MAX_LINES, "Lines of the kernel")
    line_stride: int = fields.stride("Step in y from line to line")
    passes: int = fields.count(MAX_PASSES, "Weight tiles in a line")
    pass_stride: int = fields.stride("Step in x from pass to pass")
    tile_rows: int = fields.count(_tallest, "Rows in a weight tile, or taps in a line of one")
    last_rows: int = fields.count(_tallest, "The same, in the last pass of a line")
    tile_lines: int = fields.count(_most_lines, "Lines of taps in a depthwise tile")
    last_lines: int = fields.count(_most_lines, "The same, in the last of `lines`")
    images: int = fields.count(MAX_IMAGES, "Images that each tile slides over")
    image_stride: int = fields.address("Bytes from image to image")
    outer: int = fields.count(lambda c: c.chunk_rows, "Rows of outputs")
    outer_stride: int = fields.stride("Step in y from row to row of outputs")
    inner: int = fields.count(lambda c: c.chunk_rows, "Outputs in a row")
    inner_stride: int = fields.stride("Step in x from output to output")
    depthwise: int = fields.unsigned(
        1, "Each column filters its own channel; a tile's rows are taps"
    )
    vertical: int = fields.unsigned(1, "Exchange x and y in the four strides")
    pads_above: int = fields.unsigned(1, "The first line of inputs is padding, and takes no reads")
    pads_after: int = fields.unsigned(1, "Nor does the last input of each line")
    fold: int = fields.of(
        lambda c: range(windows.most_folds(c) + 1), "A tile's lines are C / 2^fold bytes apart", 0
    )
    same_scale: int = fields.unsigned(1, "Groups after the first bring only their biases")
    maximum: int = fields.unsigned(1, "Keep the largest of the passes, not their sum")
    accumulate: int = fields.unsigned(1, "Start from what the bank holds")
    keep: int = fields.unsigned(1, "Leave the chunk open for another MATMUL")
    format: int = _operand_format("Of the image")
    weight_format: int = _operand_format("Of the weights")
    packed: int = fields.of(
        lambda c: range(1 + c.int4), "Each FIFO row has two of a tile's, the first in bits 0-3", 0
    )

    @property
    def is_float(self) -> bool:
        """Returns whether either operand is a float.

        If so, the sums are fp32, and the chunks have zeros for parameters, which come from no FIFO.
        """
        return (self.format != Format.INT8) | (self.weight_format != Format.INT8)

    @property
    def image_end(self) -> int:
        """Returns the address after the last image. Past the buffer, it is a BUFFER_RANGE fault."""
        last_image = self.address + (self.images - 1) * self.image_stride
        return last_image + self.last_row + self.row_bytes

    @property
    def tiles(self) -> list[windows.Tile]:
        """Returns the weight tiles of one group, in the order that they are used."""
        heights = windows.sides(self.lines, self.tile_lines, self.last_lines, self.pads_above)
        widths = windows.sides(self.passes, self.tile_rows, self.last_rows, self.pads_after)
        return [
            windows.Tile(lines, width, above, after, self.fold)
            for lines, above in heights
            for width, after in widths
        ]

    def fifo_rows(self, tile: windows.Tile) -> int:
        return tile.rows + self.packed >> self.packed

    def parameter_rows(self, group: int) -> int:
        """Returns how many rows of parameters go to the activation unit before a group's tiles."""
        return 0 if self.keep else BIAS_ROWS if self.same_scale and group else PARAMETER_ROWS

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        yield (self.last_rows <= self.tile_rows) & (self.last_lines <= self.tile_lines)
        yield (self.fold == 0) | (self.pads_above == 0)
        for pads, count, size, last in (
            (self.pads_above, self.lines, self.tile_lines, self.last_lines),
            (self.pads_after, self.passes, self.tile_rows, self.last_rows),
        ):
            yield (pads == 0) | (last > 1) | (count > 1) & (size > 1)
        is_plain = (self.tile_lines == 1) & (self.pads_after == 0)
        yield (self.depthwise == 1) | (is_plain & (self.tile_rows <= config.rows))
        fits = (
            (self.tile_lines == lines) & (self.tile_rows <= width) & (self.inner <= outputs)
            for lines, width, outputs in windows.limits(config)
        )
        yield functools.reduce(operator.or_, fits, self.depthwise == 0)
        yield (self.is_float == 0) | (self.depthwise | self.maximum == 0)
        if config.int4:
            yield (self.packed == 0) | (self.weight_format == 0) & (self.depthwise == 0)


class Activate(Queued):
    """Drain accumulator chunks through the activation lanes into the unified buffer."""

    opcode, mnemonic, unit = 12, "ACTIVATE", Unit.ACTIVATE
    mode: int = fields.choice(Mode, "What to make of each sum")
    address: int = fields.address("First output byte")
    groups: int = fields.count(MAX_GROUPS, "Chunks, each of C channels, written side by side")
    last_cols: int = fields.count(lambda c: c.cols, "Channels in the last chunk")
    outer: int = fields.count(lambda c: c.chunk_rows, "Rows of outputs")
    outer_stride: int = fields.address("Bytes from row to row of outputs")
    inner: int = fields.count(lambda c: c.chunk_rows, "Outputs in a row")
    inner_stride: int = fields.address("Bytes from output to output")
    zero_point: int = fields.int8("Added after the rescale")
    low: int = fields.int8("Lower clamp", -128)
    high: int = fields.int8("Upper clamp", 127)
    residual: int = fields.address("First residual byte")
    residual_outer_stride: int = fields.address("As `outer_stride`, for the residual")
    residual_inner_stride: int = fields.address("As `inner_stride`, for the residual")
    add_multiplier: int = fields.unsigned(
        MULTIPLIER_BITS, "Multiplier of the rescale after the add"
    )
    add_shift: int = fields.unsigned(SHIFT_BITS, "Its right shift")
    add_zero_point: int = fields.int8("Its zero point")
    add_low: int = fields.int8("Its lower clamp", -128)
    add_high: int = fields.int8("Its upper clamp", 127)


class LoadTable(Queued):
    """Copy int32 entries from the unified buffer into the activation table."""

    opcode, mnemonic, unit = 13, "LOAD_TABLE", Unit.ACTIVATE
    address: int = fields.address("First byte")
    first: int = fields.of(range(TABLE_ENTRIES), "First entry; the index wraps", 0)
    entries: int = fields.count(TABLE_ENTRIES, "Entries")
