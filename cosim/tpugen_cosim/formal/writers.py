"""Proves that each unit that can write beyond its own buffer stays within what it was granted.

Between them and the ports there are FIFOs. A proof shows a rule of all that goes into a FIFO, and
assumes it of all that comes out, which the `fifo` proof allows.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any
from unittest import mock

from amaranth import Cat, Mux, Signal, Value

from tpugen.spec import isa, sparse
from tpugen.spec.cmem import in_cmem
from tpugen.spec.far import FAR, far_bytes
from tpugen_cosim.formal.bursts import EVERYTHING
from tpugen_cosim.formal.harness import Harness
from tpugen_cosim.formal.prover import Proof
from tpugen_cosim.shapes import SHAPES
from tpugen_hdl import pipeline
from tpugen_hdl.cmem.branches import WriteBranch
from tpugen_hdl.host import dma, far
from tpugen_hdl.links import addresser
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.pipeline import fires, named, tally
from tpugen_hdl.sparse import datapath, table, unit
from tpugen_hdl.unit import layout_of, view_as

_TAKE, _DONE, _CHECK = 0, 3, 1  # two states of the SparseCore's planner, and one of its reader


def _fifo(h: Harness, hdl: Any) -> None:
    m, depth = h.m, 4
    fifo = hdl.Fifo(2, depth)
    h.place(fifo)
    h.free(fifo.i.valid, fifo.i.payload, fifo.o.ready)
    level = tally(m, depth + 2, up=fires(fifo.i), down=fires(fifo.o), name="level")
    picked, entry, place = Signal(), Signal(2), Signal.like(level)
    with m.If(~picked & fires(fifo.i) & h.any()):
        m.d.sync += [picked.eq(1), entry.eq(fifo.i.payload), place.eq(level + 1 - fires(fifo.o))]
    with m.Elif(fires(fifo.o) & (place != 0)):
        m.d.sync += place.eq(place - 1)
    is_next, out = fifo.o.valid & (place == 1), Cat(fifo.o.valid, fifo.o.payload)
    h.rule("an entry comes out as it went in, in its turn", fifo.o.payload == entry, is_next)
    h.rule("nothing else comes out", level != 0, fifo.o.valid)
    h.rule("it holds still until it is taken", out == h.past(out), h.past(out[0] & ~fifo.o.ready))
    h.goal = is_next & (entry == 3) & h.ever(level == depth + 1)


def _carries_only(h: Harness, fifo: Any, what: str, holds: Callable[[Any], Value]) -> None:
    h.free(fifo.i.ready)
    h.offer(fifo.o)
    h.rule(what, holds(fifo.i.payload), fifo.i.valid)
    h.assume(holds(fifo.o.payload), fifo.o.valid)


def _store(h: Harness, hdl: Any) -> None:
    """Takes the splitter's bursts as they come, as `bursts` has shown that they are granted."""
    m, block, width = h.m, hdl.StoreDma(EVERYTHING), EVERYTHING.host_port_bytes
    with h.hollow(hdl, "BurstSplitter") as splitters, h.hollow(hdl, "Fifo") as fifos:
        inside = h.place(block)
    (headers, words), bursts, beat = fifos, splitters[0].bursts, block.host.beat
    h.offer(bursts)
    h.free(
        headers.i.ready, headers.o.payload, words.o.valid, block.buffer.address.ready, beat.ready
    )
    burst, index, header = Signal.like(bursts.payload), Signal(5), headers.i.payload
    with m.If(fires(bursts)):
        m.d.sync += burst.eq(bursts.payload)
    with m.If(fires(headers.i)):
        m.d.sync += index.eq(Mux(index == burst.final_beat, 0, index + 1))
    places, last = [index * width + n for n in range(width)], burst.final_beat * width
    own = Cat((burst.first_byte <= n) & (n <= last + burst.final_byte) for n in places)
    given = Cat(burst.offset, burst.final_beat, own)
    queued = Cat(header.offset, header.final_beat, header.strobe)
    h.rule("a burst's beats have just its bytes", queued == given, headers.i.valid)
    same = Cat(beat.payload[name] == headers.o.payload[name] for name in block._HEADER)
    h.rule("a beat takes the next header", same.all() & (headers.o.ready == fires(beat)))
    held = inside("burst.self").o
    h.lemmas((held.payload == burst, held.valid), (inside("beat_advance") == fires(headers.i), 1))
    h.lemmas((Cat(inside("beat")) == index, 1), (index <= Mux(held.valid, burst.final_beat, 0), 1))
    h.goal = fires(headers.i) & (index == 2) & (header.strobe == 7)


def _far_writes(h: Harness, hdl: Any) -> None:
    m, config = h.m, SHAPES["pod3x2"]  # where a beat takes four rows
    width, row_bytes = config.host_port_bytes, config.far_row_bytes
    branch, block = WriteBranch(config, by_row=False), hdl.FarWrites(width, config.cols, row_bytes)
    h.place(branch, "branch")
    inside, beat, granted = h.place(block), branch.inner.beat, Signal(32)
    m.d.comb += [
        block.inner.beat.valid.eq(branch.outer.beat.valid),
        block.inner.beat.payload.eq(branch.outer.beat.payload),
        branch.outer.beat.ready.eq(block.inner.beat.ready),
    ]
    h.offer(beat)
    h.fix(granted)
    h.free(block.near.beat.ready, block.far.beat.ready, branch.cmem.access.ready)
    offset, index = beat.payload.offset, Signal(5)
    burst, opened = Cat(offset, beat.payload.final_beat), Signal(37)
    with m.If(fires(beat)):
        m.d.sync += [
            index.eq(Mux(index == beat.payload.final_beat, 0, index + 1)),
            opened.eq(burst),
        ]
    last_word = offset + beat.payload.final_beat * width
    h.assume((offset & width - 1 == 0) & ((index == 0) | (burst == opened)), beat.valid)
    h.assume(last_word - FAR < far_bytes(granted, config), beat.valid & (offset >= FAR))

    near, rows = block.near.beat, block.far.beat
    is_near = (offset < FAR) & ~in_cmem(offset) & (near.payload == beat.payload)
    h.rule("the host gets only its own beats, unchanged", is_near, near.valid)
    h.rule(
        "weight memory is written only in the rows granted",
        rows.payload.offset < granted,
        rows.valid,
    )
    was_far = opened[31]
    h.lemmas(
        (inside("place") == Mux(was_far, index, 0), 1),
        (index <= opened[32:], 1),
        (h.begun, beat.valid),
    )
    h.goal = fires(beat) & rows.valid & (index == 1) & (rows.payload.offset + 1 == granted)


def _scatter(h: Harness, hdl: Any, shape: str) -> None:
    """Follows any one SCATTER, with any keys and any chains of duplicates."""
    with (
        mock.patch.object(unit, "TableLocator", hdl.TableLocator),
        mock.patch.object(unit, "TableReader", hdl.TableReader),
        h.hollow(unit, "Deduplicator") as dedups,
        h.hollow(unit, "Fifo") as fifos,
        h.hollow(datapath, "Fifo") as results,
    ):
        inside = h.place(block := unit.SparseCore(config := SHAPES[shape]))
    (dedup,), (located, entries), instruction = dedups, fifos, block.control.instruction
    op, word_rows = view_as(isa.Scatter, config, instruction.payload), sparse.word_rows(config)
    h.fix(instruction.payload, block.granted_rows)
    h.assume(op.opcode == isa.Scatter.opcode)
    h.m.d.comb += instruction.valid.eq(h.begun)
    h.free(dedup.firsts.valid, dedup.firsts.payload, dedup.finished, dedup.link, dedup.last_group)
    h.free(block.reads.request.ready, block.reads.beat.valid, block.buffer.access.ready)
    h.free(block.writes.beat.ready, block.writes.settled)
    h.assume(h.begun, dedup.firsts.valid)

    def are_granted(first: Value, count: Value | int) -> Value:
        last = named(h.m, first + count - 1, "last")
        in_own = in_cmem(first) & in_cmem(last) & bool(config.cmem_bytes)
        return (last < block.granted_rows) | in_own

    def is_safe(entry: Any) -> Value:
        return entry.skipped | are_granted(entry.row, entry_rows)

    entry_rows, beat = (op.words + 1) * word_rows, block.writes.beat
    _carries_only(
        h, located, "an entry beyond the grant is marked", lambda x: x.beyond | is_safe(x.entry)
    )
    _carries_only(h, entries, "a marked entry goes no further", is_safe)
    _carries_only(
        h, results[0], "a word lies in its entry", lambda x: are_granted(x.address, word_rows)
    )
    h.rule("it writes only the rows granted", are_granted(beat.payload.offset, 1), beat.valid)
    passes, work = inside("passes.self").o, inside("passes.self").o.payload
    planning = Value.cast(inside("planner.fsm_state"))
    h.lemmas(
        (
            h.begun & located.o.valid & (inside("reader.head") == located.o.payload.as_value()),
            Value.cast(inside("reader.fsm_state")) == _CHECK,
        ),
        (entries.o.valid, (planning != _TAKE) & (planning != _DONE)),
        (~inside("planner.drains"), 1),
        (~work.drains & (~work.emits | are_granted(work.row, entry_rows)), passes.valid),
        (inside("datapath.word") <= op.words, 1),
        (inside("writer.part") < word_rows, 1),
    )

    def stages(name: str) -> list[Value]:
        earlier = (f"datapath.{name}_{n}" for n in itertools.count())
        found = []
        with contextlib.suppress(KeyError):
            for path in earlier:
                found.append(inside(path))
        return [*found, inside(f"datapath.{name}")]

    steps = map(datapath._STEP, stages("reading") + stages("operating") + stages("writing"))
    for is_valid, step in zip(stages("finishes"), steps, strict=True):
        h.lemmas((~step.drains & (~step.emits | are_granted(step.address, word_rows)), is_valid))
    h.lemmas((Cat(stages("divided")) == 0, 1))
    word = results[0].i
    h.goal = (
        h.ever(beat.valid) & word.valid & (word.payload.address + word_rows == block.granted_rows)
    )


def _send(h: Harness, hdl: Any) -> None:
    block = hdl.Addresser(layout_of(isa.Send, EVERYTHING), BufferShape.of(EVERYTHING))
    with h.hollow(hdl, "Ram") as tables:
        inside = h.place(block)
    h.offer(block.instruction)
    h.free(tables[0].read_data, block.parcels.ready)
    parcel, size = block.parcels.payload, EVERYTHING.buffer_bytes
    for side in ("source", "target"):
        fits = inside(side) + block.instruction.payload.length <= size
        h.rule(
            f"the {side} lies in the buffer",
            parcel[side] + parcel.length <= size,
            block.parcels.valid,
        )
        h.lemmas((fits, block.parcels.valid))
    h.lemmas((block.instruction.valid, Value.cast(inside("fsm_state")) != 0))
    h.goal = block.parcels.valid & (parcel.target + parcel.length == size) & (parcel.length == 5)


_SCATTER_FAULTS = {
    "start + rows > self.granted_rows": "start + rows > self.granted_rows + 1",
    "with m.If(head.beyond):": "with m.If(head.beyond & self.fetches):",
}
PROOFS = [
    Proof(
        "fifo",
        pipeline,
        _fifo,
        {"stored < self._depth": "stored <= self._depth", "has_stored & ~reads": "has_stored"},
    ),
    Proof(
        "store",
        dma,
        _store,
        {"strobe.eq(beats.mask)": "strobe.eq(-1)", "bursts.valid & headers.ready": "bursts.valid"},
    ),
    Proof(
        "far_writes",
        far,
        _far_writes,
        {"beat.valid & ~is_far": "beat.valid", "first + row.index": "first + row.index + 1"},
    ),
    *(
        Proof(
            f"scatter_{shape}",
            table,
            functools.partial(_scatter, shape=shape),
            _SCATTER_FAULTS,
            False,
        )
        for shape in ("train", "pod3x2")
    ),
    Proof(
        "send",
        addresser,
        _send,
        {
            "Mux(source > target, source, target)": "source",
            "> self._buffer_bytes": "> self._buffer_bytes + 1",
        },
    ),
]
