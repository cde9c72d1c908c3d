"""Defines the optional units' instructions: for the vector unit, SparseCore, CMEM and links."""

import itertools
from collections.abc import Iterator
from typing import Any, ClassVar

from tpugen.spec import packets, sparse, vector
from tpugen.spec.config import Config
from tpugen.spec.formats import Addition, Format
from tpugen.spec.isa import fields
from tpugen.spec.isa.base import Queued, Rule, Unit
from tpugen.spec.ranges import pieces


def _register(doc: str) -> Any:
    return fields.of(range(vector.REGISTERS), doc, vector.IMMEDIATE)


def _bundle(doc: str) -> Any:
    return fields.of(range(vector.BUNDLES), doc, 0)


class SetStream(Queued):
    """Say where one of the vector unit's operands or results lies in the unified buffer."""

    opcode, mnemonic, unit, option = 17, "SET_STREAM", Unit.ACTIVATE, "vector"
    index: int = fields.of(range(vector.STREAMS), "Which stream", 0)
    format: int = fields.choice(Format, "Of its values")
    broadcast: int = fields.unsigned(1, "A row has one value for all its columns")
    saturate: int = fields.unsigned(
        1, "A finite value that is too large to store becomes the largest"
    )
    address: int = fields.address("First byte")
    row_stride: int = fields.coordinate("Bytes from row to row")
    step_stride: int = fields.coordinate("Bytes from step to step of the loop")

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        if not config.bf16:
            yield (self.format == Format.INT8) | (self.format >= Format.WORD)


class SetBundle(Queued):
    """Write one VLIW bundle of the vector unit's program."""

    opcode, mnemonic, unit, option = 18, "SET_BUNDLE", Unit.ACTIVATE, "vector"
    index: int = _bundle("Which bundle")
    access: int = fields.choice(vector.Access, "What the memory slot does")
    stream: int = fields.of(range(vector.STREAMS), "Where", 0)
    data: int = _register("The register that it loads or stores")
    add_to: int = _register("Gets a + b")
    add_a: int = _register("a")
    add_b: int = _register("b")
    subtract: int = fields.unsigned(1, "Or a − b")
    multiply_to: int = _register("Gets a × b")
    multiply_a: int = _register("a")
    multiply_b: int = _register("b")
    logic: int = fields.choice(vector.Logic, "What the logic slot does")
    logic_to: int = _register("Gets its result")
    logic_a: int = _register("a")
    logic_b: int = _register("b")
    logic_c: int = _register("c, which is also the special slot's divisor")
    special: int = fields.choice(vector.Special, "What the special slot does")
    special_to: int = _register("Gets its result")
    special_a: int = _register("Its operand")
    immediate: int = fields.unsigned(32, "The bits that register 0 reads as")

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        if not config.bf16:
            yield self.add_to | self.multiply_to | self.special_to == 0


class Vector(Queued):
    """Run the bundles on each block of 8 rows, and of as many columns as there are lanes."""

    opcode, mnemonic, unit, option = 19, "VECTOR", Unit.ACTIVATE, "vector"
    rows: int = fields.count(vector.MAX_COUNT, "Rows")
    width: int = fields.count(vector.MAX_COUNT, "Columns")
    steps: int = fields.count(vector.MAX_COUNT, "Times that the loop runs on each block")
    loop_first: int = _bundle("First bundle of the loop")
    loop_last: int = _bundle("Its last bundle")
    last: int = _bundle("The program's last bundle")

    def bundles(self, config: Config) -> int:
        """Returns how many bundles the instruction issues."""
        blocks = -(-self.rows // vector.SUBLANES) * -(-self.width // config.vector_lanes)
        return blocks * (self.last + 1 + (self.steps - 1) * (self.loop_last - self.loop_first + 1))

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        yield self.loop_first <= self.loop_last
        yield self.loop_last <= self.last


class Transpose(Queued):
    """Write the columns of matrices in the unified buffer as rows elsewhere in it."""

    opcode, mnemonic, unit, option = 22, "TRANSPOSE", Unit.ACTIVATE, "vector"
    words: int = fields.unsigned(1, "An element has four bytes, not two")
    planes: int = fields.count(vector.MAX_COUNT, "Matrices")
    rows: int = fields.count(vector.MAX_COUNT, "Rows of each")
    width: int = fields.count(vector.MAX_COUNT, "Its columns")
    source: int = fields.address("First byte to read")
    source_stride: int = fields.address("Bytes from row to row there")
    source_plane: int = fields.address("Bytes from matrix to matrix there")
    target: int = fields.address("First byte to write")
    target_stride: int = fields.address("Bytes from row to row there")
    target_plane: int = fields.address("Bytes from matrix to matrix there")

    @property
    def itemsize(self) -> int:
        return 2 << self.words

    def squares(self, config: Config) -> Iterator[tuple[int, range, range]]:
        """Yields the plane, rows and columns of each square that is read and then written."""
        side = config.banks // self.itemsize
        cuts = pieces(range(self.rows), side), pieces(range(self.width), side)
        return itertools.product(range(self.planes), *cuts)


class Indexed(Queued):
    """A move between entries of a table in weight memory and rows in the buffer."""

    unit, option = Unit.SPARSE, "sparse"
    first: int = fields.unsigned(32, "Weight row of the first word of entry 0")
    entries: int = fields.count(sparse.MAX_ENTRIES, "Entries in the table")
    pitch: int = fields.count(sparse.MAX_PITCH, "Weight rows from entry to entry")
    words: int = fields.count(sparse.ROW_WORDS, "Words to move of each entry")
    last_bytes: int = fields.count(sparse.word_bytes, "Bytes in the last of them")
    indices: int = fields.address("First byte of the indices")
    count: int = fields.count(sparse.INDICES, "Indices")
    long: int = fields.unsigned(1, "They are int64, not int32")
    wrap: int = fields.unsigned(1, "A negative one counts from the table's end")
    outside: int = fields.choice(sparse.Outside, "What becomes of one that is not in the table")
    address: int = fields.address("First byte of the first row in the buffer")
    stride: int = fields.address("Bytes from row to row")

    def length(self, config: Config) -> int:
        """Returns the length of a row, in bytes."""
        return (self.words - 1) * sparse.word_bytes(config) + self.last_bytes


class Gather(Indexed):
    """Fetch each distinct entry once, and give a row for each index or for each bag of them."""

    opcode, mnemonic = 20, "GATHER"
    fill: int = fields.unsigned(32, "The bits that fill the row of an index that is skipped")
    bag: int = fields.of(range(sparse.INDICES + 1), "Indices that are summed as fp32; 0 copies", 0)
    divisor: int = fields.unsigned(32, "The fp32 by which each sum is divided")
    accumulate: int = fields.unsigned(1, "Start from the sums that the GATHER before kept")
    keep: int = fields.unsigned(1, "Keep the sums, and write nothing")

    @property
    def results(self) -> int:
        """Returns the number of rows that the instruction gives in the buffer."""
        return -(-self.count // (self.bag or 1))

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        yield (self.bag == 0) | (self.last_bytes & 3 == 0)


class Scatter(Indexed):
    """Put a row into the entry of each index, and write each distinct entry once."""

    opcode, mnemonic = 21, "SCATTER"
    add: int = fields.choice(
        Addition, "How the rows add to the entry; if they do not, the last stays"
    )

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        yield (self.add == 0) | (self.last_bytes & 3 == 0)


class FillCmem(Queued):
    """Copy rows from weight memory to CMEM, unless the run was started as WARM."""

    opcode, mnemonic, unit, option = 23, "FILL_CMEM", Unit.WEIGHTS, "cmem_bytes"
    first: int = fields.unsigned(30, "First row of weight memory")
    rows: int = fields.count(1 << 28, "Rows")
    target: int = fields.unsigned(30, "First row of CMEM, counted from 0")


def _peer(doc: str) -> Any:
    return fields.of(range(packets.PEERS), doc, 0)


def _addition() -> Any:
    doc = "How they add to what is there"
    return fields.choice(Addition, doc, lambda c: range(len(Addition) if c.bf16 else 1))


def _lane() -> Any:
    return fields.of(lambda c: range(max(c.links, 1)), "The lane that sends them", 0)


class Send(Queued):
    """Write bytes of this unified buffer into that of any chip, this one included."""

    opcode, mnemonic, unit, option = 24, "SEND", Unit.LINK, "links"
    to: int = _peer("The peer that gets them")
    length: int = fields.of(lambda c: range(c.buffer_bytes + 1), "Bytes", 0)
    address: int = fields.address("First byte here, of block 0")
    block: int = _peer("The peer that numbers the block to read")
    stride: int = fields.address("Bytes from block to block")
    remote_address: int = fields.address("As `address`, on the other chip")
    remote_block: int = _peer("As `block`, and looked up on this chip")
    remote_stride: int = fields.address("As `stride`")
    add: int = _addition()
    notify: int = fields.unsigned(1, "Once they have all landed, add 1 to a flag there")
    flag: int = fields.of(range(packets.FLAGS), "Which", 0)
    lane: int = _lane()

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        yield (self.add == 0) | (self.length & 3 == 0)


class Receive(Queued):
    """Wait until a flag has reached a count, and take that from it."""

    opcode, mnemonic, unit, option = 25, "RECEIVE", Unit.LINK, "links"
    flag: int = fields.of(range(packets.FLAGS), "Which", 0)
    count: int = fields.of(range(packets.MAX_CHIPS + 1), "How much", 1)


class Relay(Queued):
    """RECEIVE, and then SEND to the same place on the other chip, with a notice, in fewer words."""

    opcode, mnemonic, unit, option = 26, "RELAY", Unit.LINK, "links"
    awaited: int = fields.of(range(packets.FLAGS), "The flag to take `count` from first", 0)
    count: int = fields.of(range(packets.RELAYED + 1), "How much", 0)
    to: int = _peer("The peer that gets the bytes")
    length: int = fields.of(lambda c: range(c.buffer_bytes + 1), "Bytes", 0)
    address: int = fields.address("First byte on both chips, of block 0")
    block: int = _peer("The peer that numbers the block")
    stride: int = fields.address("Bytes from block to block")
    add: int = _addition()
    flag: int = fields.of(range(packets.FLAGS), "The flag to add 1 to there", 0)
    lane: int = _lane()

    SENT: ClassVar = ("to", "length", "address", "block", "stride", "add", "flag", "lane")
    MIRRORED: ClassVar = ("address", "block", "stride")

    @classmethod
    def of(cls, first: Receive, then: Send) -> "Relay | None":
        """Returns the RELAY that does just what `first` and `then` do, or None if there is none."""
        own = cls(awaited=first.flag, count=first.count, **{n: getattr(then, n) for n in cls.SENT})
        return own if first.count <= packets.RELAYED and own.parts == (first, then) else None

    @property
    def parts(self) -> tuple[Receive, Send]:
        sent = {name: getattr(self, name) for name in self.SENT}
        remote = {f"remote_{name}": sent[name] for name in self.MIRRORED}
        return Receive(flag=self.awaited, count=self.count), Send(notify=1, **sent, **remote)

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        yield (self.add == 0) | (self.length & 3 == 0)
