"""Adds float products and vector programs to the random programs."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from tpugen.compiler.emit.steps import Region, Step
from tpugen.compiler.emit.transfers import transfer
from tpugen.spec import isa, vector
from tpugen.spec.config import Config
from tpugen.spec.formats import Format
from tpugen.spec.isa import Mode
from tpugen.spec.vector import Access, Logic, Special
from tpugen_cosim.programs.author import Author
from tpugen_cosim.programs.float_cases import awkward_floats, awkward_words


class FloatAuthor(Author):
    def __init__(self, config: Config, seed: int, large: bool) -> None:
        super().__init__(config, seed, large)
        self._tame, self._floats = self.random.random() < 0.6 * config.bf16, False
        dice = np.random.default_rng(seed)
        numbers = awkward_floats(dice, 64), awkward_words(dice, 16)
        self._immediates = [bits for own in numbers for bits in own.view(np.uint32).tolist()]

    def _actions(self) -> list[Callable[[], Iterator[Step]]]:
        return super()._actions() + [*[self._vector] * 3, self._transpose] * self.config.vector

    def _bytes(self, count: int) -> bytes:
        """Returns random bytes, which in a tame program are moderate in any format or alignment.

        Floats made of unrestricted bytes soon overflow.
        """
        data = np.frombuffer(super()._bytes(count), np.uint8)
        return ((data & 0x8F) + 0x38 if self._tame else data).tobytes()

    def _layer(self) -> Iterator[Step]:
        self._floats = self.random.random() < 0.6 * self.config.bf16
        return super()._layer()

    def _modes(self) -> list[Mode]:
        return super()._modes() + [Mode.RAW] * 40 * self._floats

    def _matmul(self, op: isa.Matmul, source: range) -> Iterator[Step]:
        while self._floats and not op.is_float:
            format, weight_format = self.random.choices(self.config.formats, k=2)
            op = dataclasses.replace(op, format=format, weight_format=weight_format)
        return super()._matmul(op, source)

    def _weights(self, op: isa.Matmul, source: range) -> Iterator[Step]:
        if not op.is_float:
            yield from super()._weights(op, source)
            return
        cols, pick = self.config.cols, self.random
        rows = op.groups * sum(map(op.fifo_rows, op.tiles))
        for part in self._parts(rows):
            if pick.random() < 0.5:
                wide = int((op.weight_format == Format.BF16) != (pick.random() < 0.1))
                yield self._read_weights(self._bytes((part << wide) * cols), wide)
            else:
                yield self._push(part, source)

    def _vector(self) -> Iterator[Step]:
        """Yields a vector program, and then a copy to the host of what it stored.

        The program's streams may overlap.
        """
        pick, lanes = self.random, self.config.vector_lanes
        last = self._count(14, vector.BUNDLES) - 1
        loop_first, loop_last = sorted(pick.randint(0, last) for _ in range(2))
        counts = {"rows": 12, "width": 2 * lanes + 1, "steps": 3}
        stretched, most = pick.choice(list(counts)), min(len(self.arena) // 16, vector.MAX_COUNT)
        counts = {
            name: self._count(usual, most) if name == stretched else self._up_to(min(usual, most))
            for name, usual in counts.items()
        }
        op = isa.Vector(**counts, loop_first=loop_first, loop_last=loop_last, last=last)
        regions = {}
        for index in pick.sample(range(vector.STREAMS), pick.randint(1, 4)):
            stream, regions[index] = self._stream(op, index)
            yield Step(stream)
        bundles = list(self._bundles(last + 1, list(regions)))
        yield from map(Step, bundles)
        reads, writes = (
            tuple(dict.fromkeys(regions[b.stream] for b in bundles if b.access == access))
            for access in (Access.LOAD, Access.STORE)
        )
        yield Step(op, reads, writes)
        for written in writes:
            host = Region(True, pick.choice(self.free[: -written.length]), written.length)
            yield from transfer(isa.WriteHost, host, written.start)

    def _transpose(self) -> Iterator[Step]:
        """Yields a transposition, and then a copy of its target to the host.

        The source and the target may overlap.
        """
        pick, words = self.random, self.random.getrandbits(1)
        size, room, planes = 2 << words, len(self.arena) // 4, self._up_to(3)
        most = min(room // size, vector.MAX_COUNT)
        rows, width = (
            self._count(min(2 * self.config.banks // size + 1, most), most) for _ in "ab"
        )
        fields, regions = dict[str, int](), []
        for side, down, across in (("source", rows, width), ("target", width, rows)):
            stride, plane = pick.randint(0, room // down), pick.randint(0, room // planes)
            span = (planes - 1) * plane + (down - 1) * stride + across * size
            regions.append(Region(False, self._place(span, self.arena), span))
            fields |= {side: regions[-1].start, f"{side}_stride": stride, f"{side}_plane": plane}
        op = isa.Transpose(words=words, planes=planes, rows=rows, width=width, **fields)
        yield Step(op, (regions[0],), (regions[1],))
        host = Region(True, pick.choice(self.free[:-span]), span)
        yield from transfer(isa.WriteHost, host, regions[1].start)

    def _stream(self, op: isa.Vector, index: int) -> tuple[isa.SetStream, Region]:
        pick, room = self.random, len(self.arena) // 4
        formats = Format if self.config.bf16 else (Format.INT8, Format.WORD, Format.INT16)
        format = pick.choice([*formats, Format.WORD, Format.WORD])
        down, along = (pick.randint(-(room // n), room // n) for n in (op.rows, op.steps))
        reaches = ((op.rows - 1) * down, (op.steps - 1) * along)
        span = sum(map(abs, reaches)) + op.width * format.itemsize
        start = self._place(span, self.arena)
        stream = isa.SetStream(
            index=index,
            format=format,
            broadcast=int(pick.random() < 0.2),
            saturate=pick.getrandbits(1),
            address=start - sum(min(reach, 0) for reach in reaches),
            row_stride=down,
            step_stride=along,
        )
        return stream, Region(False, start, span)

    def _bundles(self, count: int, streams: list[int]) -> Iterator[isa.SetBundle]:
        """Yields bundles that read only registers that have been written, mostly the latest."""
        pick, written, late = self.random, [vector.IMMEDIATE], list[int]()
        sources = ["add_a", "add_b", "multiply_a", "multiply_b", "special_a"]
        sources += ["logic_a", "logic_b", "logic_c"]
        for index in range(count):
            fields = {name: pick.choice(written[-pick.choice([4, 40]) :]) for name in sources}
            for slot in ("add", "multiply", "logic", "special") if self.config.bf16 else ["logic"]:
                fields[f"{slot}_to"] = pick.randrange(vector.REGISTERS) * (pick.random() < 0.6)
            access = pick.choices(list(Access), [1, 3 * (count - index) / count, 2])[0]
            loads = access == Access.LOAD
            bundle = isa.SetBundle(
                index=index,
                access=access,
                stream=pick.choice(streams),
                data=pick.randrange(vector.REGISTERS) if loads else pick.choice(written[-4:]),
                subtract=pick.getrandbits(1),
                logic=pick.choice(list(Logic)),
                special=pick.choice(list(Special)),
                immediate=pick.choice(self._immediates),
                **fields,
            )
            yield bundle
            written += filter(None, [*late, bundle.add_to, bundle.multiply_to, bundle.logic_to])
            late = [bundle.special_to, bundle.data * loads]
