"""Proves a link's credits and retries, between two ends whose wires may damage any words."""

import contextlib
import inspect
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

from amaranth import Cat, Mux, Signal, Value

from tpugen.spec import latencies
from tpugen.spec import packets as sizes
from tpugen_cosim.formal.harness import Harness
from tpugen_cosim.formal.prover import Proof
from tpugen_hdl.links import inbox, packets, receiver, transmitter
from tpugen_hdl.pipeline import tally

_SMALL: dict[str, Any] = {"SLOTS": 2, "SLOT_WORDS": 2, "CHIP_BITS": 1, "MAX_CHIPS": 2, "PEERS": 2}
_WORD_BYTES, _WIRE_CYCLES, _PATIENCE = 4, 0, 31
_MARK = 31  # a bit of a word that no header uses


@contextlib.contextmanager
def _shrunk(*modules: types.ModuleType) -> Iterator[Any]:
    """Has those modules build their blocks with the `_SMALL` sizes meanwhile."""
    small = types.ModuleType(packets.__name__)
    with mock.patch.multiple(sizes, **_SMALL), contextlib.ExitStack() as patches:
        exec(inspect.getsource(packets), vars(small))
        names = {name: x for name, x in vars(small).items() if name.isupper()} | _SMALL
        for module in modules:
            own: dict[str, Any] = {
                name: x for name, x in (names | {"packets": small}).items() if name in vars(module)
            }
            patches.enter_context(mock.patch.multiple(module, **own))
        yield small


class _Way:
    """Places a transmitter and a receiver, with a wire between them that may damage any words.

    The CRC is taken to match if, and only if, a whole frame arrives unharmed.
    """

    def __init__(self, h: Harness, hdl: Any, name: str) -> None:
        tx, rx = _own(hdl, transmitter), _own(hdl, receiver)
        with (
            _shrunk(tx, rx) as self.small,
            h.hollow(tx, "Checksum"),
            h.hollow(rx, "Checksum") as sums,
        ):
            self.tx, self.rx = tx.Transmitter(_WORD_BYTES), rx.Receiver(_WORD_BYTES)
            h.place(self.tx, f"{name}_tx")
            self.in_rx = h.place(self.rx, f"{name}_rx")
        (checksum,), self.damages = sums, h.any()
        sent = h.past(Cat(self.tx.wire.data, self.tx.wire.first), _WIRE_CYCLES)
        arrives = Mux(self.damages, h.any(len(sent)), sent)
        h.m.d.comb += Cat(self.rx.wire.data, self.rx.wire.first).eq(arrives)
        unharmed, was_unharmed = Signal(), Signal()
        h.m.d.comb += unharmed.eq(~h.past(self.damages) & (checksum.start | was_unharmed))
        h.m.d.sync += was_unharmed.eq(unharmed)
        h.m.d.comb += checksum.value.eq(checksum.word ^ ~unharmed)


def _own(hdl: Any, module: types.ModuleType) -> Any:
    return hdl if hdl.__name__ == module.__name__ else module


def _link(h: Harness, hdl: Any) -> tuple[_Way, _Way, Value]:
    """Places both ways of a link, and gives packets of two words to one of them at any times.

    Returns the ways, and a count of the packets that are given and not yet delivered.
    """
    there, back = _Way(h, hdl, "there"), _Way(h, hdl, "back")
    beats, beat = there.tx.beats, there.tx.beats.payload
    h.m.d.sync += beat.index.eq(beats.valid & ~beat.index)
    h.m.d.comb += [
        back.tx.answer.expected.eq(there.rx.expected),
        back.tx.answer.epoch.eq(there.rx.epoch),
        there.tx.heard.eq(back.rx.heard),
        beats.valid.eq(beat.index | (h.any() & there.tx.room[0])),
        there.small.header_of(beat.data).final_word.eq(1),
    ]
    h.free(there.tx.heard.freed)  # `link_credits` sees to those
    h.goal = there.rx.commits & h.ever(there.tx.retries)
    begins = beats.valid & ~beat.index
    return there, back, tally(h.m, 3, up=begins, down=there.rx.commits, name="owed")


def _retries(h: Harness, hdl: Any) -> None:
    """Marks one word, which the solver picks, and follows it."""
    m, (there, _, owed) = h.m, _link(h, hdl)
    given, got, commits = there.tx.beats, there.rx.beats, there.rx.commits
    picked, word, place = Signal(), Signal(), Signal.like(owed)
    picks = ~picked & given.valid & h.any()
    m.d.comb += given.payload.data[_MARK].eq(picks)
    with m.If(picks):
        m.d.sync += [
            picked.eq(1),
            word.eq(given.payload.index),
            place.eq(owed + ~given.payload.index - commits),
        ]
    with m.Elif(commits & (place != 0)):
        m.d.sync += place.eq(place - 1)
    marks = Cat(h.past(got.valid & got.payload.data[_MARK], cycles) for cycles in (2, 1))
    h.rule("no packet is delivered that was not given, or twice", owed != 0, commits)
    h.rule(
        "each word comes in its turn, and in no other",
        marks == Mux(place == 1, 1 << word, 0),
        commits,
    )


def _progress(h: Harness, hdl: Any) -> None:
    there, back, owed = _link(h, hdl)
    waits = (owed != 0) & ~there.rx.commits & ~there.damages & ~back.damages
    h.has_few_states = True
    h.rule("once the damage stops, packets arrive", h.cycles_of(waits, _PATIENCE) < _PATIENCE)


def _answers(h: Harness, hdl: Any) -> None:
    way = _Way(h, hdl, "way")
    h.free(way.tx.answer, way.tx.heard, way.tx.beats.valid, way.tx.beats.payload)
    heard, said, opened = way.rx.heard, Signal.like(way.tx.answer), way.in_rx("first")
    told = h.past(way.tx.answer, latencies.TRANSMIT - 1 + _WIRE_CYCLES + latencies.RECEIVE)
    with h.m.If(opened):
        h.m.d.sync += said.eq(told)
    expected = Mux(h.past(way.rx.sound), h.past(said), h.past(heard))
    h.rule("it believes only what the latest sound frame said", heard.as_value() == expected)
    h.goal = (heard.expected == 3) & h.ever(way.damages & opened)


def _credits(h: Harness, hdl: Any) -> None:
    """Works at full size, and lets packets and answers take any time while they keep order."""
    m, near, far = (
        h.m,
        _own(hdl, transmitter).Transmitter(_WORD_BYTES),
        _own(hdl, inbox).Inbox(_WORD_BYTES),
    )
    with h.hollow(_own(hdl, transmitter), "Ram"), h.hollow(_own(hdl, inbox), "Ram") as rams:
        in_near, in_far = h.place(near, "near"), h.place(far, "far")
    given, words, slots = near.beats.payload, rams[0], sizes.SLOTS
    h.free(near.beats.valid, given, near.heard.expected, rams[1].read_data)
    h.free(far.arriving.valid, far.arriving.payload, far.commits, far.open, far.wish.ready)
    begins = near.beats.valid & (given.index == 0)
    h.assume(near.room.bit_select(given.channel, 1), begins)
    for n in range(sizes.CHANNELS):
        freed, heard = far.freed[n], near.heard.freed[n]
        arrives, leaves = (
            far.commits & (far.arriving.payload.channel == n),
            in_far("reading") & (in_far("channel") == n),
        )
        flying = tally(m, 2 * slots, up=begins & (given.channel == n), down=arrives, name="flying")
        ends = leaves & (in_far("index") == inbox._WAITING(in_far("packet")).final_word)
        stored = tally(m, 2 * slots, up=arrives, down=ends, name="stored")
        news = h.any(len(freed))
        unheard = tally(m, 2 * slots, up=ends, down=news, name="unheard")
        m.d.sync += heard.eq(heard + news)
        h.assume(flying != 0, arrives)
        h.assume(news <= unheard)
        slot, channel = words.write_address[-len(freed) : -1], words.write_address[-1]
        is_free = (slot - freed)[: len(slot)] >= stored
        h.rule(f"no packet comes to channel {n} when it is full", ~far.full[n], flying != 0)
        h.rule(
            f"no frame overwrites a packet in channel {n}", is_free, words.write & (channel == n)
        )
        sent, held = (x.word_select(n, len(freed)) for x in (in_near("sent"), in_far("held")))
        counts = zip(
            (sent, held, freed), (held, freed, heard), (flying, stored, unheard), strict=True
        )
        h.lemmas(*(((a - b)[: len(a)] == count, 1) for a, b, count in counts))
        h.lemmas((flying + stored + unheard <= slots, 1), (stored != 0, leaves))
    h.goal = far.full[1] & h.ever(far.leaving.valid)


PROOFS = [
    Proof(
        "link_credits",
        transmitter,
        _credits,
        {
            "[:COUNT_BITS] != SLOTS for n": "[:COUNT_BITS] != SLOTS + 1 for n",
            "sent[beat.channel] + 1": "sent[beat.channel]",
        },
        False,
    ),
    Proof(
        "link_retries",
        transmitter,
        _retries,
        {"Mux(has_slot, credits, 0)": "credits", "taken - ~begins": "taken"},
        False,
    ),
    Proof(
        "link_progress",
        receiver,
        _progress,
        {
            "self.epoch.eq(~frame.epoch)": "self.epoch.eq(frame.epoch)",
            "self.expected + frame.has_packet": "self.expected + 1",
        },
        False,
    ),
    Proof(
        "link_answers",
        receiver,
        _answers,
        {"with m.If(self.sound):": "with m.If(at_crc):", "eq(frame.answer)": "eq(word)"},
        False,
    ),
]
