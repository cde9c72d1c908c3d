"""Gives the SparseCore's sizes, and says how a table lies in weight memory."""

import enum

from tpugen.spec.config import Config

INDICES = 64  # of one instruction, among which it finds the duplicates
MAX_ENTRIES = 1 << 24  # of a table
MAX_PITCH = 1 << 18
ROW_WORDS = 128  # that one instruction moves for each index, at most
RING_WORDS = 512  # of fetched rows, in flight or in use
SUM_WORDS = 512
RESULTS = 32  # covers the datapath's latency
SUM_CYCLES = 8  # from adding to a sum until it can be read again


class Outside(enum.IntEnum):
    """Says what becomes of an index that is not in the table."""

    FAULT = 0
    CLIP = 1  # it takes the nearest entry
    SKIP = 2  # GATHER gives `fill`, and SCATTER drops the row


def word_bytes(config: Config) -> int:
    """Returns the bytes in a word, which the SparseCore moves in a cycle.

    A word is as many fp32 values as a weight row holds, and at least one.
    """
    return 4 * max(config.cols // 4, 1)


def word_rows(config: Config) -> int:
    """Returns the number of weight rows that a word takes. Each word starts a row."""
    return -(-word_bytes(config) // config.cols)


def pitch(entry_bytes: int, config: Config) -> int:
    """Returns the weight rows from one entry of a table to the next, without gaps."""
    return -(-entry_bytes // word_bytes(config)) * word_rows(config)
