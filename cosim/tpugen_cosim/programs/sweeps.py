"""Writes programs that take the optional units through what random programs seldom reach."""

import dataclasses
import random
from collections.abc import Iterator

import numpy as np

from tpugen.compiler.emit.steps import Region, Step
from tpugen.compiler.emit.tokens import place_tokens
from tpugen.compiler.emit.transfers import transfer
from tpugen.compiler.image.binary import Binary
from tpugen.spec import cmem, isa, sparse, vector
from tpugen.spec.config import Config
from tpugen.spec.encoding import encode
from tpugen.spec.formats import Format
from tpugen.spec.vector import Access, Logic, Special
from tpugen_cosim.programs.assembly import binary_of
from tpugen_cosim.programs.float_cases import awkward_pairs, awkward_words, hard_quotients

_TABLE_BYTES = 1 << 25  # enough for keys of every bit on a small core
_SLOTS = ("logic", "add", "multiply", "special")


class _Rounds:
    """Collects rounds that each load some bytes, work on them, and store the bytes that follow."""

    def __init__(self, config: Config) -> None:
        self._config, self._data, self._steps = config, bytearray(), list[Step]()

    def add(self, given: bytes, work: list[isa.Queued], result_bytes: int) -> None:
        source, target = Region(False, 0, len(given)), Region(False, len(given), result_bytes)
        start = len(self._data)
        self._data += given + bytes(result_bytes)
        self._steps += transfer(isa.ReadHost, Region(True, start, len(given)), 0)
        self._steps += (Step(op, (source,), (target,)) for op in work)
        host = Region(True, start + len(given), result_bytes)
        self._steps += transfer(isa.WriteHost, host, target.start)

    def binary(self, weights: bytes = b"") -> Binary:
        program = [*place_tokens(self._steps, self._config.buffer_bytes), isa.Halt()]
        return binary_of(program, self._config, bytes(self._data), weights)


def vector_sweep(config: Config, seed: int) -> Binary:
    """Returns a program in which each slot reads and writes every register, and stores it all."""
    dice, rounds, slots = (
        np.random.default_rng(seed),
        _Rounds(config),
        _SLOTS[: 1 + 3 * config.bf16],
    )
    lanes, registers = config.vector_lanes, range(1, vector.REGISTERS)
    rows = min(config.buffer_bytes // (7 * 4 * lanes), 2 * vector.MAX_COUNT // lanes) or 1
    size, logics = 4 * rows * lanes, [each for each in Logic if each != Logic.LOOK_UP]
    for number in range(len(registers) * len(Special)):
        a, b = (own.view(np.int32) for own in awkward_pairs(dice, rows * lanes))
        plain = dice.integers(0x3000_0000, 0x5000_0000, (2, a.size), np.int32)
        kinds = np.array([[a, b], [awkward_words(dice, a.size) for _ in "ab"], plain, plain])
        x, y = np.choose(dice.integers(0, len(kinds), a.size), kinds)
        z, quarter = dice.permutation(y), a.size // 4
        x[:quarter], z[:quarter] = (own.view(np.int32) for own in hard_quotients(dice, quarter))
        first, second, third = np.roll(registers, number)[:3].tolist()
        results = np.roll(registers, number // 2)[: len(slots)].tolist()
        work = {"logic_a": first, "logic_b": second, "logic_c": third}
        work |= {"logic": logics[number % len(logics)], "special": number // len(registers)}
        work |= {f"{slot}_to": result for slot, result in zip(slots, results, strict=True)}
        work |= dict.fromkeys(("add_a", "multiply_a", "special_a"), first)
        work |= dict.fromkeys(("add_b", "multiply_b"), second) | {"subtract": number % 2}
        loads, stores = (first, second, third), enumerate(results, 3)
        bundles: list[dict[str, int]] = [
            *({"access": Access.LOAD, "stream": n, "data": to} for n, to in enumerate(loads)),
            *({}, work, {}),
            *({"access": Access.STORE, "stream": n, "data": own} for n, own in stores),
        ]
        streams = (
            isa.SetStream(index=n, format=Format.WORD, address=n * size, row_stride=4 * lanes)
            for n in range(3 + len(slots))
        )
        program = [*streams, *(isa.SetBundle(index=n, **own) for n, own in enumerate(bundles))]
        run = isa.Vector(rows=rows, width=lanes, last=len(bundles) - 1)
        given = np.array([x, y, z], "<i4").tobytes()
        rounds.add(given, [*program, run], len(slots) * size)
    return rounds.binary()


def sparse_sweep(config: Config, seed: int) -> Binary:
    """Returns gathers from a huge table: with duplicates at every distance, and with quotients."""
    pick, dice, rounds = random.Random(seed), np.random.default_rng(seed), _Rounds(config)
    word, pitch = sparse.word_bytes(config), sparse.word_rows(config)
    reach = min(_TABLE_BYTES // config.cols, 1 << config.offset_bits - 1)
    bits = min(reach // pitch, sparse.MAX_ENTRIES).bit_length() - 1
    count = min(sparse.INDICES, config.buffer_bytes // (4 + word))
    words = min(sparse.SUM_WORDS // count, (config.buffer_bytes // count - 4) // word)
    table = dice.integers(0, 256, (1 << bits, pitch * config.cols), np.uint8)

    def gather(keys: list[int], words: int = 1, *before: isa.Queued, **fields: int) -> None:
        shape = {"entries": 1 << bits, "pitch": pitch, "words": words, "last_bytes": word}
        place = {"count": len(keys), "address": 4 * len(keys), "stride": words * word}
        op = isa.Gather(**shape | place | fields)
        rounds.add(np.array(keys, "<i4").tobytes(), [*before, op], op.results * words * word)

    for distance in [*range(1, count), *range(count // 2, count), *range(3 * count // 4, count)]:
        keys = [pick.getrandbits(bits) for _ in range(distance)]
        while len(keys) < count:  # equal, or all but
            keys.append(keys[-distance] ^ pick.getrandbits(1) << pick.randrange(bits))
        gather(keys)
    for first in range(0, 12 * count, count):
        dividends, divisor = hard_quotients(dice, count * word // 4)
        table[first : first + count, :word] = dividends.view(np.uint8).reshape(count, word)
        gather([*range(first, first + count)], bag=1, divisor=int(divisor.view(np.uint32)))
        keys = [pick.getrandbits(bits - 1) for _ in range(count)]
        gather(keys, words, bag=1, divisor=pick.randrange(0x3F00_0000, 0x4100_0000))
    # Each entry is used so often that the fetching runs ahead, and fills the ring.
    widest = min(sparse.ROW_WORDS, config.buffer_bytes // word - count)
    gather([n % 16 * widest for n in range(count)], widest, bag=count, divisor=0x3F80_0000)
    for end in _cmem_ends(config, pitch):
        gather([0], 1, isa.FillCmem(rows=pitch, target=end - pitch), first=cmem.CMEM + end - pitch)
    return rounds.binary(table.tobytes())


def _cmem_ends(config: Config, least: int) -> Iterator[int]:
    """Yields the counts of CMEM's rows from which taking one borrows the furthest."""
    rows = config.cmem_bytes // cmem.pitch(config)
    return (1 << bit for bit in range(rows.bit_length()) if 1 << bit >= least)


def far_jumps(config: Config, seed: int) -> tuple[Binary, int]:
    """Returns a huge program that hops between words of every magnitude, and its last hop's index.

    It ends at an illegal instruction. Any word that it should not reach is a HALT.
    """
    pick, size = random.Random(seed), isa.WORD_BYTES
    top = min(isa.INDEX_BITS, config.offset_bits - size.bit_length()) - 1
    places = [pick.randrange(1 << bit, (2 << bit) - 2) for bit in range(2, top)] + [1 << top]
    pick.shuffle(places)
    code = bytearray(encode(isa.Halt(), config) * ((1 << top) + 2))
    for here, there in zip([0, *places], places, strict=False):
        hop = encode(isa.Nop(), config) + encode(isa.Branch(words=there - here - 1), config)
        code[here * size : here * size + len(hop)] = hop
    code[places[-1] * size : (places[-1] + 1) * size] = b"\xff" * size
    return dataclasses.replace(binary_of([], config), code=bytes(code)), 2 * len(places)
