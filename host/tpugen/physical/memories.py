"""Lists the core's memories, and models what Yosys makes of each on an ECP5."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tpugen.spec import cmem, depths, isa, packets, sparse, vector, windows
from tpugen.spec.config import Config
from tpugen.spec.encoding import format_of

_BLOCK_WORDS = {1: 16384, 2: 8192, 4: 4096, 9: 2048, 18: 1024, 36: 512}  # by width
_LUT_RAM_WORDS, _LUT_RAM_BITS = 16, 4
_BLOCK_COST = 32  # in Yosys's choice, as so many LUT RAMs
_FIFO_SLICE_BITS = 288
_QUICK_BITS = 16  # of an instruction, which stay in LUTs when the rest is in a block


@dataclass(frozen=True)
class Memory:
    words: int
    bits: int
    count: int = 1
    style: Literal["either", "block", "luts", "two ports"] = "either"

    @property
    def blocks(self) -> int:
        """Returns the number of block RAMs that the memory takes, or 0 if it is made of LUTs."""
        widths = list(_BLOCK_WORDS)[: -1 if self.style == "two ports" else None]
        blocks = min(
            math.ceil(self.bits / width) * math.ceil(self.words / _BLOCK_WORDS[width])
            for width in widths
        )
        copies = 2 if self.style == "two ports" else 1
        in_luts = copies * (self._cells + self.bits * (self.pages - 1) / 8)
        is_block = self.style == "block" or (
            self.style != "luts" and _BLOCK_COST * blocks < in_luts
        )
        return self.count * blocks * is_block

    @property
    def lut_rams(self) -> int:
        return 0 if self.blocks else self.count * self._cells * (1 + (self.style == "two ports"))

    @property
    def pages(self) -> int:
        """Returns the number of pages of LUT RAM between which a read must choose."""
        return math.ceil(self.words / _LUT_RAM_WORDS)

    @property
    def deep_choices(self) -> int:
        """Returns the number of choices between block RAMs, for each bit that is read."""
        return (self.words - 1) // _BLOCK_WORDS[1] * (1 + (self.style == "two ports"))

    @property
    def _cells(self) -> int:
        return math.ceil(self.bits / _LUT_RAM_BITS) * self.pages


def memories(config: Config) -> list[Memory]:
    """Returns all the memories of a core. The widths of the smallest queues are rounded."""
    fifo_bits, port_bits = 8 * config.fifo_row_bytes, 8 * config.host_port_bytes
    slices, rest = divmod(fifo_bits, _FIFO_SLICE_BITS)
    wide: Literal["block", "either"] = "block" if config.save_luts else "either"
    return [
        Memory(-(-config.buffer_bytes // config.buffer_width), 8, config.buffer_width, "two ports"),
        Memory(config.chunk_rows, 32, 2 * config.cols),
        Memory(isa.TABLE_ENTRIES, 32, config.lanes),
        Memory(config.weight_fifo_rows, _FIFO_SLICE_BITS, slices),
        Memory(config.weight_fifo_rows, rest),
        Memory(config.dma_fifo_words, port_bits + 2),
        Memory(depths.FETCH_WORDS * isa.WORD_BYTES // config.host_port_bytes, port_bits, 1, wide),
        Memory(depths.STORE_BEATS, port_bits, 1, wide),
        Memory(depths.PARAMETER_ROWS, 8 * config.cols, 1, wide),
        Memory(depths.RESULTS, 8 * config.banks, 1, wide),
        Memory(depths.RESULTS, 20),
        Memory(depths.PASSES, 200),
        Memory(depths.HOST_READS, 120),
        *_instruction_queues(config),
        *_line_buffer(config),
        *(_vector_unit(config) if config.vector else ()),
        *(_sparse_core(config) if config.sparse else ()),
        *(_links(config) if config.links else ()),
        *(_cmem(config) if config.cmem_bytes else ()),
    ]


def _instruction_queues(config: Config) -> Iterator[Memory]:
    kinds = [kind for kind in isa.instructions(config) if issubclass(kind, isa.Queued)]
    for unit in isa.units(config):
        bits = max(format_of(kind, config).bits for kind in kinds if kind.unit == unit)
        quick = _QUICK_BITS if config.save_luts else bits + isa.INDEX_BITS
        yield Memory(depths.WAITING_INSTRUCTIONS, quick)
        yield Memory(depths.WAITING_INSTRUCTIONS, bits + isa.INDEX_BITS - quick, 1, "block")
        started = isa.INDEX_BITS + isa.token_bits(config)
        yield Memory(
            depths.started_instructions(unit), started, 1, "block" if config.save_luts else "luts"
        )


def _line_buffer(config: Config) -> Iterator[Memory]:
    parts = 1 << windows.most_folds(config)
    for segment in range(1, windows.segments(config.taps)):
        words = 1 << windows.ring_bits(segment, config.taps)
        is_block = config.save_luts or words > windows.LUT_RING_WORDS
        yield Memory(words, 8 * config.cols // parts, parts, "block" if is_block else "luts")


def _vector_unit(config: Config) -> Iterator[Memory]:
    yield Memory(vector.BUNDLES, 125)
    yield Memory(vector.STREAMS, 80)
    yield Memory(vector.SUBLANES, 32, (vector.REGISTERS - 1) * config.vector_lanes)
    yield Memory(isa.TABLE_ENTRIES, 32, config.vector_lanes)


def _sparse_core(config: Config) -> Iterator[Memory]:
    bits = 8 * sparse.word_bytes(config)
    yield Memory(sparse.INDICES, 46, 2, "luts")
    yield Memory(sparse.RESULTS, bits + 36)
    yield Memory(sparse.RING_WORDS, bits)
    yield Memory(sparse.SUM_WORDS, bits)


def _links(config: Config) -> Iterator[Memory]:
    bits, slots = 8 * config.link_bytes, packets.SLOTS * packets.SLOT_WORDS
    access, lanes, address = (
        bits * config.link_words,
        config.links,
        config.buffer_bytes.bit_length(),
    )
    yield Memory(slots, bits, lanes)
    yield Memory(packets.CHANNELS * slots, bits, 2 * lanes)
    yield Memory(packets.MAX_CHIPS, packets.PORT_BITS + 2, 2 * lanes)
    yield Memory(packets.CHANNELS * packets.SLOTS, 30, 2 * lanes)
    yield Memory(packets.PEERS, packets.CHIP_BITS)
    yield Memory(packets.ARRIVAL_WORDS, bits, lanes)
    yield Memory(packets.LANDING_WORDS, bits + config.link_bytes + address + 11, lanes)
    yield Memory(packets.LANE_SENDS, 20 + 3 * address, 2 * lanes)
    yield Memory(packets.SENDING_ACCESSES, access, lanes)
    yield Memory(packets.LANDING_WORDS // config.link_words, access, lanes * config.bf16)
    yield Memory(packets.LANDING_WORDS // config.link_words, access * 9 // 8 + address, lanes)


def _cmem(config: Config) -> Iterator[Memory]:
    banks = cmem.BANKS * cmem.word_bytes(config)
    yield Memory(config.cmem_bytes // banks, 8, banks)
    yield Memory(cmem.FILL_ROWS, 8 * config.cols)
