"""Estimates a core's area with a model fitted to Yosys's results. `make area` fits it again."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path

from tpugen.physical.memories import Memory, memories
from tpugen.spec import cmem, depths, isa, sparse, windows
from tpugen.spec.config import Config, read_settings

FITTED = Path(__file__).with_name("area.toml")
CELLS = ("luts", "ffs", "dsps")  # that are fitted
# CACTI's 16,406 µm² for 1024 × 32 bits at 45 nm, as OpenROAD's nangate45 platform gives it.
SRAM_BIT_UM2 = 0.5
_LUTS_A_RAM = 6
_TABLE_BLOCKS = 2  # of a vector lane's special functions

Terms = dict[str, float]


@dataclass(frozen=True)
class Area:
    """Holds a core's size, in the cells of an ECP5 and as silicon.

    The silicon is standard cells and macros at 45 nm, with no room between them.
    """

    luts: int
    ffs: int
    dsps: int
    brams: int
    logic_mm2: float
    memory_bits: int

    @property
    def mm2(self) -> float:
        return self.logic_mm2 + self.memory_bits * SRAM_BIT_UM2 / 1e6


@functools.lru_cache(maxsize=1024)
def area_of(config: Config) -> Area:
    fitted, own, blocks = _fitted(), memories(config), terms(config)
    cells = {
        cell: sum(
            amount * fitted[block][name][cell]
            for block, amounts in blocks.items()
            for name, amount in amounts.items()
        )
        for cell in CELLS
    }
    return Area(
        **{cell: round(cells.get(cell, 0)) + count for cell, count in counted(config).items()},
        logic_mm2=logic_mm2(silicon_terms(config, cells)),
        memory_bits=sum(memory.words * memory.bits * memory.count for memory in own),
    )


def logic_mm2(gates: Terms) -> float:
    """Returns the area, in mm², of the amounts of logic that `silicon_terms` gives."""
    return sum(n * _fitted()["silicon"][name]["um2"] for name, n in gates.items()) / 1e6


@functools.cache
def _fitted() -> dict[str, dict[str, dict[str, float]]]:
    return read_settings(FITTED)


def counted(config: Config) -> dict[str, int]:
    """Returns the cells of the core's memories, which are counted and need no fit.

    A LUT RAM is read into flip-flops.
    """
    own = memories(config)
    return {
        "luts": _LUTS_A_RAM * sum(memory.lut_rams for memory in own),
        "ffs": sum(memory.count * memory.bits for memory in own if memory.lut_rams),
        "dsps": 0,
        "brams": sum(memory.blocks for memory in own)
        + _TABLE_BLOCKS * config.vector_lanes * config.bf16,
    }


def silicon_terms(config: Config, cells: Terms) -> Terms:
    """Returns the amounts to which the logic's area in silicon is proportional.

    They come from the ECP5's `cells`, which leave out the memories. A PE's product is the
    narrowest, so it is counted apart from the others.
    """
    products = config.cols * (config.rows + (config.has_ninth_row and config.save_luts))
    return {
        "lut": cells["luts"],
        "flip_flop": cells["ffs"],
        "narrow_product": products,
        "wide_product": max(cells["dsps"] - products, 0),
    }


def terms(config: Config) -> dict[str, Terms]:
    """Returns, for each block, the amounts to which its cells are proportional."""
    return {
        "array": _array(config),
        "columns": _columns(config),
        "lanes": _lanes(config),
        "floats": _floats(config),
        "rest": _memory_logic(memories(config)) | _control(config) | _options(config),
        "extras": _extras(config),
    }


def _array(config: Config) -> Terms:
    rows, cols, latency, floats = config.rows, config.cols, config.sum_latency, config.bf16
    operand, total = (17, 32) if floats else (8, 15 + rows.bit_length())
    pes, integers = (rows + config.has_ninth_row) * cols, 1 - floats
    skew = math.comb(rows + config.has_ninth_row, 2) * latency * (operand + 1)
    skew += math.comb(cols, 2) * (operand * (1 + windows.segments(config.taps)) + total)
    return {
        "integer_pe": (pes - cols * config.lends_multipliers) * integers,
        "float_pe": pes * floats,
        "lending_pe": pes * config.lends_multipliers,
        "sum_bit": pes * total * integers,
        "delay_bit": pes * (operand + total) * (latency - (4 if floats else 1)),
        "sample_bit": config.taps * cols * operand,
        "skew_bit": skew,
    }


def _columns(config: Config) -> Terms:
    return {
        "integer_column": config.cols * (1 - config.bf16),
        "float_column": config.cols * config.bf16,
    }


def _lanes(config: Config) -> Terms:
    return {
        "lane": config.lanes * (1 - config.serial_rescale),
        "serial_lane": config.lanes * config.serial_rescale,
        "vector_lane": config.vector_lanes * config.bf16,
    }


def _memory_logic(own: list[Memory]) -> Terms:
    in_luts = [(memory.count * memory.bits, memory.pages) for memory in own if memory.lut_rams]
    return {
        "lut_ram_choice": sum(bits * (pages - 1) for bits, pages in in_luts),
        "block_choice": sum(memory.count * memory.bits * memory.deep_choices for memory in own),
    }


def _control(config: Config) -> Terms:
    banks, segments = config.buffer_width, windows.segments(config.taps)
    beats = -(-config.cols // depths.beat_sums(config, isa.Mode.LOOKUP))
    delayed_samples = math.comb(config.taps, 2) * (config.sum_latency - 1) * config.cols
    return {
        "core": 1,
        "address_bit": (config.buffer_bytes - 1).bit_length(),
        "offset_bit": config.offset_bits,
        "bank": banks,
        "rotator": banks * (banks.bit_length() - 1),
        "buffer_stage": (banks + config.rows) * (config.buffer_latency - 3),
        "port_byte": config.host_port_bytes,
        "column": config.cols,
        "dealt_column": config.cols * (beats > 1),
        "line_byte": config.cols * (segments - 1),
        "folded_byte": config.cols * (segments - 1) * windows.most_folds(config),
        "delayed_sample": delayed_samples * config.operand_bytes,
    }


def _floats(config: Config) -> Terms:
    """Returns the terms for the float adders, converters and the like, wherever they are used."""
    edges = config.rows + config.cols
    return {
        "adder": config.bf16 * (config.rows + 1) * config.cols,
        "float_edge": config.bf16 * edges,
        "fp8_edge": config.fp8 * edges,
        "vector_lane": config.vector_lanes * config.bf16,
        "sparse_word": config.sparse * sparse.word_bytes(config) / 4,
    }


def _options(config: Config) -> Terms:
    return {
        "float_edge": config.bf16 * (config.rows + config.cols),
        "vector_unit": config.vector,
        "sparse_core": config.sparse,
    }


def _extras(config: Config) -> Terms:
    """Returns the terms for the links, CMEM, int4, and vector lanes that have no floats."""
    link_bytes, has_cmem = config.links * config.link_bytes, bool(config.cmem_bytes)
    return {
        "link_byte": link_bytes,
        "access_byte": link_bytes * config.link_words,
        "link_adder": link_bytes / 4 * config.bf16,
        "cmem": has_cmem,
        "cmem_byte": has_cmem * cmem.word_bytes(config) * (2 + config.sparse),
        "integer_lane": config.vector_lanes * (1 - config.bf16),
        "int4_column": config.int4 * config.cols,
    }
