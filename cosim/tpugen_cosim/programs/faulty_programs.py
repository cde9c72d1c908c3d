"""Writes programs that must stop with a fault, each at the very edge of what is allowed."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tpugen.compiler.image.binary import Binary
from tpugen.spec import isa, sparse, windows
from tpugen.spec.cmem import CMEM, CMEM_BIT, SHARED, pitch, word_bytes
from tpugen.spec.config import Config
from tpugen.spec.encoding import format_of, words_of
from tpugen.spec.far import FAR, FAR_BIT, far_bytes
from tpugen.spec.faults import Cause
from tpugen.spec.formats import Addition, Format
from tpugen.spec.isa import WORD_BYTES, Mode, Unit
from tpugen.spec.sparse import Outside
from tpugen.spec.vector import Access
from tpugen_cosim.programs.assembly import binary_of

_DATA = bytes(range(256))
_WEIGHT_ROWS = isa.PARAMETER_ROWS + 1  # enough for the smallest MATMUL


@dataclass(frozen=True)
class Faulty:
    name: str
    binary: Binary
    cause: Cause
    index: int


def _ending_in(config: Config, *instructions: isa.Instruction) -> Binary:
    weights = bytes(_WEIGHT_ROWS * config.cols)
    return binary_of([isa.Nop(), *instructions, isa.Halt()], config, _DATA, weights)


def faulty_programs(config: Config) -> Iterator[Faulty]:
    """Yields programs that must fault. None of them changes its DMA window."""
    ending_in = functools.partial(_ending_in, config)
    for name, (cause, *instructions) in _last_instruction_faults(config).items():
        yield Faulty(name, ending_in(*instructions), cause, len(instructions))

    kinds = (isa.ReadHost, isa.WriteHost, isa.ReadWeights, isa.Matmul, isa.Activate)
    stuck = [kind(wait=1 << kind.unit) for kind in kinds]
    for first, op in enumerate(stuck):
        binary = ending_in(*stuck[first:], *stuck[:first])
        yield Faulty(f"every unit stuck, {op.unit.name} first", binary, Cause.DEADLOCK, 1)

    for kind in (isa.ReadHost, isa.WriteHost):
        end = ending_in(kind()).window_bytes
        binary = ending_in(kind(host=end - 1, length=2))
        yield Faulty(f"{kind.mnemonic} past the window", binary, Cause.WINDOW_RANGE, 1)

    for name, word in (("lowest", 1), ("highest", 1 << 31), ("every", (1 << 32) - 1)):
        binary = ending_in(isa.CheckConfig(word=isa.configuration_word(config) ^ word))
        yield Faulty(f"a word wrong in its {name} bit", binary, Cause.WRONG_CONFIGURATION, 1)

    good = ending_in()
    nop, halt = good.code[:WORD_BYTES], good.code[WORD_BYTES:]
    for name, code, cause in (
        ("blank memory", nop + bytes(WORD_BYTES) + halt, Cause.ILLEGAL_INSTRUCTION),
        ("a reserved bit", nop + nop[:-1] + b"\x80" + halt, Cause.ILLEGAL_INSTRUCTION),
        ("no HALT", nop, Cause.NO_HALT),
        ("half an instruction", ending_in(isa.Matmul()).code[: 2 * WORD_BYTES], Cause.NO_HALT),
    ):
        yield Faulty(name, dataclasses.replace(good, code=code), cause, 1)
    yield from _faults_after_jumps(config) if config.vector else ()


def _faults_after_jumps(config: Config) -> Iterator[Faulty]:
    """Yields programs that fault after a jump, whose index counts instructions as they ran."""
    read, back = isa.ReadHost(host=2, offset=1), isa.SetScalar(to=1, base=1, value=-1)
    walk = _ending_in(config, read, back, isa.Loop(words=-1 - words_of(read, config)))
    yield Faulty("a stride that leaves the window", walk, Cause.WINDOW_RANGE, 1 + 3 * 3)
    laps = [isa.Nop(), isa.SetScalar(to=1, value=3), isa.Loop(scalar=1)]
    yield Faulty("no HALT after a loop", binary_of(laps, config, _DATA), Cause.NO_HALT, 2 + 3)
    inside = _ending_in(config, isa.Branch(words=2), isa.ReadHost())
    yield Faulty("a jump into an instruction", inside, Cause.ILLEGAL_INSTRUCTION, 2)


def one_bit_faults(config: Config) -> Iterator[Faulty]:
    """Yields programs that would be right but for one bit of an address, a count or an encoding."""
    for bit in range(10, 32):  # the window is smaller than any of these
        far = (1 << bit) + far_bytes(_WEIGHT_ROWS, config) * (bit == FAR_BIT)
        # CMEM answers for its own addresses.
        is_cached = bool(config.cmem_bytes) and bit == CMEM_BIT
        far += config.cmem_bytes * is_cached
        causes = [Cause.BUS_ERROR] * 2 if is_cached else [Cause.WINDOW_RANGE, Cause.WEIGHT_RANGE]
        strides = ({"rows": 2, "row_stride": far}, {"planes": 2, "plane_stride": far})
        for fields in ({"host": far}, *strides):
            for copy in (isa.ReadHost(**fields), isa.WriteHost(**fields)):
                yield Faulty(str(copy), _ending_in(config, copy), causes[0], 1)
        for op in (isa.ReadWeights(first=far), isa.ReadWeights(rows=far + 1)):
            cause = causes[1] if op.first else Cause.WEIGHT_RANGE
            yield Faulty(str(op), _ending_in(config, op), cause, 1)

    for count, stride in (("rows", "row_stride"), ("planes", "plane_stride")):
        for bit in range((isa.MAX_TRANSFER_COUNT - 1).bit_length()):
            fields = {count: 1 + (1 << bit), stride: 1 << 12}  # the second lies past the window
            for copy in (isa.ReadHost(**fields), isa.WriteHost(**fields)):
                yield Faulty(str(copy), _ending_in(config, copy), Cause.WINDOW_RANGE, 1)

    if config.vector:
        for words in (-2, *(1 + (1 << bit) for bit in range(isa.INDEX_BITS))):
            jump = isa.Branch(words=words)
            yield Faulty(str(jump), _ending_in(config, jump), Cause.JUMP_RANGE, 1)

    opcodes = {kind.opcode for kind in isa.instructions(config)}
    for kind in isa.instructions(config):
        good, layout = _ending_in(config, kind()), format_of(kind, config)
        unknown = (n for n in range(isa.OPCODE_BITS) if kind.opcode ^ 1 << n not in opcodes)
        for bit in (*unknown, *range(layout.bits, 8 * WORD_BYTES * layout.words)):
            code = bytearray(good.code)
            code[WORD_BYTES + bit // 8] ^= 1 << bit % 8
            binary = dataclasses.replace(good, code=bytes(code))
            yield Faulty(f"bit {bit} of {kind.mnemonic}", binary, Cause.ILLEGAL_INSTRUCTION, 1)


def _last_instruction_faults(config: Config) -> dict[str, tuple]:
    """Returns named cases, each a cause and then instructions of which the last has that fault."""
    last = config.buffer_bytes - 1
    weights = isa.ReadWeights(rows=_WEIGHT_ROWS)
    chunk = (weights, isa.Matmul(inner=min(2, config.chunk_rows)))
    faults = {
        "READ_HOST past the buffer": (Cause.BUFFER_RANGE, isa.ReadHost(address=last, length=2)),
        "WRITE_HOST past the buffer": (Cause.BUFFER_RANGE, isa.WriteHost(address=last, length=2)),
        "a host address that wraps": (Cause.WINDOW_RANGE, isa.WriteHost(host=2**32 - 1, length=2)),
        "a row too many": (Cause.WEIGHT_RANGE, isa.ReadWeights(first=_WEIGHT_ROWS - 1, rows=2)),
        "an image past the buffer": (
            *(Cause.BUFFER_RANGE, weights),
            isa.Matmul(address=last, row_bytes=2),
        ),
        "a table past the buffer": (Cause.BUFFER_RANGE, isa.LoadTable(address=last - 2)),
        "a sum past the buffer": (
            *(Cause.BUFFER_RANGE, *chunk),
            isa.Activate(mode=Mode.RAW, address=last - 2),
        ),
        "weights past the buffer": (
            *(Cause.BUFFER_RANGE, isa.PushWeights(address=last)),
            isa.PushWeights(address=last, groups=2, group_stride=1),
        ),
        "a token that nobody gives": (Cause.DEADLOCK, isa.ReadHost(wait=1 << Unit.STORE)),
        "weights that nobody reads": (Cause.DEADLOCK, isa.Matmul()),
        "a chunk that nobody fills": (Cause.DEADLOCK, isa.Activate()),
    }
    if config.chunk_rows > 1:
        too_many = {"outer": 2, "inner": config.chunk_rows // 2 + 1}
        residual = isa.Activate(mode=Mode.ADD, inner=2, residual=last, residual_inner_stride=1)
        faults |= {
            "too many sums": (Cause.ACCUMULATOR_RANGE, weights, isa.Matmul(**too_many)),
            "a second image past the buffer": (
                *(Cause.BUFFER_RANGE, weights),
                isa.Matmul(address=2, row_bytes=1, images=2, image_stride=last),
            ),
            "too many outputs": (Cause.ACCUMULATOR_RANGE, *chunk, isa.Activate(**too_many)),
            "a residual past the buffer": (Cause.BUFFER_RANGE, *chunk, residual),
        }
    faults |= {name: (Cause.ILLEGAL_INSTRUCTION, op) for name, op in _illegal_tiles(config)}
    faults |= _sparse_faults(config) if config.sparse else {}
    faults |= _cmem_faults(config) if config.cmem_bytes else {}
    faults |= _link_faults(config) if config.links else {}
    return faults | _optional_faults(config)


def _illegal_tiles(config: Config) -> Iterator[tuple[str, isa.Matmul]]:
    """Yields named MATMULs whose tiles are each one step beyond what the array holds."""
    yield "one line that skips padding", isa.Matmul(depthwise=1, pads_above=1)
    yield "one tap that skips padding", isa.Matmul(depthwise=1, pads_after=1)
    if config.rows > 1:
        yield "a last tile that is larger", isa.Matmul(last_rows=2)
        yield "a dense pass that skips padding", isa.Matmul(tile_rows=2, last_rows=2, pads_after=1)
    if config.has_ninth_row:
        yield "a dense ninth row", isa.Matmul(tile_rows=9)
    if windows.most_folds(config):
        yield (
            "a fold with padding above",
            isa.Matmul(depthwise=1, tile_lines=2, last_lines=2, fold=1, pads_above=1),
        )
    limits = windows.limits(config)
    for lines, width, outputs in limits:
        op = isa.Matmul(depthwise=1, tile_lines=lines, tile_rows=width)
        is_widest = width == max(own.width for own in limits if own.lines == lines)
        if is_widest and width < config.rows:
            yield f"{lines} lines too wide", dataclasses.replace(op, tile_rows=width + 1)
        if outputs < config.chunk_rows:
            yield f"{lines}x{width} too long", dataclasses.replace(op, inner=outputs + 1)


def _sparse_faults(config: Config) -> dict[str, tuple]:
    """Returns the cases of faults in the SparseCore and in transfers to weight memory.

    In `_DATA`, the int32 at byte 0 is far above any table, and the one at byte 252 far below.
    """
    size, word, faults = config.buffer_bytes, sparse.word_bytes(config), dict[str, tuple]()
    loaded = (isa.ReadHost(length=len(_DATA)), isa.Sync())
    clip: dict[str, Any] = {"outside": Outside.CLIP, "address": 1}
    last = _WEIGHT_ROWS - sparse.word_rows(config)
    for kind in (isa.Gather, isa.Scatter):
        for name, cause, op in (
            ("an index above its table", Cause.INDEX_RANGE, kind(entries=sparse.MAX_ENTRIES)),
            ("an index below its table", Cause.INDEX_RANGE, kind(indices=252, wrap=1)),
            ("a long index", Cause.INDEX_RANGE, kind(long=1)),
            ("indices past the buffer", Cause.BUFFER_RANGE, kind(indices=size - 7, long=1, **clip)),
            ("an entry too far", Cause.WEIGHT_RANGE, kind(entries=2, first=last, **clip)),
            (
                "an entry that wraps",
                Cause.WEIGHT_RANGE,
                kind(entries=1 << 16, first=1 << 16, pitch=1 << 16, **clip),
            ),
            (
                "rows past the buffer",
                Cause.BUFFER_RANGE,
                kind(count=2, stride=size - word, last_bytes=word, **clip),
            ),
        ):
            faults[f"{kind.mnemonic} with {name}"] = (cause, *loaded, op)
    for transfer in (isa.ReadHost, isa.WriteHost) if config.far_row_bytes else ():
        end = FAR + far_bytes(_WEIGHT_ROWS, config)
        for name, host in (("past the rows", end - 1), ("from the window to the rows", FAR - 1)):
            move = transfer(host=host, length=2)
            faults[f"{transfer.mnemonic} {name}"] = (Cause.WINDOW_RANGE, *loaded, move)
    bags = {"count": sparse.INDICES, "bag": 1, "words": sparse.SUM_WORDS // sparse.INDICES + 1}
    return faults | {
        "part of a float to pool": (Cause.ILLEGAL_INSTRUCTION, isa.Gather(bag=1, last_bytes=3)),
        "part of a float to add": (Cause.ILLEGAL_INSTRUCTION, isa.Scatter(add=1, last_bytes=2)),
        "part of an integer to add": (
            Cause.ILLEGAL_INSTRUCTION,
            isa.Scatter(add=Addition.INTEGER, last_bytes=2),
        ),
        "too many bags": (
            Cause.ACCUMULATOR_RANGE,
            *loaded,
            isa.Gather(last_bytes=4, outside=Outside.SKIP, **bags),
        ),
    }


def _cmem_faults(config: Config) -> dict[str, tuple]:
    last, rows = CMEM + config.cmem_bytes - 1, config.cmem_bytes // pitch(config)
    faults = {
        "a byte past CMEM": (
            Cause.BUS_ERROR,
            isa.ReadHost(host=last),
            isa.WriteHost(host=last, length=2),
        ),
        "a row past CMEM": (Cause.BUS_ERROR, isa.ReadWeights(first=CMEM + rows - 1, rows=2)),
        "bytes that run into CMEM": (Cause.WINDOW_RANGE, isa.ReadHost(host=CMEM - 1, length=2)),
        "a fill from too many rows": (Cause.WEIGHT_RANGE, isa.FillCmem(first=1, rows=_WEIGHT_ROWS)),
        "a fill past CMEM": (Cause.BUS_ERROR, isa.FillCmem(rows=2, target=rows - 1)),
    }
    sibling = isa.ReadHost(host=CMEM + SHARED + word_bytes(config))
    return faults | {"a sibling that is not there": (Cause.BUS_ERROR, sibling)}


def _link_faults(config: Config) -> dict[str, tuple]:
    """Returns the cases of faults in the LINK unit, for a chip whose links are off."""
    last = config.buffer_bytes - 1
    faults = {
        "SEND from past the buffer": (Cause.BUFFER_RANGE, isa.Send(address=last, length=2)),
        "SEND to past the buffer": (Cause.BUFFER_RANGE, isa.Send(remote_address=last, length=2)),
        "RELAY past the buffer": (Cause.BUFFER_RANGE, isa.Relay(address=last, length=2)),
        "SEND without links": (Cause.DEADLOCK, isa.Send()),
        "RECEIVE without links": (Cause.DEADLOCK, isa.Receive()),
    }
    if config.bf16:
        faults["part of a float to send"] = (Cause.ILLEGAL_INSTRUCTION, isa.Send(add=1, length=6))
    if isa.absent_tokens(config):
        faults["a token for no unit"] = (
            Cause.ILLEGAL_INSTRUCTION,
            isa.Send(signal=1 << Unit.SPARSE),
        )
    return faults


def _optional_faults(config: Config) -> dict[str, tuple]:
    size, illegal, faults = config.buffer_bytes, Cause.ILLEGAL_INSTRUCTION, dict[str, tuple]()
    if config.bf16:
        faults |= {
            "half a wide row": (illegal, isa.ReadWeights(rows=3, wide=1)),
            "a float filter": (illegal, isa.Matmul(format=Format.BF16, depthwise=1)),
            "a float maximum": (illegal, isa.Matmul(weight_format=Format.BF16, maximum=1)),
        }
    elif config.vector:
        faults["a stream of floats"] = (illegal, isa.SetStream(format=Format.BF16))
        for slot in ("add", "multiply", "special"):
            faults[f"the {slot} slot"] = (illegal, isa.SetBundle(**{f"{slot}_to": 1}))
    if config.int4:
        faults["a packed filter"] = (illegal, isa.Matmul(packed=1, depthwise=1))
    if config.int4 and config.bf16:
        faults["packed floats"] = (illegal, isa.Matmul(packed=1, weight_format=Format.BF16))
    if config.vector:
        faults["a loop that ends before it starts"] = (illegal, isa.Vector(loop_first=1, last=1))
        faults["a jump past the program"] = (Cause.JUMP_RANGE, isa.Branch(words=2))
        faults["a jump far back"] = (Cause.JUMP_RANGE, isa.Loop(words=-1 << isa.INDEX_BITS))
        faults["an offset before the window"] = (
            *(Cause.WINDOW_RANGE, isa.SetScalar(to=7, value=-5)),
            *(isa.ReadHost(host=5, offset=7), isa.ReadHost(host=4, offset=7)),
        )
        faults["a loop past the last bundle"] = (illegal, isa.Vector(loop_last=1))
        for side in ("source", "target"):
            op = isa.Transpose(rows=2, width=2, **{side: size - 4, f"{side}_stride": 1})
            faults[f"a transpose's {side} past the buffer"] = (Cause.BUFFER_RANGE, op)
        for access in (Access.LOAD, Access.STORE):
            for where, stream in (
                ("past", isa.SetStream(format=Format.WORD, address=size - 8, step_stride=1)),
                ("before", isa.SetStream(step_stride=-1)),
            ):
                faults[f"a vector {access.name} {where} the buffer"] = (
                    *(Cause.BUFFER_RANGE, stream, isa.SetBundle(access=access)),
                    *(isa.Vector(width=2), isa.Vector(width=2, steps=2)),
                )
    return faults
