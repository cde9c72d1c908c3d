"""Writes random programs of the instructions that every core has."""

import dataclasses
import itertools
import math
import random
from collections.abc import Callable, Iterator

import numpy as np

from tpugen.compiler.emit.steps import Region, Step
from tpugen.compiler.emit.tokens import place_tokens
from tpugen.compiler.emit.transfers import transfer
from tpugen.compiler.image.binary import Binary
from tpugen.spec import isa, windows
from tpugen.spec.config import Config
from tpugen.spec.isa import Mode
from tpugen.spec.ranges import pieces
from tpugen_cosim.programs.assembly import binary_of

_TABLE_BYTES = isa.TABLE_ENTRIES * isa.TABLE_ENTRY_BYTES
_MOST_VECTORS, _MOST_PASSES = 8192, 1024  # in one MATMUL


class Author:
    """Writes one random program.

    It works in an arena, a part of the buffer so small that the instructions depend on each other.
    """

    def __init__(self, config: Config, seed: int, large: bool) -> None:
        self.config, self.random, self.large = config, random.Random(seed), large
        most = 1 << min(16, config.offset_bits - 4)  # so that the core reaches the whole window
        size = min(config.buffer_bytes, most if large else 128 * config.banks)
        slack = config.buffer_bytes - size
        start = self.random.choice([0, slack, self.random.randint(0, slack)])
        self.arena = range(start, start + size)
        # The window holds a table, the arena's first and last state, and room to cross pages.
        self.free = range(_TABLE_BYTES + 2 * size, _TABLE_BYTES + 8 * size + 4096)
        self.weights = bytearray()
        self.prepared = bytearray()  # follows all that, for actions that need particular bytes

    def program(self, actions: int) -> Binary:
        size, first = len(self.arena), self.arena.start
        kinds = self._actions()
        groups = [
            list(self._fill_table()),
            list(transfer(isa.ReadHost, Region(True, _TABLE_BYTES, size), first)),
            *(list(self.random.choice(kinds)()) for _ in range(actions)),
            list(transfer(isa.WriteHost, Region(True, _TABLE_BYTES + size, size), first)),
        ]
        instructions = self._arrange(groups)
        table = np.array([self._signed(27) for _ in range(isa.TABLE_ENTRIES)], "<i4").tobytes()
        data = table + self._bytes(self.free.stop - _TABLE_BYTES) + self.prepared
        return binary_of([*instructions, isa.Halt()], self.config, data, bytes(self.weights))

    def _arrange(self, groups: list[list[Step]]) -> list[isa.Instruction]:
        """Returns the actions' instructions in order, with their tokens.

        Now and then a control instruction comes between two actions.
        """
        steps = list(itertools.chain(*groups))
        ordered = iter(place_tokens(steps, self.config.buffer_bytes))
        instructions: list[isa.Instruction] = []
        check = isa.CheckConfig(word=isa.configuration_word(self.config))
        for group in groups:
            instructions += itertools.islice(ordered, len(group))
            if self.random.random() < 0.15:
                instructions.append(
                    self.random.choice([isa.Nop(), isa.Sync(), isa.Interrupt(), check])
                )
        return instructions

    def _actions(self) -> list[Callable[[], Iterator[Step]]]:
        return [self._layer] * 4 + [self._read_host, self._write_host, self._load_table]

    def _up_to(self, most: int) -> int:
        """Returns a random integer from 1 to `most`, favouring both ends."""
        return self.random.choice([1, most, *(self.random.randint(1, most) for _ in range(4))])

    def _count(self, usual: int, most: int) -> int:
        """Returns a random count up to `usual`.

        In a large program the count is now and then of any magnitude up to `most`.
        """
        most = max(most, 1)
        if self.large and self.random.random() < 0.3:
            return self._up_to(max(most >> self.random.randrange(most.bit_length() // 2 + 1), 1))
        return self._up_to(min(usual, most))

    def _signed(self, bits: int) -> int:
        return self.random.getrandbits(bits) - (1 << bits - 1)

    def _bytes(self, count: int) -> bytes:
        if self.random.random() < 0.1:
            return bytes(self.random.choices([0x80, 0x80, 0x7F], k=count))
        return self.random.randbytes(count)

    def _place(self, size: int, within: range) -> int:
        last = within.stop - size
        return self.random.choice([within.start, last, self.random.randint(within.start, last)])

    def _fill_table(self) -> Iterator[Step]:
        for part in pieces(range(_TABLE_BYTES), len(self.arena)):
            yield from transfer(isa.ReadHost, Region(True, part.start, len(part)), self.arena.start)
            first, entries = (n // isa.TABLE_ENTRY_BYTES for n in (part.start, len(part)))
            load = isa.LoadTable(address=self.arena.start, first=first, entries=entries)
            yield Step(load, reads=(Region(False, self.arena.start, len(part)),))

    def _load_table(self) -> Iterator[Step]:
        entries = self._count(24, min(isa.TABLE_ENTRIES, len(self.arena) // 4))
        size = entries * isa.TABLE_ENTRY_BYTES
        address, first = self._place(size, self.arena), self.random.randrange(isa.TABLE_ENTRIES)
        load = isa.LoadTable(address=address, first=first, entries=entries)
        yield Step(load, reads=(Region(False, address, size),))

    def _host_region(self) -> Region:
        rows = self._count(4, len(self.arena) // 16)
        planes = self._count(3, len(self.arena) // 16 // rows)
        length = self._count(self.random.choice([9, 600]), len(self.arena) // (rows * planes))
        row_stride = self.random.randint(0, 2 * length)
        plane_stride = self.random.randint(0, 2 * rows * length)
        span = (planes - 1) * plane_stride + (rows - 1) * row_stride + length
        start = self.random.randint(self.free.start, self.free.stop - span)
        return Region(True, start, length, rows, row_stride, planes, plane_stride)

    def _read_host(self) -> Iterator[Step]:
        host = self._host_region()
        return transfer(isa.ReadHost, host, self._place(host.nbytes, self.arena))

    def _write_host(self) -> Iterator[Step]:
        host = self._host_region()
        return transfer(isa.WriteHost, host, self._place(host.nbytes, self.arena))

    def _layer(self) -> Iterator[Step]:
        """Yields MATMULs into chunks, their ACTIVATE, and a copy of the result to the host."""
        thirds = pieces(self.arena, len(self.arena) // 3)[:3]
        source, target, residual = self.random.sample(thirds, 3)
        matmuls = self.random.choice([1, 1, 2, 3])
        outer = self._count(4, self.config.chunk_rows)
        inner = self._count(self.random.choice([6, 6, 9, 30]), self.config.chunk_rows // outer)
        groups = min(len(target) // self.config.cols // 4, _MOST_VECTORS // 4 // outer // inner)
        shape = {
            "groups": self._count(3, groups) if matmuls == 1 else 1,
            "last_cols": self._up_to(self.config.cols),
            "outer": outer,
            "inner": inner,
        }
        images = self.random.choice([n for n in range(1, isa.MAX_IMAGES + 1) if outer % n == 0])
        walk = shape | {"images": images, "outer": outer // images}
        for number in range(matmuls):
            flags = {"accumulate": int(number > 0), "keep": int(number < matmuls - 1)}
            yield from self._matmul(isa.Matmul(**walk, **flags), source)
        step = self._activate(isa.Activate(**shape), target, residual)
        yield step
        (written,) = step.writes
        host = Region(True, self.random.choice(self.free[: -written.length]), written.length)
        yield from transfer(isa.WriteHost, host, written.start)

    def _matmul(self, op: isa.Matmul, source: range) -> Iterator[Step]:
        config, pick = self.config, self.random
        depthwise, vertical = pick.random() < 0.4 and not op.is_float, pick.random() < 0.3
        height = self._count(6, len(source) // 8)
        row_bytes = self._count(43 * config.banks // min(height, 6), len(source) // height)
        tiles = min(_MOST_VECTORS // op.images // op.outer // op.inner, _MOST_PASSES) // op.groups
        lines = self._count(3, min(tiles, isa.MAX_LINES))
        passes = self._count(3, tiles // lines)
        image_stride = pick.randint(0, (len(source) - height * row_bytes) // op.images)
        span = (op.images - 1) * image_stride + height * row_bytes
        address = self._place(span, source)

        def step(down: bool) -> int:
            return row_bytes * pick.randint(0, 2) if down else pick.randint(0, row_bytes // 4 + 1)

        op = dataclasses.replace(
            op,
            address=address,
            row_bytes=row_bytes,
            last_row=(height - 1) * row_bytes,
            x=pick.randint(-config.banks - 2, row_bytes // 2),
            y=pick.randint(-1, height // 2) * row_bytes,
            pad=self._signed(8),
            lines=lines,
            line_stride=step(not vertical),
            passes=passes,
            pass_stride=step(vertical),
            **self._tile(op.inner, depthwise, lines, passes),
            image_stride=image_stride,
            outer_stride=step(not vertical),
            inner_stride=step(vertical),
            same_scale=int(pick.random() < 0.3),
            depthwise=int(depthwise),
            vertical=int(vertical),
            maximum=int(pick.random() < 0.2 and not op.is_float),
            packed=int(config.int4 and not (depthwise or op.weight_format) and pick.random() < 0.5),
        )
        yield from self._weights(op, source)
        yield Step(op, reads=(Region(False, address, span),))

    def _tile(self, inner: int, depthwise: bool, lines: int, passes: int) -> dict[str, int]:
        height, widest, pick = 1, self.config.rows, self.random
        if depthwise:
            fitting = [limit for limit in windows.limits(self.config) if inner <= limit.outputs]
            height, widest, _ = pick.choice(fitting)
        width = pick.choice([widest, self._up_to(widest)])
        last_lines, last_rows = self._up_to(height), self._up_to(width)
        fold = pick.randint(0, windows.most_folds(self.config))
        return {
            "fold": fold,
            "tile_lines": height,
            "last_lines": last_lines,
            "tile_rows": width,
            "last_rows": last_rows,
            "pads_above": pick.randint(0, (height if lines > 1 else last_lines) > 1 and not fold),
            "pads_after": pick.randint(0, (width if passes > 1 else last_rows) > 1 and depthwise),
        }

    def _weights(self, op: isa.Matmul, source: range) -> Iterator[Step]:
        cols, rows = self.config.cols, sum(map(op.fifo_rows, op.tiles))
        # All of a MATMUL's instructions for weights must fit in their queue.
        pushes, unread = op.groups <= 2 and self.random.random() < 0.3, b""
        for group in range(op.groups):
            unread += self._parameters(rows)[: op.parameter_rows(group) * cols]
            for part in self._parts(rows):
                if pushes and self.random.random() < 0.8:
                    yield from [self._read_weights(unread)] if unread else []
                    yield self._push(part, source)
                    unread = b""
                else:
                    unread += self._bytes(part * cols)
        for part in self._parts(len(unread) // cols) if unread else ():
            yield self._read_weights(unread[: part * cols])
            unread = unread[part * cols :]

    def _parts(self, rows: int) -> list[int]:
        """Returns up to three counts that add up to `rows`."""
        return [len(part) for part in pieces(range(rows), self.random.randint(-(-rows // 3), rows))]

    def _read_weights(self, data: bytes, wide: int = 0) -> Step:
        first, rows = (len(own) // self.config.cols for own in (self.weights, data))
        self.weights += data
        return Step(isa.ReadWeights(first=first, rows=rows, wide=wide))

    def _push(self, rows: int, source: range) -> Step:
        groups = self.random.choice([n for n in range(1, min(rows, 1024) + 1) if rows % n == 0])
        push, room = isa.PushWeights(groups=groups, rows=rows // groups), len(source) // 3
        down, across = (self.random.randint(0, room // n) for n in (push.rows, groups))
        span = (push.rows - 1) * down + (groups - 1) * across + self.config.fifo_row_bytes
        start = self._place(span, source)
        push = dataclasses.replace(push, address=start, row_stride=down, group_stride=across)
        return Step(push, reads=(Region(False, start, span),))

    def _parameters(self, products: int) -> bytes:
        cols = self.config.cols
        channels = np.array([self._channel(products) for _ in range(cols)], isa.CHANNEL_PARAMETERS)
        return channels.view(np.int8).reshape(cols, -1).T.tobytes()

    def _channel(self, products: int) -> tuple[int, int, int]:
        """Returns one channel's bias, multiplier and shift.

        Mostly the rescale lands within int8, where an error shows. Sometimes the bits are random.
        """
        if self.random.random() < 0.15:
            return self._signed(32), self.random.getrandbits(32), self.random.getrandbits(8)
        shift = round(math.log2(products) / 2) + self.random.randint(5, 8)
        if self.random.random() < 0.2:
            left = self.random.randint(0, 6)
            return (
                self._signed(14),
                self.random.getrandbits(31) >> shift + left,
                isa.SHIFT_LEFT | left,
            )
        return self._signed(14), self.random.randrange(1 << 30, 1 << 31), shift

    def _modes(self) -> list[Mode]:
        return list(Mode)

    def _activate(self, op: isa.Activate, target: range, residual: range) -> Step:
        mode = self.random.choice(self._modes())
        channels = (op.groups - 1) * self.config.cols + op.last_cols

        def spread(width: int, within: range) -> tuple[Region, int, int]:
            """Returns a region, and outer and inner strides that keep the rows inside it.

            Rows that overlap are written in order.
            """
            room = len(within) - width
            inner = min(width + self._count(4, room) - 1, room // (op.outer * op.inner))
            outer = self.random.randint(inner * op.inner, max(room // op.outer, inner * op.inner))
            span = (op.outer - 1) * outer + (op.inner - 1) * inner + width
            return Region(False, self._place(span, within), span), outer, inner

        def output_range(prefix: str) -> dict[str, int]:
            narrow = self.random.random() < 0.3
            low, high = (self._signed(8), self._signed(8)) if narrow else (-128, 127)
            values = {"zero_point": self._signed(8), "low": low, "high": high}
            return {prefix + name: value for name, value in values.items()}

        written, outer_stride, inner_stride = spread(
            channels * (4 if mode == Mode.RAW else 1), target
        )
        read, residual_outer_stride, residual_inner_stride = spread(channels, residual)
        op = dataclasses.replace(
            op,
            mode=mode,
            address=written.start,
            outer_stride=outer_stride,
            inner_stride=inner_stride,
            residual=read.start,
            residual_outer_stride=residual_outer_stride,
            residual_inner_stride=residual_inner_stride,
            add_multiplier=self.random.getrandbits(isa.MULTIPLIER_BITS),
            add_shift=self.random.choice([19, 20, 20, self.random.getrandbits(isa.SHIFT_BITS)]),
            **output_range(""),
            **output_range("add_"),
        )
        return Step(op, (read,) if mode in (Mode.ADD, Mode.ADD_SWAPPED) else (), (written,))
