"""Reads an instruction's indices, brings them into the table, and chains those that are equal."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.faults import Cause
from tpugen.spec.sparse import INDICES, MAX_ENTRIES, Outside
from tpugen_hdl.pipeline import Loop, delayed, fires, flow, named, require_depth
from tpugen_hdl.sparse.shape import SparseShape

KEY = data.StructLayout({"entry": range(MAX_ENTRIES), "skipped": 1})
FIRST = data.StructLayout({"key": KEY, "position": range(INDICES)})
# `group` is a position's row in the buffer, and `next` the nearest later one with the same key.
LINK = data.StructLayout({"group": range(INDICES), "next": range(INDICES), "repeats": 1})


class Deduplicator(wiring.Component):
    """Starts as it leaves reset, and takes an index a cycle. A *key* is an index in the table."""

    def __init__(self, shape: SparseShape) -> None:
        self.buffer_bytes = shape.buffer.size
        super().__init__(
            {
                "op": In(shape.indexed),  # holds still until it is done
                "bag": In(range(INDICES + 1)),  # the indices in each group; 0 counts as 1
                "buffer": Out(shape.buffer.spare_port()),  # reads the indices
                "firsts": Out(flow(FIRST)),  # each key, as it is first met
                "finished": Out(1),  # every index has been seen
                "position": In(range(INDICES)),  # an index's place in the list
                "link": Out(LINK),  # describes it in the same cycle, once `finished`
                "last_group": Out(range(INDICES)),  # the final index's group, once `finished`
                "fault": Out(Cause),  # holds once an index, or the list, is out of range
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._read(m)
        valid, key = self._resolve(m)
        require_depth("resolving and matching an index", built=3 + 1, stated=latencies.INDEX_KEY)
        matched, latest_key = self._match(m, valid, key)
        known = delayed(m, valid, name="known", reset=True)
        position = Loop(m, self.op.count, known, "position")
        with m.If(position.wraps):
            m.d.sync += self.finished.eq(1)
        self._chain(m, known, matched, position.index)
        self._group(m, known, position.index)
        m.d.comb += [
            self.firsts.valid.eq(known & ~matched.any()),
            self.firsts.payload.key.eq(latest_key),
            self.firsts.payload.position.eq(position.index),
        ]
        return m

    def _match(self, m: Module, valid: Value, key: Value) -> tuple[Value, Value]:
        """Returns the matches and the key, a cycle later. Bit n matches the key n + 1 places back.

        Only the latest copy of each key is compared, so at most one bit is set.
        """
        keys = [Signal(KEY.size, reset_less=True, name=f"key{n}") for n in range(INDICES)]
        is_latest = Signal(INDICES)
        matches = named(m, Cat(own == key for own in keys) & is_latest, "matches")
        with m.If(valid):
            m.d.sync += [Cat(keys).eq(Cat(key, *keys)), is_latest.eq(Cat(1, is_latest & ~matches))]
        return delayed(m, matches, name="matched"), keys[0]

    def _chain(self, m: Module, known: Value, matched: Value, position: Value) -> None:
        """Links the position that matched to this one."""
        bits = range(len(position))
        gap = Cat(Cat(matched[n] for n in range(INDICES) if n >> bit & 1).any() for bit in bits)
        earlier = named(m, (position + ~gap)[: len(gap)], "earlier")  # position − gap − 1
        is_copy, repeats = known & matched.any(), Signal(INDICES)
        with m.If(is_copy):
            m.d.sync += repeats.bit_select(earlier, 1).eq(1)
        m.d.comb += self.link.repeats.eq(repeats.bit_select(self.position, 1))
        self._record(m, "next", is_copy, earlier, position)

    def _group(self, m: Module, known: Value, position: Value) -> None:
        """Each `bag` positions make a group. With no bags, each position is its own."""
        member = Loop(m, Mux(self.bag, self.bag - 1, 0)[: len(position)], known, "member")
        group = Loop(m, INDICES - 1, member.wraps, "group")
        with m.If(known):
            m.d.sync += self.last_group.eq(group.index)
        self._record(m, "group", known, position, group.index)

    def _record(self, m: Module, field: str, enable: Value, position: Value, value: Value) -> None:
        """Keeps one field of `link` for every position."""
        m.submodules[field] = table = Memory(shape=len(value), depth=INDICES, init=[])
        write, read = table.write_port(), table.read_port(domain="comb")
        m.d.comb += [write.addr.eq(position), write.data.eq(value), write.en.eq(enable)]
        m.d.comb += [read.addr.eq(self.position), self.link[field].eq(read.data)]

    def _read(self, m: Module) -> None:
        op, request = self.op, self.buffer.access
        size = Mux(op.long, 8, 4)
        index = Loop(m, op.count, fires(request), "index")
        end = op.indices + ((op.count + 1) << 2 + op.long)
        m.d.comb += request.payload.address.eq(op.indices + index.offset(size, len(op.indices)))
        require_depth("leaving reset, with CHECK", built=2, stated=latencies.SPARSE_START)
        with m.FSM():
            with m.State("CHECK"):
                with m.If(end > self.buffer_bytes):
                    m.d.sync += self.fault.eq(Cause.BUFFER_RANGE)
                with m.Else():
                    m.next = "READ"
            with m.State("READ"):
                m.d.comb += request.valid.eq(1)
                with m.If(index.wraps):
                    m.next = "DONE"
            with m.State("DONE"):
                pass

    def _resolve(self, m: Module) -> tuple[Value, Value]:
        """Returns whether there is a key, and its bits. All skipped indices have the same key."""
        op, word = self.op, self.buffer.data.payload
        whole = Mux(op.long, word[:64].as_signed(), word[:32].as_signed())
        # Two more bits than an entry has keep a far index on its own side of the table.
        bits = len(op.entries) + 2
        fits = whole[bits - 1 :].all() | ~whole[bits - 1 :].any()
        index = Signal(signed(bits), reset_less=True)
        m.d.sync += index.eq(Mux(fits, whole, Cat((~whole[-1]).replicate(bits - 1), whole[-1])))
        wrapped = delayed(m, index + Mux(op.wrap & index[-1], op.entries + 1, 0), name="wrapped")
        below, above = wrapped[-1], wrapped > op.entries
        arrives = delayed(m, self.buffer.data.valid & ~self.finished, 2, name="arrives", reset=True)
        valid = Signal()
        key = Signal(KEY, reset_less=True)
        m.d.sync += [valid.eq(arrives), key.entry.eq(wrapped), key.skipped.eq(0)]
        with m.If(below | above):
            m.d.sync += [
                key.entry.eq(Mux(above & (op.outside == Outside.CLIP), op.entries, 0)),
                key.skipped.eq(op.outside != Outside.CLIP),
            ]
            with m.If(arrives & (op.outside == Outside.FAULT)):
                m.d.sync += self.fault.eq(Cause.INDEX_RANGE)
        return valid, key.as_value()
