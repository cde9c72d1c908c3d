"""Describes shared memory: a bank for each lane, behind a crossbar."""

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.memory.ram import block_ram
from tpugen_hdl.pipeline import delayed, named, split
from tpugen_simt.rtl.common import chosen_by, each_lane, loaded, ones, only, strobe
from tpugen_simt.spec import SimtConfig


def place_layout(config: SimtConfig) -> data.StructLayout:
    return data.StructLayout(
        {"byte": 2, "bank": range(config.banks), "row": range(config.bank_rows)}
    )


class SharedMemory(wiring.Component):
    """Each pass serves the first lane that waits for each bank, and any that read the same word.

    A load's words cross from the banks, and a store's to them, at the same stage of one crossbar.
    A store thus lands a cycle late, and a load that is right behind it waits for that cycle.
    """

    LATENCY = 2

    def __init__(self, config: SimtConfig) -> None:
        self.config = config
        super().__init__(
            {
                "waiting": In(config.lanes),  # the lanes that still need their access
                "places": In(each_lane(config, place_layout(config))),  # of those accesses
                "stores": In(1),  # they write
                "funct3": In(3),  # their size, and whether a load is unsigned
                "served": Out(config.lanes),  # at once: those in this pass
                "again": Out(1),  # at once: some must wait for another
                "conflict": Out(1),  # at once: as they share a bank
                "data": In(each_lane(config)),  # to write, `LATENCY` cycles after the pass
                "loaded": Out(each_lane(config)),  # for those that were served, at the same time
                "banks_used": Out(range(config.banks + 1)),  # a cycle after the pass
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, lanes = self.config, range(self.config.lanes)
        funct3 = delayed(m, self.funct3, name="size")
        leads = Signal(config.lanes)
        stores = Signal()
        m.d.sync += [leads.eq(self._arbitrate(m, stores & leads.any())), stores.eq(self.stores)]
        m.d.comb += self.banks_used.eq(ones(leads))
        places = delayed(m, self.places, name="place")
        banks_of = [named(m, only(x.bank, config.banks), "bank_of_lane") for x in places]
        offers = [
            named(m, Cat(Mux(stores, strobe(x.byte, funct3), 0), x.row), "offer") for x in places
        ]

        words = [Signal(32, name=f"bank_{n}") for n in range(config.banks)]
        crosses_in = delayed(m, stores, name="crosses_in")
        entering = [
            named(m, Mux(crosses_in, self.data[n], word) if n in lanes else word, "entering")
            for n, word in enumerate(words)
        ]
        funct3 = delayed(m, funct3, name="load_size")
        for n, word in enumerate(words):
            users = named(m, leads & Cat(each[n] for each in banks_of), "users")
            route = delayed(
                m,
                Mux(stores, users, banks_of[n] if n in lanes else C(0, config.banks)),
                name="route",
            )
            leaving = named(m, chosen_by(route, entering), "leaving")
            request = named(m, chosen_by(users, offers), "request")
            m.d.comb += word.eq(
                self._bank(m, n, users.any() & ~stores, request[4:], request[:4], leaving)
            )
            if n in lanes:
                m.d.comb += self.loaded[n].eq(
                    loaded(leaving, delayed(m, places[n].byte, name="byte"), funct3)
                )
        return m

    def _arbitrate(self, m: Module, follows_store: Value) -> Value:
        """Returns the lanes that get a bank."""
        places, waiting = list(self.places), self.waiting
        follows, clashes = [], []
        leads = Signal(self.config.lanes, name="leading")
        for lane, place in enumerate(places):
            earlier = places[:lane]
            rivals = named(m, waiting[:lane] & Cat(x.bank == place.bank for x in earlier), "rivals")
            alike = named(m, Cat(~self.stores & (x.row == place.row) for x in earlier), "alike")
            m.d.comb += leads[lane].eq(waiting[lane] & ~rivals.any())
            follows.append(waiting[lane] & (rivals & alike & leads[:lane]).any())
            clashes.append(waiting[lane] & (rivals & ~alike).any())
        rests = named(m, follows_store & ~self.stores & waiting.any(), "rests")
        m.d.comb += [
            self.served.eq(Mux(rests, 0, leads | Cat(follows))),
            self.conflict.eq(Cat(clashes).any() & ~rests),
            self.again.eq(Cat(clashes).any() | rests),
        ]
        return Mux(rests, 0, leads)

    def _bank(
        self, m: Module, bank: int, reads: Value, row: Value, writes: Value, word: Value
    ) -> Value:
        """Returns what it read. The `word` to write comes a cycle after the rest."""
        late_row = delayed(m, row, name="written_row")
        writes, read = delayed(m, writes, name="written_bytes", reset=True), []
        for number, byte in enumerate(split(word, 8)):
            m.submodules[f"bank_{bank}_byte_{number}"] = ram = block_ram(8, self.config.bank_rows)
            into, out_of = ram.write_port(), ram.read_port()
            m.d.comb += [into.en.eq(writes[number]), into.addr.eq(late_row), into.data.eq(byte)]
            m.d.comb += [out_of.en.eq(reads), out_of.addr.eq(row)]
            read.append(out_of.data)
        return Cat(read)
